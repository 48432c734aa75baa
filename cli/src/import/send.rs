//! Publishes the messages of `tpo import` at the requested pace, and prints a summary.

use anyhow::{Context, anyhow, bail};
use tokio::time::{Instant, sleep_until};
use tp_client::{Client, ErrorKind, PublishError, Publisher, Table, Totals};

use super::Args;
use super::dedup_check::{Comparison, DedupCheck};
use super::input::Input;
use super::pace::Pace;
use super::read_ahead::{Chunk, Chunks, Row};
use super::rows::rows_were;
use crate::failure::note;
use crate::progress::Progress;
use crate::publish::summary;
use crate::stop::watch_for_signal;

pub struct Sender<'a> {
    args: &'a Args,
    input: &'a Input,
    client: &'a Client,
    publisher: &'a Publisher,
    progress: Progress,
    /// How many messages there are, if the table has been scanned.
    total: Option<u64>,
    origin: String,
    check: Option<DedupCheck>,
    pace: Option<Pace>,
    began: Option<Instant>,
    notes: Vec<String>,
}

impl<'a> Sender<'a> {
    pub fn new(
        args: &'a Args,
        input: &'a Input,
        (client, publisher): (&'a Client, &'a Publisher),
        progress: Progress,
        total: Option<u64>,
    ) -> Self {
        let (origin, pace) = (publisher.origin().into(), Pace::new(args.rate, args.speed));
        let (check, began, notes) = Default::default();
        Self { args, input, client, publisher, progress, total, origin, check, pace, began, notes }
    }

    pub async fn run(mut self, chunks: Chunks) -> anyhow::Result<()> {
        let (publisher, mut stop) = (self.publisher, watch_for_signal(self.args.timeout)?);
        let sent = tokio::select! {
            sent = self.send(chunks) => sent,
            _ = stop.changed() => Err(anyhow!("interrupted")),
        };
        let closed = match sent.as_ref().err().and_then(|it| it.downcast_ref::<PublishError>()) {
            Some(error) => Err(error.clone()),
            None => publisher.close().await,
        };
        self.progress.clear();
        let totals = publisher.totals();
        for text in self.notes.iter().cloned().chain(self.unverified_note(&totals)) {
            super::warn(self.input, text);
        }
        if let Err(error) = closed {
            bail!("{error}; {} acknowledged before that", rows_were(totals.acknowledged));
        }
        let summary = summary(&totals, publisher.acknowledges());
        if let Err(error) = sent {
            bail!("{error:#}. {} published before that ({summary})", rows_were(totals.published));
        }
        note(summary);
        Ok(())
    }

    async fn send(&mut self, mut chunks: Chunks) -> anyhow::Result<()> {
        let mut chunk = self.receive(&mut chunks).await?;
        self.start_dedup_check(&chunk);
        loop {
            self.notes = std::mem::take(&mut chunk.notes);
            let share = self.input.size.map(|it| it as f64 / self.input.read_bytes() as f64);
            let total = self.total.or(share.map(|it| (chunk.count as f64 * it.max(1.0)) as u64));
            let mut next = 0;
            while let Some(row) = chunk.row(next) {
                let (table, end) = chunk.run_at(next);
                let is_stored = self.check.is_some() && self.is_stored(row, table).await?;
                if self.pace.is_some() && !is_stored {
                    self.wait_for(row, total).await?;
                }
                let is_single = self.check.is_some() || self.pace.is_some();
                let mut range = next..if is_single { next + 1 } else { end };
                let run = (&chunk.messages, &mut range);
                let published = self.publisher.publish_packed(run, table, &self.origin);
                let published = published.await;
                next = range.start;
                published.map_err(|it| self.explain(it, chunk.row(next).unwrap_or(row).line))?;
            }
            chunks.reuse(chunk.messages);
            self.progress.update(chunk.count, total);
            match chunk.end {
                Some(end) => return end,
                None => chunk = self.receive(&mut chunks).await?,
            }
        }
    }

    /// An error that concerns one row leaves the publisher to store those before it.
    #[cold]
    fn explain(&self, error: PublishError, line: u64) -> anyhow::Error {
        if error.kind() != ErrorKind::Invalid {
            return error.into();
        }
        let is_untyped =
            self.args.table.is_none() && !self.args.is_kdb() && !self.publisher.tables().is_empty();
        let advice =
            if is_untyped { ". With --table, the file is read in the table's types" } else { "" };
        anyhow!("{}: {}{advice}", self.place(line), error.cause())
    }

    fn place(&self, line: u64) -> String {
        format!(
            "{}: {} {line}",
            self.input.name,
            if self.args.is_kdb() { "record" } else { "line" }
        )
    }

    async fn receive(&self, chunks: &mut Chunks) -> anyhow::Result<Chunk> {
        self.unless_failed(chunks.receiver.recv()).await?.context("the table's reader has gone")
    }

    /// Awaits `wait`, but returns early if the publisher fails, since the next row may be far off.
    async fn unless_failed<T>(&self, wait: impl Future<Output = T>) -> Result<T, PublishError> {
        tokio::select! {
            biased;
            result = wait => Ok(result),
            Err(error) = self.publisher.flush() => Err(error),
        }
    }

    /// Chooses the origin, and prepares to compare rows with what the group has stored from it.
    fn start_dedup_check(&mut self, first: &Chunk) {
        let Args { ids, file, stream, timeout, .. } = self.args;
        let Some(watermarks) = self.publisher.watermarks() else { return };
        if let (None, None, Some(fingerprint)) = (&ids.origin, &ids.id_field, first.fingerprint) {
            let is_name_reused;
            (self.origin, is_name_reused) = fingerprint.origin(file, &watermarks);
            if is_name_reused {
                let text =
                    "an earlier file of this name began with another row, so this is another table";
                super::warn(self.input, text);
            }
        }
        let stream = self.client.subscriber(&stream.name).until_end(true).timeout(*timeout);
        let stream = (!ids.trust_ids).then_some(stream);
        self.check = DedupCheck::new(&self.origin, ids.per_topic, &watermarks, stream);
    }

    async fn is_stored(&mut self, row: Row<'_>, table: Option<&Table>) -> anyhow::Result<bool> {
        let Some(check) = &mut self.check else { return Ok(false) };
        let position = match check.compare(row).await {
            Comparison::Differs(position) => position,
            comparison => return Ok(comparison != Comparison::New),
        };
        let how = check.difference(row, table, position).await.map(|it| format!(": {it}"));
        bail!(
            "{} would be dropped as a duplicate of id {} from origin {:?}, but differs \
             from that message, at position {position}{}. If this is another table, give it an \
             --origin of its own. If it is the same, give the --types or the --table that it had, or --trust-ids",
            self.place(row.line),
            row.id,
            self.origin,
            how.unwrap_or_default()
        )
    }

    async fn wait_for(&mut self, row: Row<'_>, total: Option<u64>) -> Result<(), PublishError> {
        let after = self.pace.as_mut().map(|it| it.due(row.time)).unwrap_or_default();
        let due = *self.began.get_or_insert_with(Instant::now) + after;
        if due > Instant::now() {
            self.progress.update(self.publisher.totals().published, total);
            self.unless_failed(sleep_until(due)).await?;
        }
        Ok(())
    }

    fn unverified_note(&self, totals: &Totals) -> Option<String> {
        let (same, read_error) =
            self.check.as_ref().map_or((0, None), |it| (it.same, it.read_error()));
        let count = (totals.duplicates + totals.unverifiable).saturating_sub(same);
        (count > 0 && !self.args.ids.trust_ids).then(|| {
            format!(
                "{} dropped as duplicates by id alone ({}). That is right for a twin of the feed or \
                 table that origin {:?} came from; import any other again with an --origin of its own",
                rows_were(count),
                read_error.unwrap_or("no stored message was found to compare"),
                self.origin
            )
        })
    }
}
