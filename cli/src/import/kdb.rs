//! Reads a kdb+ tickerplant's log for `tpo import --format kdb`. Each record is a call of `upd`, whose
//! rows are published all or not at all.

use std::io::{self, BufReader, ErrorKind, Read, Write};

use anyhow::{Context, Result, anyhow, bail};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use tp_client::Timestamp;
use tp_kdb::codec::Value;
use tp_kdb::codec::log::{LogReader, Step};
use tp_kdb::rows::{Clock, Update, find_table};
use tp_proto::packed::{Packed, PackedMessage, RowMeta};
use tp_proto::table::Catalog;

use super::file::FileImport;
use super::origin::Fingerprint;
use super::read_ahead::Chunk;

pub struct Records {
    name: String,
    source: Box<dyn Read + Send>,
    failure: Option<io::Error>,
    reader: LogReader,
    encoder: Encoder,
}

struct Encoder {
    tables: Catalog,
    /// If it is given, other tables' records are passed over.
    only: Option<String>,
    clock: Clock,
    limit_bytes: usize,
    records: u64,
    rows: u64,
    lacks_date: bool,
}

impl Records {
    pub fn open(file: &FileImport<'_>, tables: Catalog) -> Result<Self> {
        let FileImport { input, options, limit_bytes, .. } = file;
        let mut bytes = input.decompress()?;
        bytes.note.iter().for_each(|it| input.warn(it));
        if bytes.was_compressed && input.size.is_some() {
            // Its checksum is at its end, and publishing cannot be undone.
            match io::copy(&mut bytes.source, &mut io::sink()) {
                Err(error) if error.kind() != ErrorKind::UnexpectedEof => {
                    bail!("{}: {error}", input.name)
                }
                _ => bytes = input.decompress()?,
            }
        }
        let (source, limit_bytes) = (Box::new(BufReader::new(bytes.source)), *limit_bytes);
        let (zone, date) =
            (options.zone.clone(), options.date.or_else(|| date_in_name(&input.file_name())));
        let clock = Clock::past(zone.unwrap_or(TimeZone::UTC), date, Timestamp::now());
        let (only, (records, rows, lacks_date)) = (file.table.clone(), Default::default());
        let encoder = Encoder { tables, only, clock, limit_bytes, records, rows, lacks_date };
        Ok(Self {
            name: input.name.clone(),
            source,
            failure: None,
            reader: LogReader::default(),
            encoder,
        })
    }

    pub fn read(&mut self, messages: Packed) -> Chunk {
        let mut chunk = Chunk { messages, ..Chunk::default() };
        while chunk.end.is_none() && !chunk.messages.is_full() {
            chunk.end =
                self.step(&mut chunk).map_err(|it| anyhow!("{}: {it:#}", self.name)).transpose();
        }
        let no_date = "its times of day have no date, so each header has the time of the import; \
                       --date gives them one";
        chunk.notes.extend(self.encoder.lacks_date.then(|| no_date.to_owned()));
        Chunk { count: self.encoder.rows, ..chunk }
    }

    /// Gives `Some` at the end.
    fn step(&mut self, chunk: &mut Chunk) -> Result<Option<()>> {
        let records = self.encoder.records;
        match self.reader.step() {
            Ok(Step::Record(record)) => {
                let before = chunk.messages.len();
                let added = self
                    .encoder
                    .add(record, chunk)
                    .inspect_err(|_| chunk.messages.truncate(before));
                added.with_context(|| format!("record {}", records + 1))?;
            }
            Ok(Step::Wants(count)) => {
                let mut bytes = Vec::new();
                if self.failure.is_none() {
                    self.failure =
                        (&mut self.source).take(count as u64).read_to_end(&mut bytes).err();
                }
                match &self.failure {
                    // What came before it is read first, as in any torn log.
                    Some(error) if bytes.is_empty() => {
                        bail!("after {records} whole records, it is torn or damaged: {error}")
                    }
                    _ => self.reader.feed(&bytes),
                }
            }
            Ok(Step::End) => return Ok(Some(())),
            Err(error) if records == 0 => bail!(error),
            Err(error) => bail!("after {records} whole records, {error}"),
        }
        Ok(None)
    }

    /// Reads all of it, and prints how many rows each table would get.
    pub fn dry_run(mut self) -> Result<()> {
        let (mut counts, mut out) = (std::collections::BTreeMap::new(), io::stdout());
        let end = loop {
            let (chunk, mut start) = (self.read(Packed::default()), 0);
            for (end, table) in &chunk.tables {
                *counts.entry(table.name().to_owned()).or_insert(0) += end - start;
                start = *end;
            }
            if let Some(end) = chunk.end {
                break end;
            }
        };
        writeln!(out, "format: kdb+ log\nrecords: {}\nrows:", self.encoder.records)?;
        counts.iter().try_for_each(|(table, rows)| writeln!(out, "  {table}: {rows}"))?;
        end
    }
}

impl Encoder {
    fn add(&mut self, record: Value<'_>, chunk: &mut Chunk) -> Result<()> {
        let call = record.list().filter(|it| it.len() == 3).into_iter().flatten();
        let call = Vec::from_iter(call);
        let (name, data) = match call[..] {
            [function, table, data]
                if matches!(function.text(), Some(b"upd" | b".u.upd"))
                    && let Some(name) = table.text() =>
            {
                (name, data)
            }
            _ => bail!("it is {record}, and not (`upd;table;data); tpo runs no q"),
        };
        if self.only.as_ref().is_none_or(|it| it.as_bytes() == name) {
            let declared = find_table(&self.tables, name);
            let declared =
                declared.map_err(|it| anyhow!("{it}. --table imports one table alone"))?;
            let (mut update, first) =
                (Update::new(declared, data, &self.clock)?, chunk.messages.len());
            let mut meta = RowMeta { line: self.records + 1, id: Some(self.rows + 1), time: None };
            while !update.is_done() {
                update.encode(&mut chunk.messages, &mut meta, self.limit_bytes)?;
            }
            if let Some(row) = chunk.messages.get(first).filter(|_| self.rows == 0) {
                // Another day may begin with the same row, and a table alone has other numbers.
                let time = row.meta.time.unwrap_or_default().as_nanos().to_le_bytes();
                let only = self.only.as_deref().unwrap_or_default().as_bytes();
                let payload = &[row.payload, &time, only].concat();
                chunk.fingerprint =
                    Some(Fingerprint::new(PackedMessage { payload, ..row }, payload));
            }
            if chunk.messages.len() > first {
                chunk.tables.pop_if(|it| it.1.extends(&declared.table));
                chunk.tables.push((chunk.messages.len(), declared.table.clone()));
            }
            self.rows += (chunk.messages.len() - first) as u64;
            self.lacks_date |= update.has_times_of_day() && self.clock.date().is_none();
        }
        self.records += 1;
        Ok(())
    }
}

/// kdb+tick ends a log's name with its date, as in `sym2026.01.15`.
fn date_in_name(name: &str) -> Option<Date> {
    let name = [".gz", ".zst", ".zip"].into_iter().fold(name, str::trim_end_matches);
    Date::strptime("%Y.%m.%d", name.get(name.len().checked_sub(10)?..)?).ok()
}
