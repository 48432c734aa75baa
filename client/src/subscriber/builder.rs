//! [`SubscriberBuilder`] collects a stream subscriber's settings, checks them, and starts its
//! background tasks.

use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tp_proto::days::Between;
use tp_proto::position::Bookmark;
use tp_proto::subject::{Filters, check_name};
use tp_proto::wire::{MAX_REQUEST_BYTES, Subscription};

use super::bus_switch::BusSwitch;
use super::event_reader::EventReader;
use super::read_ahead::ReadAhead;
use super::tracker::{Tracker, Until};
use super::{Committer, Subscriber, queue};
use crate::admin_connection::AdminConnection;
use crate::bus::{BusBuilder, RepublishedReader};
use crate::client::Route;
use crate::dialer::Dialer;
use crate::error::{invalid, random_id};
use crate::{BoxFuture, Client, Error, ErrorKind, Position, Start, Timestamp};

/// What is left of a request for its filters, each of which takes up to 2 bytes beyond its text.
const MAX_FILTER_BYTES: usize = MAX_REQUEST_BYTES - (4 << 10);

/// The settings of a [`Subscriber`], from [`Client::subscriber`].
#[derive(Clone, Debug)]
#[must_use]
pub struct SubscriberBuilder {
    client: Client,
    stream: String,
    filters: Option<Vec<String>>,
    name: Option<String>,
    start: Option<Start>,
    direct: bool,
    conflates: bool,
    queue_bytes: usize,
    between: Option<Between>,
    until: Until,
    timeout: Option<Duration>,
    bus: Option<BusBuilder>,
}

impl SubscriberBuilder {
    pub(crate) fn new(client: Client, stream: &str) -> Self {
        Self {
            client,
            stream: stream.to_owned(),
            filters: None,
            name: None,
            start: None,
            direct: true,
            conflates: false,
            queue_bytes: queue::USUAL_BYTES,
            between: None,
            until: Until::default(),
            timeout: None,
            bus: None,
        }
    }

    /// Adds a filter, such as `STOCK.*.IBM` or `STOCK.>`. Until one is given, everything matches.
    pub fn filter(self, filter: &str) -> Self {
        self.filters([filter])
    }

    /// Adds several filters. An empty list, on its own, matches nothing.
    pub fn filters<T: AsRef<str>>(mut self, filters: impl IntoIterator<Item = T>) -> Self {
        let filters = filters.into_iter().map(|it| it.as_ref().to_owned());
        self.filters.get_or_insert_default().extend(filters);
        self
    }

    /// Makes this a named subscriber. The worker stores its last [committed](Subscriber::commit)
    /// position, and reports its lag even while it is disconnected. Only one subscriber can use a
    /// name at a time.
    ///
    /// ```no_run
    /// # use tp_client::{Client, Error, Event};
    /// # async fn run(client: Client) -> Result<(), Error> {
    /// let mut rdb = client.subscriber("trades").name("rdb").connect().await?;
    /// while let Some(event) = rdb.next().await? {
    ///     if let Event::Roll(_) = event {
    ///         // Once the day is saved, a restart need not replay it.
    ///         rdb.commit().await?;
    ///     }
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn name(self, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..self }
    }

    /// Where to begin. The default is [`Start::Committed`] with a name, or else [`Start::Latest`].
    pub fn start(self, start: Start) -> Self {
        Self { start: Some(start), ..self }
    }

    /// Reads ahead only this far, for a program that has many subscribers.
    #[doc(hidden)]
    pub fn queue_bytes(self, queue_bytes: usize) -> Self {
        Self { queue_bytes, ..self }
    }

    /// Takes only what is stored with a [header time](crate::Message::time) from `from` up to, and
    /// not at, `until`. It starts at the earliest message unless it is given a start, and ends where
    /// the stream ends. Messages come in position order, whatever their times.
    pub fn between(self, from: Timestamp, until: Timestamp) -> Self {
        Self { between: Some(Between { from, until }), ..self }
    }

    /// Whether to take only the newest message of each topic whenever the subscriber is behind.
    /// However slow it is, it then stays near the present, and ends up with each topic's last value.
    ///
    /// ```no_run
    /// # use tp_client::{Client, Error, Event, Message, Start};
    /// # async fn run(client: Client, draw: fn(&Message)) -> Result<(), Error> {
    /// let board = client.subscriber("trades").start(Start::Snapshot).conflate(true);
    /// let mut board = board.connect().await?;
    /// while let Some(event) = board.next().await? {
    ///     if let Event::Message(message) = event {
    ///         draw(&message);
    ///     }
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn conflate(self, conflates: bool) -> Self {
        Self { conflates, ..self }
    }

    /// Whether to replay by reading the log files, where they can be read. The default is true.
    /// Otherwise the worker serves every replay.
    pub fn direct(self, direct: bool) -> Self {
        Self { direct, ..self }
    }

    /// Takes live messages from this bus, for a stream that has `republish: true`, so that the
    /// worker sends them once for any number of hosts. History, and whatever the bus loses, still
    /// come from the stream, so the events are the same as without it.
    ///
    /// ```no_run
    /// # async fn run(client: tp_client::Client) -> Result<(), tp_client::Error> {
    /// let subscriber = client.subscriber("trades").via_bus(client.bus()).connect().await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn via_bus(self, bus: BusBuilder) -> Self {
        Self { bus: Some(bus), ..self }
    }

    /// Whether to finish where the stream ends at the time of connecting, rather than follow it.
    pub fn until_end(self, until_end: bool) -> Self {
        Self { until: Until { end: until_end, ..self.until }, ..self }
    }

    /// Finishes after this position, and waits for it if the stream has yet to reach it.
    pub fn until(self, last: Position) -> Self {
        Self { until: Until { position: Some(last), ..self.until }, ..self }
    }

    /// Finishes after all that is logged at or before this time. On an idle stream, that is when
    /// the worker's clock passes it.
    pub fn until_time(self, last: Timestamp) -> Self {
        Self { until: Until { time: Some(last), ..self.until }, ..self }
    }

    /// How long the worker may be away before the subscriber fails. By default there is no limit.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Subscribes. Once this returns, no matching message published from then on is missed.
    ///
    /// An absent node, an unknown stream or a conflict is an error at once. If only the worker is
    /// down, this waits for it.
    pub async fn connect(self) -> Result<Subscriber, Error> {
        self.connect_boxed().await
    }

    fn connect_boxed(self) -> BoxFuture<'static, Result<Subscriber, Error>> {
        Box::pin(async move {
            let filters = self.filters.unwrap_or_else(|| vec![">".to_owned()]);
            check_filters(&filters, &[])?;
            if self.conflates && self.bus.is_some() {
                return Err(ErrorKind::Invalid.because(
                    "the bus carries every message, so a subscriber cannot both take that and \
                     conflate; choose one",
                ));
            }
            let direct = self.direct && matches!(self.client.route, Route::Discovery(_));
            let is_stored = self.between.is_some() && self.name.is_none();
            let given = self.start.or(is_stored.then_some(Start::Earliest));
            let (id, start) = (random_id()?, choose_start(given, self.name.as_deref())?);
            self.between.map_or(Ok(()), |it| check_between(it, start, self.conflates))?;
            let has_end =
                self.until.end || self.between.is_some() || matches!(start, Start::Day(_));
            let subscription = Subscription {
                id,
                start,
                filters: filters.clone(),
                direct,
                name: self.name.clone(),
                paused: false,
                on_bus: false,
                disconnects: 0,
                conflates: self.conflates,
                snapshot: None,
                between: self.between,
            };
            let ((queue, items), changes) =
                (queue::channel(self.queue_bytes), watch::Sender::new(None));
            let mut task = ReadAhead {
                tracker: Tracker::new(subscription, Until { end: has_end, ..self.until }),
                client: self.client.clone(),
                stream: self.stream.clone(),
                dialer: Dialer::new(self.client.clone(), self.stream.clone(), false),
                timeout: self.timeout,
                queue,
                changes: changes.subscribe(),
                lag_report: watch::Sender::default(),
                is_connected: watch::Sender::new(false),
                republished: None,
                switch: BusSwitch::default(),
            };
            let (worker, first_item) = task.connect().await?;
            if let Some(bus) = &self.bus {
                task.republished = Some(RepublishedReader::open(bus, &self.stream).await?);
            }
            let (stream, epoch) = (worker.welcome.stream, worker.welcome.epoch);
            let bookmark = Bookmark { stream, epoch, cursor: task.tracker.cursor() };
            let consumed = task.lag_report.borrow().consumed.clone();
            let mut reader = EventReader::new(start, bookmark, first_item, consumed);
            reader.between = self.between;
            let (mut tasks, is_connected) = (JoinSet::new(), task.is_connected.subscribe());
            tasks.spawn(task.run(worker));
            let committer = self.name.map(|name| {
                // The stream is known to exist, so an absent node is waited for.
                let dialer = Dialer::new(self.client, self.stream, true);
                let admin = AdminConnection::new(dialer, self.timeout);
                let (committer, task) = Committer::new(admin, name, id);
                tasks.spawn(task);
                committer
            });
            Ok(Subscriber {
                reader,
                items,
                filters,
                is_paused: false,
                queue_bytes: self.queue_bytes,
                set_end: None,
                changes,
                committer,
                is_connected,
                _tasks: tasks,
            })
        })
    }
}

fn check_between(between: Between, start: Start, conflates: bool) -> Result<(), Error> {
    let Between { from, until } = between;
    if from > until {
        return Err(invalid(format_args!("{from} is after {until}; give the earlier time first")));
    }
    if conflates || matches!(start, Start::Last(_) | Start::Snapshot) {
        return Err(invalid(
            "a range of header times cannot go with the last few messages, a snapshot or \
             conflation, which are of the present",
        ));
    }
    Ok(())
}

fn choose_start(start: Option<Start>, name: Option<&str>) -> Result<Start, Error> {
    if let Some(name) = name {
        check_name("name", name.as_bytes()).map_err(invalid)?;
    }
    match (start, name) {
        (Some(Start::Committed), None) => Err(ErrorKind::Invalid
            .because("only a named subscriber has a committed place; give it a `name`")),
        (Some(start), _) => Ok(start),
        (None, Some(_)) => Ok(Start::Committed),
        (None, None) => Ok(Start::Latest),
    }
}

/// Checks filters that will go in one request along with the `old` ones.
pub(crate) fn check_filters(filters: &[String], old: &[String]) -> Result<(), Error> {
    Filters::parse(filters).map_err(invalid)?;
    if filters.iter().chain(old).map(|filter| filter.len() + 2).sum::<usize>() > MAX_FILTER_BYTES {
        return Err(ErrorKind::Invalid.because(format_args!(
            "a subscription's filters take at most {MAX_FILTER_BYTES} bytes; use wildcards, or \
             subscribe twice"
        )));
    }
    Ok(())
}
