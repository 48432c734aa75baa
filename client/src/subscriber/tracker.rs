//! The connection's side of a subscription: how far it has got, what each reply means, and what to
//! ask for after a break. There is no I/O here.
//!
//! The worker decides where records come from. Whatever their source, one rule keeps them in order
//! and once only: a record is new when it ends beyond the cursor, which then moves to that end.

use tp_proto::position::{Bookmark, Cursor};
use tp_proto::record::{Anchor, Record};
use tp_proto::subject::Filters;
use tp_proto::wire::{Reply, Request, Start, Subscribed, Subscription, Welcome};

use crate::dial::Setback;
use crate::error::broken_protocol;
use crate::{Error, Position};

/// What passes from the connection's side to the application's.
#[derive(Debug)]
pub(super) enum Item {
    /// Begins each connection's items.
    Joined {
        place: Bookmark,
        filters: Filters,
        reset: Option<String>,
        end: Option<Cursor>,
    },
    /// Checked records, each ending beyond the one before.
    Records(Vec<Record>),
    Progress(Cursor),
    CaughtUp(Cursor),
    Gap {
        from: Position,
        until: Cursor,
    },
    Failed(Error),
}

/// What a connection does about a reply.
#[derive(Debug)]
pub(super) enum Action {
    Nothing,
    Deliver(Item),
    /// Read the files from the cursor, then answer with [`Request::Reached`].
    ReadFiles {
        until: Cursor,
        anchor: Anchor,
    },
}

pub(super) struct Tracker {
    subscription: Subscription,
    until_end: bool,
    /// Absent until the first connection has subscribed.
    place: Option<Bookmark>,
    end: Option<Cursor>,
    /// Whether every position is to arrive, so that a jump can only be a fault.
    is_unfiltered: bool,
}

impl Tracker {
    pub fn new(subscription: Subscription, until_end: bool) -> Self {
        Self { subscription, until_end, place: None, end: None, is_unfiltered: false }
    }

    /// What a new connection asks for.
    pub fn request(&self) -> Request {
        let start = self.place.map_or(self.subscription.start, Start::Bookmark);
        Request::Subscribe(Subscription { start, ..self.subscription.clone() })
    }

    pub fn cursor(&self) -> Cursor {
        self.place.map_or(Cursor::START, |place| place.cursor)
    }

    /// Whether all that is wanted has been passed on.
    pub fn is_finished(&self) -> bool {
        self.end.is_some_and(|end| self.cursor() >= end)
    }

    /// A welcome counts only together with its answer. Taken alone, it would put a new log's id on
    /// the old log's cursor, and so hide a reset from the next connection.
    pub fn handle_subscribed(
        &mut self,
        welcome: &Welcome,
        subscribed: Subscribed,
    ) -> Result<Item, Setback> {
        let Subscribed { cursor, end, filters, reset } = subscribed;
        let filters = Filters::parse(filters).map_err(fault)?;
        if self.until_end && (self.end.is_none() || reset.is_some()) {
            self.end = Some(end);
        }
        let place = Bookmark { stream: welcome.stream, epoch: welcome.epoch, cursor };
        (self.place, self.is_unfiltered) = (Some(place), filters.match_everything());
        Ok(Item::Joined { place, filters, reset, end: self.end })
    }

    /// Takes any reply after [`Reply::Subscribed`].
    pub fn handle_reply(&mut self, reply: Reply) -> Result<Action, Setback> {
        let before = self.cursor();
        Ok(match reply {
            Reply::Progress { cursor, .. } if cursor > before => {
                Action::Deliver(Item::Progress(self.advance(cursor)))
            }
            Reply::CaughtUp(cursor) => Action::Deliver(Item::CaughtUp(self.advance(cursor))),
            Reply::Gap { from, until } if until > before => {
                Action::Deliver(Item::Gap { from, until: self.advance(until) })
            }
            Reply::ReadFiles { from, until, anchor } => {
                self.check_continuity(from.next)?;
                self.advance(from);
                Action::ReadFiles { until, anchor }
            }
            Reply::Overtaken => {
                tracing::info!("the ring overtook this subscriber; it goes on from the disk");
                Action::Nothing
            }
            Reply::Heartbeat | Reply::Progress { .. } | Reply::Gap { .. } => Action::Nothing,
            Reply::Refused(refusal) => return Err(refusal.into()),
            _ => return Err(fault("a reply came out of turn")),
        })
    }

    /// Takes checked records, from the socket or the files, and gives those that are new.
    pub fn handle_records(&mut self, records: Vec<Record>) -> Result<Option<Item>, Setback> {
        let mut new = Vec::with_capacity(records.len());
        for record in records {
            if let Some(end) = record.envelope().end().filter(|&end| end > self.cursor()) {
                self.check_continuity(record.envelope().position)?;
                self.advance(end);
                new.push(record);
            }
        }
        Ok((!new.is_empty()).then_some(Item::Records(new)))
    }

    fn check_continuity(&self, position: Position) -> Result<(), Setback> {
        let next = self.cursor().next;
        if self.is_unfiltered && position > next {
            return Err(fault(format_args!("it went from position {next} to {position}")));
        }
        Ok(())
    }

    fn advance(&mut self, cursor: Cursor) -> Cursor {
        if let Some(place) = &mut self.place {
            place.cursor = place.cursor.max(cursor);
        }
        self.cursor()
    }
}

fn fault(what: impl std::fmt::Display) -> Setback {
    Setback::Final(broken_protocol(what))
}
