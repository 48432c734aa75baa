//! The event as C sees it, and how each of the client's events fills it in.

use std::fmt::Display;

use tp_client::bus::certified::{Expired, Notice};
use tp_client::bus::{self, LossCause, group};
use tp_client::{Encoding, Message};

use crate::source::Received;
use crate::value::tpo_str;

/// What an event is. Later versions may add to these, so pass over any that you do not know.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum tpo_event_kind {
    /// Something that has only its `text`.
    TPO_EVENT_NOTICE = 0,
    TPO_EVENT_MESSAGE = 1,
    /// The replay or the snapshot has ended, and what follows is live.
    TPO_EVENT_CAUGHT_UP = 2,
    /// The positions from `first` to `last` are no longer in the log.
    TPO_EVENT_GAP = 3,
    /// The log is not the one that was being read, so rebuild your state. It goes on at `position`.
    TPO_EVENT_RESET = 4,
    /// A day has ended. `id` is the roll's number, `topic` the day's date, and `position` the next message's.
    TPO_EVENT_ROLL = 5,
    /// An Arrow batch of `count` rows, for `tpo_take_batch`. Any gaps within it are in `text`.
    TPO_EVENT_BATCH = 6,
    /// Bus messages are missing here, for this `cause`. `count` is 0 if it is not known.
    TPO_EVENT_LOSS = 7,
    /// The time limit of `count` certified messages, from `first` to `last`, has passed. `origin` is
    /// their sender, and `topic` the listener.
    TPO_EVENT_EXPIRED = 8,
    /// Another running program has the same certified name.
    TPO_EVENT_NAME_IN_USE = 9,
    /// The listener that `topic` names has registered with this sender.
    TPO_EVENT_REGISTERED = 10,
    /// Publishing waits for the listener that `topic` names, since the ledger is at its limit.
    TPO_EVENT_HELD_UP = 11,
    /// This member may soon be active.
    TPO_EVENT_PREPARE = 12,
    /// This member must start work.
    TPO_EVENT_ACTIVATE = 13,
    /// This member must stop work, and then ask for its next event.
    TPO_EVENT_DEACTIVATE = 14,
    /// The group has changed, and now has these `count` `members`.
    TPO_EVENT_MEMBERS = 15,
}

use tpo_event_kind::*;

/// How to read a message's payload.
pub type tpo_encoding = u32;

pub const TPO_ENCODING_BYTES: tpo_encoding = 0;
pub const TPO_ENCODING_TEXT: tpo_encoding = 1;
/// Read it with `tpo_get` or `tpo_get_fields`. The bytes are CBOR.
pub const TPO_ENCODING_FIELDS: tpo_encoding = 2;
/// A row of the event's `table`. It is read as fields are, and has no bytes.
pub const TPO_ENCODING_ROW: tpo_encoding = 3;

/// Where bus messages were lost.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum tpo_loss_cause {
    TPO_LOSS_OTHER = 0,
    TPO_LOSS_NETWORK = 1,
    TPO_LOSS_SLOW_CONSUMER = 2,
    TPO_LOSS_RECONNECTED = 3,
    TPO_LOSS_UNREGISTERED = 4,
    TPO_LOSS_QUEUE = 5,
    TPO_LOSS_UNCONVERTED = 6,
}

use tpo_loss_cause::*;

/// One member of a fault-tolerant group.
#[repr(C)]
pub struct tpo_member {
    pub id: u64,
    pub label: tpo_str,
    pub weight: u32,
    pub is_active: bool,
    /// Zero. Members come in an array, so later versions can add to one only here.
    pub reserved: [u64; 2],
}

/// One event. The members that its kind does not use are zero. Later versions add members at the
/// end. Times are in nanoseconds since 1970.
#[repr(C)]
pub struct tpo_event {
    pub kind: tpo_event_kind,
    pub encoding: tpo_encoding,
    /// A message's topic or subject.
    pub topic: tpo_str,
    pub payload: tpo_str,
    pub origin: tpo_str,
    pub id: u64,
    /// When its publisher says that it was made.
    pub time: i64,
    /// In a stream: its position, when the worker logged it, and the name of its table, if any.
    pub position: u64,
    pub logged: i64,
    pub table: tpo_str,
    /// What has happened, in words, unless it is a message.
    pub text: tpo_str,
    pub first: u64,
    pub last: u64,
    pub count: u64,
    pub members: *const tpo_member,
    pub cause: tpo_loss_cause,
}

/// What an event points to, beyond what was received.
#[derive(Default)]
pub(crate) struct Backing {
    text: String,
    day: String,
    members: Vec<tpo_member>,
}

impl tpo_event {
    pub(crate) const EMPTY: Self = Self {
        kind: TPO_EVENT_NOTICE,
        encoding: 0,
        topic: tpo_str::EMPTY,
        payload: tpo_str::EMPTY,
        origin: tpo_str::EMPTY,
        id: 0,
        time: 0,
        position: 0,
        logged: 0,
        table: tpo_str::EMPTY,
        text: tpo_str::EMPTY,
        first: 0,
        last: 0,
        count: 0,
        members: std::ptr::null(),
        cause: TPO_LOSS_OTHER,
    };

    /// Replaces an empty event, or one of another stream message.
    #[inline(always)]
    pub(crate) fn set_stream_message(&mut self, message: &Message) {
        let (topic, origin) = message.topic_and_origin_bytes();
        (self.kind, self.topic, self.origin) =
            (TPO_EVENT_MESSAGE, tpo_str::of(topic), tpo_str::of(origin));
        (self.id, self.time) = (message.id(), message.time().as_nanos());
        (self.position, self.logged) = (message.position().get(), message.logged().as_nanos());
        (self.encoding, self.table, self.payload) = match message.row() {
            Some(row) => (Encoding::ROW.0.into(), tpo_str::of(row.table().name()), tpo_str::EMPTY),
            None => (message.encoding().0.into(), tpo_str::EMPTY, tpo_str::of(message.payload())),
        };
    }

    /// Replaces an empty event, or one of another bus message.
    #[inline(always)]
    pub(crate) fn set_bus_message(&mut self, message: &bus::Message) {
        (self.kind, self.encoding) = (TPO_EVENT_MESSAGE, message.encoding().0.into());
        (self.topic, self.origin) = (tpo_str::of(message.subject()), tpo_str::of(message.origin()));
        (self.id, self.time) = (message.id(), message.time().as_nanos());
        self.payload = tpo_str::of(message.payload());
    }

    /// The event points into both arguments.
    pub(crate) fn of(received: &Received, backing: &mut Backing) -> Self {
        let mut event = Self::EMPTY;
        let mut describe = |kind, text: &dyn Display| {
            backing.text = text.to_string();
            Self { kind, text: tpo_str::of(&backing.text), ..Self::EMPTY }
        };
        match received {
            Received::Stream(tp_client::Event::Message(it)) => event.set_stream_message(it),
            Received::Bus(bus::Event::Message(it)) => event.set_bus_message(it),
            Received::Stream(it @ tp_client::Event::Roll(roll)) => {
                event = of_stream(it, describe);
                backing.day = roll.day.map(|it| it.to_string()).unwrap_or_default();
                event.topic = tpo_str::of(&backing.day);
            }
            Received::Stream(other) => event = of_stream(other, describe),
            Received::Bus(other) => event = of_bus(other, describe),
            Received::Notice(notice) => event = of_notice(notice, describe),
            Received::Group(change) => event = of_group(change, describe),
            Received::Batch(batch, gaps) => {
                event = Self { count: batch.num_rows() as u64, ..describe(TPO_EVENT_BATCH, gaps) };
            }
            Received::Members(members) => {
                event = describe(TPO_EVENT_MEMBERS, &"the group has changed");
                backing.members = Vec::from_iter(members.iter().map(|it| tpo_member {
                    id: it.id,
                    label: tpo_str::of(&it.label),
                    weight: it.weight,
                    is_active: it.is_active,
                    reserved: [0; 2],
                }));
                (event.members, event.count) = (backing.members.as_ptr(), members.len() as u64);
            }
        }
        event
    }
}

trait Describe: FnMut(tpo_event_kind, &dyn Display) -> tpo_event {}

impl<F: FnMut(tpo_event_kind, &dyn Display) -> tpo_event> Describe for F {}

fn of_stream(event: &tp_client::Event, mut describe: impl Describe) -> tpo_event {
    use tp_client::Event;
    match event {
        Event::CaughtUp => describe(TPO_EVENT_CAUGHT_UP, &"caught up"),
        Event::Gap(gap) => {
            let (first, last) = (gap.first.get(), gap.last.get());
            tpo_event { first, last, count: last - first + 1, ..describe(TPO_EVENT_GAP, gap) }
        }
        Event::Reset(it) => tpo_event { position: it.next.get(), ..describe(TPO_EVENT_RESET, it) },
        Event::Roll(roll) => tpo_event {
            id: roll.number,
            position: roll.next.get(),
            logged: roll.time.as_nanos(),
            ..describe(TPO_EVENT_ROLL, &format_args!("roll {roll}"))
        },
        other => describe(TPO_EVENT_NOTICE, &format_args!("{other:?}")),
    }
}

fn of_bus(event: &bus::Event, mut describe: impl Describe) -> tpo_event {
    match event {
        bus::Event::Loss(loss) => tpo_event {
            count: loss.count.unwrap_or(0),
            origin: loss.sender.as_ref().map_or(tpo_str::EMPTY, tpo_str::of),
            cause: match loss.cause {
                LossCause::Network => TPO_LOSS_NETWORK,
                LossCause::SlowConsumer => TPO_LOSS_SLOW_CONSUMER,
                LossCause::Reconnected => TPO_LOSS_RECONNECTED,
                LossCause::Unregistered => TPO_LOSS_UNREGISTERED,
                LossCause::Queue => TPO_LOSS_QUEUE,
                LossCause::Unconverted => TPO_LOSS_UNCONVERTED,
                _ => TPO_LOSS_OTHER,
            },
            ..describe(TPO_EVENT_LOSS, loss)
        },
        bus::Event::Expired(expired) => of_expired(expired, describe),
        bus::Event::NameInUse => describe(TPO_EVENT_NAME_IN_USE, &"another listener has this name"),
        other => describe(TPO_EVENT_NOTICE, &format_args!("{other:?}")),
    }
}

fn of_expired(it: &Expired, mut describe: impl Describe) -> tpo_event {
    let (origin, topic) = (tpo_str::of(&it.sender), tpo_str::of(&it.listener));
    let Expired { first, last, count, .. } = *it;
    tpo_event { origin, topic, first, last, count, ..describe(TPO_EVENT_EXPIRED, it) }
}

fn of_notice(notice: &Notice, mut describe: impl Describe) -> tpo_event {
    let (kind, topic) = match notice {
        Notice::Expired(expired) => return of_expired(expired, describe),
        Notice::Registered { listener, .. } => (TPO_EVENT_REGISTERED, tpo_str::of(listener)),
        Notice::HeldUp { listener, .. } => (TPO_EVENT_HELD_UP, tpo_str::of(listener)),
        Notice::NameInUse => (TPO_EVENT_NAME_IN_USE, tpo_str::EMPTY),
        _ => (TPO_EVENT_NOTICE, tpo_str::EMPTY),
    };
    tpo_event { topic, ..describe(kind, notice) }
}

fn of_group(event: &group::Event, mut describe: impl Describe) -> tpo_event {
    match event {
        group::Event::Prepare => describe(TPO_EVENT_PREPARE, &"prepare to be active"),
        group::Event::Activate => describe(TPO_EVENT_ACTIVATE, &"active"),
        group::Event::Deactivate => describe(TPO_EVENT_DEACTIVATE, &"no longer active"),
        group::Event::Disagreement { member, active_goal, .. } => {
            let text = format_args!("the member {member} has another active goal, {active_goal}");
            describe(TPO_EVENT_NOTICE, &text)
        }
        other => describe(TPO_EVENT_NOTICE, &format_args!("{other:?}")),
    }
}
