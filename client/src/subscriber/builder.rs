//! A subscriber's settings.

use std::time::Duration;

use tokio::sync::watch;
use tp_proto::position::{Bookmark, Cursor};
use tp_proto::subject::Filters;
use tp_proto::wire::{MAX_REQUEST_BYTES, Subscription};

use super::feed::Feed;
use super::task::Task;
use super::tracker::Tracker;
use super::{Subscriber, queue};
use crate::client::Route;
use crate::dial::Dialer;
use crate::error::random_id;
use crate::{Client, Error, ErrorKind, Start};

/// What is left of a request for its filters, each of which takes up to 2 bytes beyond its text.
const MAX_FILTER_BYTES: usize = MAX_REQUEST_BYTES - (4 << 10);

/// The settings of a [`Subscriber`], from [`Client::subscriber`].
#[derive(Clone, Debug)]
#[must_use]
pub struct SubscriberBuilder {
    client: Client,
    stream: String,
    filters: Option<Vec<String>>,
    start: Start,
    direct: bool,
    until_end: bool,
    timeout: Option<Duration>,
}

impl SubscriberBuilder {
    pub(crate) fn new(client: Client, stream: &str) -> Self {
        let (stream, start) = (stream.to_owned(), Start::Latest);
        Self { client, stream, filters: None, start, direct: true, until_end: false, timeout: None }
    }

    /// Adds a filter, such as `STOCK.*.IBM` or `STOCK.>`. Until one is given, everything matches.
    pub fn filter(self, filter: &str) -> Self {
        self.filters([filter])
    }

    /// Adds several filters. An empty list, on its own, matches nothing.
    pub fn filters<T: Into<String>>(mut self, filters: impl IntoIterator<Item = T>) -> Self {
        self.filters.get_or_insert_default().extend(filters.into_iter().map(Into::into));
        self
    }

    /// Where to begin. The default is [`Start::Latest`].
    pub fn start(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// Whether to replay by reading the log files, where they can be read. The default is true.
    /// Otherwise the worker serves every replay.
    pub fn direct(self, direct: bool) -> Self {
        Self { direct, ..self }
    }

    /// Whether to finish where the stream ends at the time of connecting, rather than follow it.
    pub fn until_end(self, until_end: bool) -> Self {
        Self { until_end, ..self }
    }

    /// How long the worker may be away before the subscriber fails. By default there is no limit.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Subscribes. Once this returns, no matching message published from then on is missed.
    ///
    /// An absent node, an unknown stream or a conflict is an error at once, while a worker that is
    /// away is waited for.
    pub async fn connect(self) -> Result<Subscriber, Error> {
        let filters = self.filters.unwrap_or_else(|| vec![">".to_owned()]);
        check_filters(&filters)?;
        let direct = self.direct && matches!(self.client.route, Route::Discovery(_));
        let subscription = Subscription { id: random_id()?, start: self.start, filters, direct };
        let (queue, items) = queue::channel();
        let mut task = Task {
            tracker: Tracker::new(subscription, self.until_end),
            dialer: Dialer::new(self.client, self.stream, false),
            timeout: self.timeout,
            queue,
            reached: watch::Sender::new(Cursor::START),
        };
        let (link, joined) = task.connect().await?;
        let place = match self.start {
            // It stays the application's place until the application has seen any reset.
            Start::Bookmark(given) => given,
            _ => Bookmark {
                stream: link.welcome.stream,
                epoch: link.welcome.epoch,
                cursor: task.tracker.cursor(),
            },
        };
        Ok(Subscriber { feed: Feed::new(place), items, task: tokio::spawn(task.run(link, joined)) })
    }
}

fn check_filters(filters: &[String]) -> Result<(), Error> {
    Filters::parse(filters).map_err(|error| ErrorKind::Invalid.because(error))?;
    if filters.iter().map(|filter| filter.len() + 2).sum::<usize>() > MAX_FILTER_BYTES {
        return Err(ErrorKind::Invalid.because(format_args!(
            "a subscription's filters take at most {MAX_FILTER_BYTES} bytes; use wildcards, or \
             subscribe twice"
        )));
    }
    Ok(())
}
