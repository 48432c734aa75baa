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
use crate::{Error, Position, Timestamp};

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
    /// Nothing more is wanted.
    End,
    Failed(Error),
}

/// Where a subscription is to end. The first of these that is reached counts.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Until {
    /// The stream's end at the time of connecting.
    pub end: bool,
    /// The last position wanted.
    pub position: Option<Position>,
    /// The last `logged` time wanted.
    pub time: Option<Timestamp>,
}

/// What the application wants from its own place on, whatever has been read ahead.
#[derive(Clone, Debug)]
pub(super) struct Course {
    pub place: Bookmark,
    pub end: Option<Cursor>,
    pub filters: Vec<String>,
    pub is_paused: bool,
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
    until: Until,
    /// Absent until the first connection has subscribed.
    place: Option<Bookmark>,
    end: Option<Cursor>,
    /// Whether every position is to arrive, so that a jump can only be a fault.
    is_unfiltered: bool,
}

impl Tracker {
    pub fn new(subscription: Subscription, until: Until) -> Self {
        Self { subscription, until, place: None, end: None, is_unfiltered: false }
    }

    /// Goes back to the application's place. It takes a new connection to go on from there.
    pub fn handle_course(&mut self, course: Course) {
        (self.place, self.end) = (Some(course.place), course.end);
        (self.subscription.filters, self.subscription.paused) = (course.filters, course.is_paused);
    }

    pub fn is_paused(&self) -> bool {
        self.subscription.paused
    }

    pub fn is_named(&self) -> bool {
        self.subscription.name.is_some()
    }

    /// What a new connection asks for.
    pub fn request(&self, on_bus: bool) -> Request {
        let start = self.place.map_or(self.subscription.start, Start::Bookmark);
        Request::Subscribe(Subscription { start, on_bus, ..self.subscription.clone() })
    }

    pub fn place(&self) -> Option<Bookmark> {
        self.place
    }

    pub fn cursor(&self) -> Cursor {
        self.place.map_or(Cursor::START, |place| place.cursor)
    }

    /// Whether all that is wanted has been passed on.
    pub fn is_finished(&self) -> bool {
        !self.is_paused() && self.end.is_some_and(|end| self.cursor() >= end)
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
        if self.end.is_none() || reset.is_some() {
            let after_last = self.until.position.map(|last| Cursor::at(last.plus(1)));
            self.end = self.until.end.then_some(end).into_iter().chain(after_last).min();
        }
        let place = Bookmark { stream: welcome.stream, epoch: welcome.epoch, cursor };
        (self.place, self.is_unfiltered) = (Some(place), filters.match_everything());
        Ok(Item::Joined { place, filters, reset, end: self.end })
    }

    /// Takes any reply after [`Reply::Subscribed`].
    pub fn handle_reply(&mut self, reply: Reply) -> Result<Action, Setback> {
        let before = self.cursor();
        Ok(match reply {
            Reply::Progress { cursor, logged } => {
                let reached = self.advance(cursor);
                if let Some(logged) = logged {
                    self.end_if_later(logged);
                }
                if reached > before {
                    Action::Deliver(Item::Progress(reached))
                } else {
                    Action::Nothing
                }
            }
            Reply::End { cursor, logged } => {
                logged.filter(|_| before >= cursor).inspect(|&it| _ = self.end_if_later(it));
                Action::Nothing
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
                self.subscription.disconnects += 1;
                tracing::info!("the ring overtook this subscriber; it goes on from the disk");
                Action::Nothing
            }
            Reply::Heartbeat(_) | Reply::Gap { .. } => Action::Nothing,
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
                if self.end_if_later(record.envelope().logged) {
                    break;
                }
                self.advance(end);
                new.push(record);
            }
        }
        Ok((!new.is_empty()).then_some(Item::Records(new)))
    }

    /// Ends at the cursor if what follows it, from `logged` on, is too late to be wanted.
    fn end_if_later(&mut self, logged: Timestamp) -> bool {
        let is_later = self.until.time.is_some_and(|last| logged > last);
        if is_later {
            self.end = Some(self.cursor());
        }
        is_later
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
