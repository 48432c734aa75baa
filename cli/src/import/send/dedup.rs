//! Stops `tpo import --dedup` at a row that differs from the message under its id, unless it completes
//! a line that an earlier run read while it was being written.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{anyhow, bail};
use tp_client::{Client, Position, Publisher, SubscriberBuilder, Table, Totals, Watermark};

use crate::import::Args;
use crate::import::dedup_check::{Comparison, DedupCheck};
use crate::import::difference::Difference;
use crate::import::origin::OPEN_MARK;
use crate::import::read_ahead::{Chunk, Row};
use crate::import::recheck::{Recheck, Run};
use crate::import::rows::rows_were;
use crate::import::source::Source;

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    New,
    /// Its id is at or below the watermark.
    Stored,
    /// These two go under the origin of rows whose lines have no end.
    NewAndOpen,
    StoredOpen,
    /// It is stored with an integer where it now has a float, so the worker would refuse it.
    StoredAlike,
}

pub struct Dedup<'a> {
    per_topic: bool,
    publisher: &'a Publisher,
    watermarks: Vec<Watermark>,
    /// This is `None` with `--trust-ids`.
    stream: Option<SubscriberBuilder>,
    recheck: Recheck,
    /// Where the last row of the previous file was found.
    pub found_at: Option<Position>,
    /// How many rows were found to equal their messages before they were published.
    same: u64,
    /// How many rows were left unsent, as [`Verdict::StoredAlike`].
    pub alike: u64,
    /// How many had no message to compare, the source of the first, and why if that is known.
    unknown: u64,
    first_unknown: Option<(usize, Option<String>)>,
}

impl<'a> Dedup<'a> {
    /// Returns `None` if the publisher is in no dedup group.
    pub fn new(
        args: &Args,
        client: &Client,
        publisher: &'a Publisher,
        found_at: Option<Position>,
    ) -> Option<Self> {
        let stream = client.subscriber(&args.stream.name).until_end(true).timeout(args.timeout);
        Some(Self {
            per_topic: args.ids.per_topic,
            publisher,
            watermarks: publisher.watermarks()?,
            stream: (!args.ids.trust_ids).then_some(stream),
            recheck: Recheck::default(),
            found_at,
            same: 0,
            alike: 0,
            unknown: 0,
            first_unknown: None,
        })
    }

    /// Chooses the origin, and prepares to compare rows with what the group has stored from it.
    pub fn start(&self, source: &mut Source<'_>) {
        let file = &source.file;
        if let (None, None, Some(fingerprint)) =
            (&file.origin, &file.options.id_field, source.chunk.fingerprint)
        {
            let is_name_reused;
            (source.origin, is_name_reused) =
                fingerprint.origin(&file.input.file_name(), &self.watermarks);
            if is_name_reused {
                file.input.warn(
                    "an earlier file of this name began with another row, so this is another table",
                );
            }
        }
        let ids = (&*source.origin, self.per_topic);
        source.check = DedupCheck::new(ids, &self.watermarks, self.stream.clone(), self.found_at);
        let ids = (&*format!("{}{OPEN_MARK}", source.origin), self.per_topic);
        source.open_check = DedupCheck::new(ids, &self.watermarks, self.stream.clone(), None);
    }

    pub fn finish(&mut self, source: &mut Source<'_>) {
        self.found_at = source.check.as_ref().and_then(|it| it.found_at).or(self.found_at);
        source.recheck = None;
    }

    pub async fn judge(
        &mut self,
        (index, source): (usize, &mut Source<'_>),
        row: Row<'_>,
        table: Option<&Table>,
    ) -> anyhow::Result<Verdict> {
        let mut comparison = Comparison::New;
        if let Some(check) = &mut source.check {
            comparison = check.compare(row).await;
            // The whole of a cut number may have turned its column from integers to floats.
            if matches!(comparison, Comparison::Differs(_))
                && source.open_check.is_some()
                && table.is_none()
                && !check.is_loose()
            {
                check.loosen();
                comparison = check.compare(row).await;
            }
        }
        let is_loose = source.check.as_ref().is_some_and(DedupCheck::is_loose);
        match (comparison, &source.check) {
            (Comparison::Same, _) if is_loose => return Ok(Verdict::StoredAlike),
            (Comparison::Same, _) => {
                self.same += 1;
                return Ok(Verdict::Stored);
            }
            (Comparison::Differs(position), Some(check)) => {
                let difference = difference(check, row, table, position).await;
                bail!(conflict(source, row, "would be", position, difference));
            }
            _ => {}
        }
        if let Some(verdict) = self.judge_by_open_rows((index, source), row, table).await? {
            return Ok(verdict);
        }
        if let (Comparison::Unknown, Some(check)) = (comparison, &source.check) {
            self.count_unknown(index, check);
            return Ok(Verdict::Stored);
        }
        if source.open_row() != Some(source.next) {
            return Ok(Verdict::New);
        }
        // Other publishers share the ids of a field, and would not know of another origin.
        let has_own_ids = source.file.options.id_field.is_none();
        let later = if has_own_ids {
            ". If it was cut short, a later run publishes the whole row too"
        } else {
            ""
        };
        source.warn(format_args!("its last line has no line end, and is taken as whole{later}"));
        Ok(if has_own_ids { Verdict::NewAndOpen } else { Verdict::New })
    }

    /// Gives `None` unless an earlier run read this row from a line with no end.
    async fn judge_by_open_rows(
        &mut self,
        (index, source): (usize, &mut Source<'_>),
        row: Row<'_>,
        table: Option<&Table>,
    ) -> anyhow::Result<Option<Verdict>> {
        let Some(check) = &mut source.open_check else { return Ok(None) };
        let position = match check.compare(row).await {
            Comparison::Same => {
                self.same += 1;
                return Ok(Some(Verdict::StoredOpen));
            }
            Comparison::Unknown if check.watermark(row) == Some(row.id) => {
                self.count_unknown(index, check);
                return Ok(Some(Verdict::StoredOpen));
            }
            Comparison::Unknown | Comparison::New => return Ok(None),
            Comparison::Differs(position) => position,
        };
        let difference = difference(check, row, table, position).await;
        if difference.is_alike {
            return Ok(Some(Verdict::StoredAlike));
        }
        if !difference.was_cut {
            bail!(conflict(source, row, "would be", position, difference));
        }
        source.warn(format_args!(
            "line {} was cut short in an earlier run: {}. The whole row is published now, and the cut \
             one stays at position {position}",
            row.line,
            difference.text.unwrap_or_default()
        ));
        Ok(Some(Verdict::New))
    }

    /// Takes note of rows that have been published.
    pub async fn record(
        &mut self,
        verdict: Verdict,
        (source, chunk, rows): (usize, &Arc<Chunk>, Range<usize>),
        sources: &mut [Source<'_>],
    ) -> anyhow::Result<()> {
        match verdict {
            Verdict::StoredAlike => self.alike += 1,
            _ if self.stream.is_none() => {}
            Verdict::New => self.recheck.add_new(source, chunk, rows),
            Verdict::NewAndOpen => self.recheck.add_open(),
            Verdict::Stored | Verdict::StoredOpen => self.recheck.add_compared(),
        }
        if self.recheck.is_full() { self.settle(sources, true).await } else { Ok(()) }
    }

    /// Forgets the rows that are known to be stored. If it `must_wait`, or the ids are contested, it
    /// waits to learn of all the others.
    pub async fn settle(
        &mut self,
        sources: &mut [Source<'_>],
        must_wait: bool,
    ) -> anyhow::Result<()> {
        self.forget_stored(sources);
        if self.recheck.is_empty() || !(must_wait || self.recheck.is_contested) {
            return Ok(());
        }
        self.publisher.flush().await?;
        self.forget_stored(sources);
        sources.iter_mut().filter_map(|it| it.recheck.as_mut()).for_each(DedupCheck::refresh);
        while let Some(run) = self.recheck.pop() {
            if self.recheck.is_contested {
                self.compare_again(&mut sources[run.source], &run).await?;
            }
        }
        Ok(())
    }

    fn forget_stored(&mut self, sources: &[Source<'_>]) {
        let totals = self.publisher.totals();
        while let Some(run) = self.recheck.pop_stored(&totals) {
            sources[run.source].reuse(run.chunk);
        }
    }

    async fn compare_again(&mut self, source: &mut Source<'_>, run: &Run) -> anyhow::Result<()> {
        let ids = (&*source.origin, self.per_topic);
        let check = source
            .recheck
            .get_or_insert_with(|| DedupCheck::of_every_row(ids, self.stream.clone()));
        for (at, row) in run.rows.clone().filter_map(|at| Some((at, run.chunk.row(at)?))) {
            match check.compare(row).await {
                Comparison::Differs(position) => {
                    let difference = difference(check, row, run.chunk.run_at(at).0, position).await;
                    bail!(conflict(source, row, "was", position, difference));
                }
                Comparison::Unknown => self.count_unknown(run.source, check),
                Comparison::Same | Comparison::New => {}
            }
        }
        Ok(())
    }

    fn count_unknown(&mut self, source: usize, check: &DedupCheck) {
        self.unknown += 1;
        self.first_unknown.get_or_insert_with(|| (source, check.read_error().map(String::from)));
    }

    /// Counts the rows that were dropped with no comparison, and gives the source of the first.
    pub fn note<'s, 'f>(
        &self,
        totals: &Totals,
        sources: &'s [Source<'f>],
    ) -> Option<(&'s Source<'f>, String)> {
        let (source, read_error) = self.first_unknown.as_ref().filter(|_| self.stream.is_some())?;
        let count =
            (totals.duplicates + totals.unverifiable).saturating_sub(self.same).min(self.unknown);
        let text = format!(
            "{} dropped as duplicates by id alone ({}). That is right for a twin of the feed or \
             table that origin {:?} came from; import any other again with an --origin of its own",
            rows_were(count),
            read_error.as_deref().unwrap_or("no stored message was found to compare"),
            sources[*source].origin
        );
        (count > 0).then_some((&sources[*source], text))
    }
}

async fn difference(
    check: &DedupCheck,
    row: Row<'_>,
    table: Option<&Table>,
    position: Position,
) -> Difference {
    let stored = check.stored_at(position).await;
    stored.and_then(|it| Difference::of(row, table, &it)).unwrap_or_default()
}

fn conflict(
    source: &Source<'_>,
    row: Row<'_>,
    is: &str,
    position: Position,
    how: Difference,
) -> anyhow::Error {
    anyhow!(
        "{} {is} dropped as a duplicate of id {} from origin {:?}, but differs from that message, \
         at position {position}{}. If this is another table, give it an --origin of its own. If it is \
         the same, give the --types or the --table that it had, or --trust-ids",
        source.place(row.line),
        row.id,
        source.origin,
        how.text.map(|it| format!(": {it}")).unwrap_or_default()
    )
}
