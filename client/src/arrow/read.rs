//! Reads a subscription's messages as Arrow record batches.

use std::fmt;

use tokio::task::yield_now;
use tp_table::arrow::{BatchCollector, HeaderPart, RecordBatch, StoredMessage};
use tp_table::print::Content;

use super::ROWS_PER_YIELD;
use crate::error::invalid;
use crate::{Bookmark, Error, ErrorKind, Event, Message, Subscriber, Timestamp};

const DEFAULT_ROWS: usize = 65_536;
const MAX_BATCH_BYTES: usize = 64 << 20;

/// Chooses the columns and the size of a [`BatchReader`]'s batches.
#[derive(Clone, Debug)]
#[must_use]
pub struct ReadOptions {
    header: Vec<HeaderPart>,
    fields: Option<Vec<String>>,
    rows: usize,
    pub(super) allow_gaps: bool,
}

impl Default for ReadOptions {
    fn default() -> Self {
        let header = vec![HeaderPart::Position, HeaderPart::Time, HeaderPart::Topic];
        Self { header, fields: None, rows: DEFAULT_ROWS, allow_gaps: false }
    }
}

impl ReadOptions {
    /// The columns are `_position`, `_time`, `_topic`, and then one for each field.
    pub fn new() -> Self {
        Self::default()
    }

    /// The parts of the header that have columns.
    pub fn header(self, parts: impl IntoIterator<Item = HeaderPart>) -> Self {
        Self { header: parts.into_iter().collect(), ..self }
    }

    /// The only fields that have columns.
    pub fn fields<T: Into<String>>(self, names: impl IntoIterator<Item = T>) -> Self {
        Self { fields: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// The most rows in a batch, which is 65,536 by default. A batch also ends at about 64 MiB.
    pub fn rows(self, rows: usize) -> Self {
        Self { rows: rows.max(1), ..self }
    }

    /// Whether to read on past messages that are no longer in the log.
    pub fn allow_gaps(self, allow_gaps: bool) -> Self {
        Self { allow_gaps, ..self }
    }
}

/// Gives a subscriber's messages as record batches.
///
/// A table's columns have their declared types. Any other field takes the type of its values, so a
/// later batch may have more columns, or wider ones. A reset, a gap that is not allowed, or a value
/// that its column cannot hold is an error, which is final.
pub struct BatchReader {
    pub(super) subscriber: Subscriber,
    pub(super) collector: BatchCollector,
    pub(super) options: ReadOptions,
    /// Those of the batch that is being gathered, and those of the last.
    pub(super) new_losses: Vec<Event>,
    losses: Vec<Event>,
    /// The subscriber's bookmark after the last batch, and what it would have committed then.
    returned: (Bookmark, Option<Bookmark>),
    is_live: bool,
    has_begun: bool,
    /// Whether it has begun to take rows, from the archive or from the log.
    pub(super) has_read: bool,
    failure: Option<Error>,
}

impl ReadOptions {
    pub(super) fn collector(&self) -> Result<BatchCollector, Error> {
        BatchCollector::new(&self.header, self.fields.as_deref()).map_err(invalid)
    }
}

impl BatchReader {
    /// It reads on from wherever the subscriber is.
    pub fn new(subscriber: Subscriber, options: &ReadOptions) -> Result<Self, Error> {
        let (new_losses, losses, is_live, has_begun, has_read, failure) = Default::default();
        let (collector, options) = (options.collector()?, options.clone());
        let returned = place_of(&subscriber);
        Ok(Self {
            subscriber,
            collector,
            options,
            new_losses,
            losses,
            returned,
            is_live,
            has_begun,
            has_read,
            failure,
        })
    }

    /// The next batch, or `None` at the subscription's end. Cancelling the wait loses nothing.
    ///
    /// Every batch has the columns of all the tables that the filters reach. There is always a first
    /// batch, although it may be empty. Once the subscriber is live, a batch holds what has arrived.
    pub async fn next(&mut self) -> Result<Option<RecordBatch>, Error> {
        if !self.has_begun {
            self.declare_tables()?;
        }
        self.fill(true).await?;
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        let has_news = is_first || self.collector.rows() > 0 || !self.losses.is_empty();
        has_news.then(|| self.finish()).transpose()
    }

    /// All that is left of a subscription that has an end, as one batch.
    pub async fn read_all(&mut self) -> Result<RecordBatch, Error> {
        self.fill(false).await?;
        if self.collector.rows() == 0 {
            self.declare_tables()?;
        }
        self.finish()
    }

    fn finish(&mut self) -> Result<RecordBatch, Error> {
        let batch = self.collector.finish().map_err(invalid)?;
        self.returned = place_of(&self.subscriber);
        Ok(batch)
    }

    /// The point just after the last batch returned.
    pub fn bookmark(&self) -> Bookmark {
        self.returned.0
    }

    /// Stores [`Self::bookmark`] under the subscriber's name, as [`Subscriber::commit`] does.
    pub async fn commit(&self) -> Result<(), Error> {
        self.subscriber.commit_if_any(self.returned.1).await
    }

    /// The gaps within the last batch, or the gap or reset that was an error.
    pub fn losses(&self) -> &[Event] {
        &self.losses
    }

    /// The subscriber. After a wait has been cancelled, it may be past rows that no batch has had yet,
    /// so use this reader's own [`Self::bookmark`] and [`Self::commit`].
    pub fn subscriber(&self) -> &Subscriber {
        &self.subscriber
    }

    fn declare_tables(&mut self) -> Result<(), Error> {
        let (catalog, filters) = (self.subscriber.catalog(), self.subscriber.filters());
        let mut wanted =
            catalog.tables().filter(|table| filters.iter().any(|it| table.overlaps(it)));
        wanted.try_for_each(|table| self.collector.declare(table).map(drop)).map_err(invalid)
    }

    async fn fill(&mut self, is_bounded: bool) -> Result<(), Error> {
        self.has_read = true;
        if self.failure.is_none() {
            self.failure = self.try_fill(is_bounded).await.err();
            self.losses = std::mem::take(&mut self.new_losses);
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    async fn try_fill(&mut self, is_bounded: bool) -> Result<(), Error> {
        let Self { subscriber, collector, options, .. } = self;
        let has_room = |it: &BatchCollector| {
            !is_bounded || (it.rows() < options.rows && it.bytes() < MAX_BATCH_BYTES)
        };
        let mut yielded_at = collector.rows();
        while has_room(collector) {
            let may_wait = !is_bounded || !self.is_live || collector.rows() == 0;
            match if may_wait { subscriber.next().await? } else { subscriber.try_next()? } {
                None => break,
                Some(Event::Message(message)) => collector.add(&message).map_err(invalid)?,
                Some(Event::CaughtUp) => self.is_live = true,
                Some(Event::Gap(gap)) if options.allow_gaps => {
                    self.new_losses.push(Event::Gap(gap))
                }
                Some(Event::Gap(gap)) => {
                    self.new_losses.push(Event::Gap(gap));
                    return Err(
                        ErrorKind::Lost.because(format_args!("{gap}; start later, or allow gaps"))
                    );
                }
                // The rows so far may be of a history that has been undone.
                Some(Event::Reset(reset)) => {
                    self.new_losses.push(Event::Reset(reset.clone()));
                    return Err(
                        ErrorKind::Lost.because(format_args!("{}; read again", reset.reason))
                    );
                }
                Some(_) => {}
            }
            while has_room(collector)
                && let Some(message) = subscriber.next_in_batch()
            {
                collector.add(message).map_err(invalid)?;
            }
            if collector.rows() >= yielded_at + ROWS_PER_YIELD {
                yielded_at = collector.rows();
                yield_now().await;
            }
        }
        Ok(())
    }
}

fn place_of(subscriber: &Subscriber) -> (Bookmark, Option<Bookmark>) {
    (subscriber.bookmark(), subscriber.reader.bookmark_to_commit())
}

impl StoredMessage for Message {
    fn position(&self) -> u64 {
        self.position().get()
    }

    fn time(&self) -> Timestamp {
        self.time()
    }

    fn topic(&self) -> &str {
        self.topic()
    }

    fn origin(&self) -> &str {
        self.origin()
    }

    fn id(&self) -> u64 {
        self.id()
    }

    fn logged(&self) -> Option<Timestamp> {
        Some(self.logged())
    }

    #[inline]
    fn content(&self) -> Content<'_> {
        self.row().map_or_else(|| Content::Payload(self.encoding(), self.payload()), Content::Row)
    }
}

impl fmt::Debug for BatchReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchReader").field("subscriber", &self.subscriber).finish_non_exhaustive()
    }
}
