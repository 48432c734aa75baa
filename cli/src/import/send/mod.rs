//! Publishes the messages of `tpo import` at the requested pace, and prints a summary. Files follow
//! one another, or with `--speed` are merged by time.

mod dedup;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};

use tokio::time::{Instant, sleep_until};
use tp_client::{Client, ErrorKind, Position, PublishError, Publisher, Totals};

use self::dedup::{Dedup, Verdict};
use super::Args;
use super::origin::OPEN_MARK;
use super::pace::Pace;
use super::read_ahead::Row;
use super::rows::rows_were;
use super::source::Source;
use crate::progress::Progress;
use crate::publish::summary;
use crate::stop::StopFlag;

/// What the earlier publishers of one import have done.
#[derive(Default)]
pub struct SoFar {
    pub totals: Totals,
    /// Where the last row that was stored already has been found.
    found_at: Option<Position>,
}

impl SoFar {
    /// Rows that were found to be stored, and left `unsent`, count as duplicates.
    fn add(&mut self, more: &Totals, unsent: u64) {
        let totals = &mut self.totals;
        totals.published += more.published + unsent;
        totals.acknowledged += more.acknowledged + unsent;
        totals.stored += more.stored;
        totals.duplicates += more.duplicates + unsent;
        totals.late += more.late;
        totals.unverifiable += more.unverifiable;
    }

    pub fn failed(&self, error: &anyhow::Error, publisher: &Publisher) -> anyhow::Error {
        let (rows, summary) =
            (rows_were(self.totals.published), summary(&self.totals, publisher.acknowledges()));
        anyhow!("{error:#}. {rows} published before that ({summary})")
    }
}

/// Sends some of an import's files through one publisher.
pub struct Sender<'a, 'f> {
    args: &'a Args,
    publisher: &'a Publisher,
    progress: &'a Progress,
    sources: &'a mut [Source<'f>],
    so_far: &'a mut SoFar,
    dedup: Option<Dedup<'a>>,
    pace: Option<Pace>,
    began: Option<Instant>,
}

impl<'a, 'f> Sender<'a, 'f> {
    pub fn new(
        args: &'a Args,
        (client, publisher): (&'a Client, &'a Publisher),
        progress: &'a Progress,
        sources: &'a mut [Source<'f>],
        so_far: &'a mut SoFar,
    ) -> Self {
        let dedup = Dedup::new(args, client, publisher, so_far.found_at);
        let pace = Pace::new(args.rate, args.speed);
        Self { args, publisher, progress, sources, so_far, dedup, pace, began: None }
    }

    /// Closes the publisher at the end.
    pub async fn run(mut self, stop: &mut StopFlag) -> anyhow::Result<()> {
        let publisher = self.publisher;
        let sent = tokio::select! {
            sent = self.send() => sent,
            _ = stop.changed() => Err(anyhow!("interrupted")),
        };
        let closed = match sent.as_ref().err().and_then(|it| it.downcast_ref::<PublishError>()) {
            Some(error) => Err(error.clone()),
            None => publisher.close().await,
        };
        let totals = publisher.totals();
        let notes = self
            .sources
            .iter()
            .flat_map(|source| source.notes.iter().map(move |it| (source, it.clone())));
        for (source, text) in
            notes.chain(self.dedup.as_ref().and_then(|it| it.note(&totals, self.sources)))
        {
            source.warn(text);
        }
        self.so_far.add(&totals, self.dedup.as_ref().map_or(0, |it| it.alike));
        self.so_far.found_at = self.dedup.and_then(|it| it.found_at);
        if let Err(error) = closed {
            bail!(
                "{error}; {} acknowledged before that",
                rows_were(self.so_far.totals.acknowledged)
            );
        }
        sent.map_err(|it| self.so_far.failed(&it, publisher))
    }

    async fn send(&mut self) -> anyhow::Result<()> {
        if self.args.is_merged() {
            return self.send_merged().await;
        }
        for index in 0..self.sources.len() {
            self.start(index).await?;
            while self.has_row(index).await? {
                self.publish(index).await?;
            }
        }
        Ok(())
    }

    /// Of rows that have the same time, those of the file that was named first go first.
    async fn send_merged(&mut self) -> anyhow::Result<()> {
        let mut earliest = BinaryHeap::new();
        let key =
            |source: &Source<'_>, index| Reverse((source.next_row().and_then(|it| it.time), index));
        for index in 0..self.sources.len() {
            self.start(index).await?;
            if self.has_row(index).await? {
                earliest.push(key(&self.sources[index], index));
            }
        }
        while let Some(Reverse((_, index))) = earliest.pop() {
            self.publish(index).await?;
            if self.has_row(index).await? {
                earliest.push(key(&self.sources[index], index));
            }
        }
        Ok(())
    }

    async fn start(&mut self, index: usize) -> anyhow::Result<()> {
        self.sources[index].start(self.publisher.catalog())?;
        self.receive(index).await?;
        if let Some(dedup) = &self.dedup {
            dedup.start(&mut self.sources[index]);
        }
        Ok(())
    }

    /// Waits until the source has a row to publish, or has ended.
    async fn has_row(&mut self, index: usize) -> anyhow::Result<bool> {
        while self.sources[index].next == self.sources[index].chunk.messages.len() {
            let end = self.sources[index].end.take();
            if let Some(dedup) = &mut self.dedup {
                dedup.settle(self.sources, end.is_some()).await?;
            }
            self.show_progress();
            if let Some(end) = end {
                if let Some(dedup) = &mut self.dedup {
                    dedup.finish(&mut self.sources[index]);
                }
                self.sources[index].finish();
                return end.map(|()| false);
            }
            self.receive(index).await?;
        }
        Ok(true)
    }

    async fn receive(&mut self, index: usize) -> anyhow::Result<()> {
        let source = &mut self.sources[index];
        let chunks = source.chunks.as_mut().context("the table's reader has not begun")?;
        let chunk = unless_failed(self.publisher, chunks.receiver.recv()).await?;
        source.replace_chunk(chunk.context("the table's reader has gone")?);
        Ok(())
    }

    /// Publishes the source's next row, with those after it if none needs to be looked at alone.
    async fn publish(&mut self, index: usize) -> anyhow::Result<()> {
        let source = &mut self.sources[index];
        let (chunk, first) = (Arc::clone(&source.chunk), source.next);
        let (row, (table, end)) =
            (chunk.row(first).context("a row has no id")?, chunk.run_at(first));
        let open_row = source.open_row().filter(|_| self.dedup.is_some());
        let is_judged =
            source.check.is_some() || source.open_check.is_some() || open_row == Some(first);
        let verdict = match &mut self.dedup {
            Some(dedup) if is_judged => dedup.judge((index, source), row, table).await?,
            _ => Verdict::New,
        };
        if self.pace.is_some() && matches!(verdict, Verdict::New | Verdict::NewAndOpen) {
            self.wait_for(index, row).await?;
        }
        let source = &mut self.sources[index];
        let is_open = matches!(verdict, Verdict::NewAndOpen | Verdict::StoredOpen);
        let open_origin = is_open.then(|| format!("{}{OPEN_MARK}", source.origin));
        let origin = open_origin.as_ref().unwrap_or(&source.origin);
        let end =
            if is_judged || self.pace.is_some() { first + 1 } else { open_row.unwrap_or(end) };
        let mut range = if verdict == Verdict::StoredAlike { end..end } else { first..end };
        let published =
            self.publisher.publish_packed((&chunk.messages, &mut range), table, origin).await;
        source.next = range.start;
        published.map_err(|it| self.explain(it, index))?;
        match &mut self.dedup {
            Some(dedup) => {
                dedup.record(verdict, (index, &chunk, first..range.start), self.sources).await
            }
            None => Ok(()),
        }
    }

    /// An error that concerns one row leaves the publisher to store those before it.
    #[cold]
    fn explain(&self, error: PublishError, index: usize) -> anyhow::Error {
        let source = &self.sources[index];
        let Some(row) = source.next_row().filter(|_| error.kind() == ErrorKind::Invalid) else {
            return error.into();
        };
        let is_untyped = source.file.table.is_none()
            && !self.args.is_kdb()
            && !self.publisher.tables().is_empty();
        let advice =
            if is_untyped { ". With --table, the file is read in the table's types" } else { "" };
        anyhow!("{}: {}{advice}", source.place(row.line), error.cause())
    }

    async fn wait_for(&mut self, index: usize, row: Row<'_>) -> anyhow::Result<()> {
        let source = &mut self.sources[index];
        if let Some(text) =
            self.args.speed.and_then(|_| source.order.check(row.time, source.unit, row.line))
        {
            source.warn(text);
        }
        let after = self.pace.as_mut().map(|it| it.due(row.time)).unwrap_or_default();
        let due = *self.began.get_or_insert_with(Instant::now) + after;
        if due > Instant::now() {
            if let Some(dedup) = &mut self.dedup {
                dedup.settle(self.sources, false).await?;
            }
            self.show_progress();
            unless_failed(self.publisher, sleep_until(due)).await?;
        }
        Ok(())
    }

    fn show_progress(&self) {
        let total: Option<u64> = self.sources.iter().map(Source::total).sum();
        self.progress.update(self.publisher.totals().published, total);
    }
}

/// Awaits `wait`, but returns early if the publisher fails, since the next row may be far off.
async fn unless_failed<T>(
    publisher: &Publisher,
    wait: impl Future<Output = T>,
) -> Result<T, PublishError> {
    tokio::select! {
        biased;
        result = wait => Ok(result),
        Err(error) = publisher.flush() => Err(error),
    }
}
