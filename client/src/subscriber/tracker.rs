//! The protocol state of a stream subscription: how far it has received, what each of the worker's
//! replies means, and what to ask for after a reconnect. It does no I/O.
//!
//! The worker decides where records come from. Whatever their source, one rule keeps them in order
//! and once only: a record is new when it ends beyond the cursor, which then moves to that end.
//! The one exception is a [backfill](super::snapshot).

use tokio::sync::oneshot;
use tp_proto::position::{Bookmark, Cursor};
use tp_proto::record::{Anchor, Record};
use tp_proto::subject::Filters;
use tp_proto::table::Catalog;
use tp_proto::wire::{Reply, Request, Start, Subscribed, Subscription, Welcome};

use super::snapshot::Snapshot;
use crate::dialer::ConnectError;
use crate::error::broken_protocol;
use crate::{Error, ErrorKind, Position, Timestamp};

/// What the read-ahead task queues for the application.
#[derive(Debug)]
pub(super) enum Item {
    /// Begins each connection's items.
    Subscribed {
        bookmark: Bookmark,
        filters: Filters,
        tables: Catalog,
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
    /// Ends a conflating subscriber's set of last values. The sender is told when it is taken.
    Conflated(Cursor, oneshot::Sender<()>),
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

/// A request to start again from the application's bookmark, dropping whatever was read ahead.
#[derive(Clone, Debug)]
pub(super) struct Resubscribe {
    pub bookmark: Bookmark,
    pub end: Option<Cursor>,
    pub filters: Vec<String>,
    pub is_paused: bool,
    pub snapshot: Snapshot,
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
    /// Wait until the application has taken all so far, then answer with [`Request::Reached`].
    AwaitTaken,
}

pub(super) struct Tracker {
    subscription: Subscription,
    until: Until,
    /// Absent until the first connection has subscribed.
    pub bookmark: Option<Bookmark>,
    end: Option<Cursor>,
    is_unfiltered: bool,
    snapshot: Snapshot,
    /// Whether last values have come since the application last resubscribed.
    has_values: bool,
    pub tables: Catalog,
}

impl Tracker {
    pub fn new(subscription: Subscription, until: Until) -> Self {
        let (tables, snapshot) = (Catalog::default(), Snapshot::new(subscription.start));
        Self {
            subscription,
            until,
            bookmark: None,
            end: None,
            is_unfiltered: false,
            snapshot,
            has_values: false,
            tables,
        }
    }

    /// Rewinds to the application's bookmark. Continuing from there needs a new connection.
    pub fn handle_resubscribe(&mut self, change: Resubscribe) {
        (self.bookmark, self.end, self.snapshot) =
            (Some(change.bookmark), change.end, change.snapshot);
        (self.subscription.filters, self.subscription.paused) = (change.filters, change.is_paused);
        self.has_values = false;
    }

    pub fn is_paused(&self) -> bool {
        self.subscription.paused
    }

    pub fn is_named(&self) -> bool {
        self.subscription.name.is_some()
    }

    /// Whether it needs a worker that knows last values or days.
    pub fn needs_index(&self) -> bool {
        let is_day = matches!(self.subscription.start, Start::Day(_));
        is_day || self.subscription.conflates || self.snapshot.0.is_some()
    }

    /// Whether only last values are arriving.
    fn is_conflated(&self) -> bool {
        self.subscription.conflates || self.snapshot.is_under_way()
    }

    /// What a new connection asks for.
    pub fn request(&self, on_bus: bool) -> Request {
        let start = self.bookmark.map_or(self.subscription.start, Start::Bookmark);
        let snapshot = self.snapshot.0.clone();
        Request::Subscribe(Subscription { start, on_bus, snapshot, ..self.subscription.clone() })
    }

    pub fn cursor(&self) -> Cursor {
        self.bookmark.map_or(Cursor::START, |bookmark| bookmark.cursor)
    }

    /// Whether all that is wanted has been passed on.
    pub fn is_finished(&self) -> bool {
        !self.is_paused() && self.end.is_some_and(|end| self.cursor() >= end)
    }

    /// The welcome is applied only together with the `Subscribed` reply. Alone, it would put a new
    /// log's id on the old log's cursor, and so hide a reset from the next connection.
    pub fn handle_subscribed(
        &mut self,
        welcome: &Welcome,
        subscribed: Subscribed,
    ) -> Result<Item, ConnectError> {
        let Subscribed { cursor, end, filters, reset } = subscribed;
        let filters = Filters::parse(filters).map_err(broken_protocol)?;
        if reset.is_some() {
            self.snapshot.handle_reset();
        }
        let after_last = self.until.position.map(|last| Cursor::at(last.plus(1)));
        if self.snapshot.is_under_way() && after_last.is_some_and(|it| it.next < end.next) {
            return Err(beyond_until().into());
        }
        let is_cut_off = self.snapshot.is_under_way() && self.has_values && reset.is_none();
        if is_cut_off && self.until.end && self.end != Some(end) {
            let reason = "the connection broke during the snapshot, and the stream has moved on, so \
                          the rest would be of another moment; take it again";
            return Err(ErrorKind::Lost.because(reason).into());
        }
        // Each connection's last values are of its own moment, and an earlier end would cut them.
        let is_unfinished = self.is_conflated() && self.end.is_some_and(|end| cursor < end);
        if self.end.is_none() || reset.is_some() || is_unfinished {
            self.end = self.until.end.then_some(end).into_iter().chain(after_last).min();
        }
        let bookmark = Bookmark { stream: welcome.stream, epoch: welcome.epoch, cursor };
        self.bookmark = Some(bookmark);
        self.is_unfiltered = filters.match_everything() && self.subscription.between.is_none();
        self.tables = welcome.tables.clone();
        Ok(Item::Subscribed {
            bookmark,
            filters,
            tables: self.tables.clone(),
            reset,
            end: self.end,
        })
    }

    /// Takes any reply after [`Reply::Subscribed`].
    pub fn handle_reply(&mut self, reply: Reply) -> Result<Action, ConnectError> {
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
            Reply::CaughtUp(cursor) => {
                self.snapshot.handle_caught_up();
                Action::Deliver(Item::CaughtUp(self.advance(cursor)))
            }
            Reply::Conflated(cursor) => {
                self.advance(cursor);
                Action::AwaitTaken
            }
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
            _ => return Err(broken_protocol("a reply came out of turn").into()),
        })
    }

    /// Takes checked records, from the socket or the files, and returns those that are new.
    pub fn handle_records(&mut self, records: Vec<Record>) -> Result<Option<Item>, ConnectError> {
        let mut new = Vec::with_capacity(records.len());
        for record in records {
            if let Some(end) = record.envelope().end().filter(|&end| end > self.cursor()) {
                self.check_continuity(record.envelope().position)?;
                if self.end_if_later(record.envelope().logged) {
                    match self.snapshot.is_under_way() {
                        true => return Err(beyond_until().into()),
                        false => break,
                    }
                }
                self.advance(end);
                new.push(record);
            } else if self.snapshot.take_backfill(record.envelope().next().minus(1)) {
                new.push(record);
            }
        }
        self.has_values |= self.snapshot.is_under_way() && !new.is_empty();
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

    /// Where every position is to arrive, a jump can only be a fault.
    fn check_continuity(&self, position: Position) -> Result<(), ConnectError> {
        let next = self.cursor().next;
        if self.is_unfiltered && position > next && !self.is_conflated() {
            let jump = format!("it went from position {next} to {position}");
            return Err(broken_protocol(jump).into());
        }
        Ok(())
    }

    fn advance(&mut self, cursor: Cursor) -> Cursor {
        if let Some(bookmark) = &mut self.bookmark {
            self.snapshot.handle_progress(bookmark.cursor, cursor);
            bookmark.cursor = bookmark.cursor.max(cursor);
        }
        self.cursor()
    }
}

fn beyond_until() -> Error {
    ErrorKind::Invalid.because(
        "a snapshot is of the present, and the stream has passed `until`; leave that out, or replay \
         up to it",
    )
}
