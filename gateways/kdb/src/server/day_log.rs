//! Makes the day's kdb+ log from the stream, and brings it up to date whenever it is asked for.
//!
//! A file is trusted only by the process that wrote it, and only while it is just as that left it. In
//! any other case a new one takes its place, which does not disturb an RDB that is reading the old.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tp_client::records::OpenDay;
use tp_client::{Admin, Bookmark, Client, Date, Event, Message, Start, Table};

use super::context::Context;
use super::log_files::{self, Appender, Identity};
use crate::codec::log::HEADER;
use crate::rows::{Destination, UpdateWriter};

const WRITE_BYTES: usize = 1 << 20;

/// How long an RDB has to open the log that it has been told of, if the day ends just then.
const GRACE_TIME: Duration = Duration::from_secs(5);
/// The same, if the log is made again just then, since the new one has other records.
const OPEN_TIME: Duration = Duration::from_secs(2);
const SWEEP_TIME: Duration = Duration::from_secs(2);

pub(super) struct DayLog {
    group: Option<u32>,
    file: Option<Written>,
    /// The logs that have been named lately, and when.
    named: Vec<(PathBuf, Instant)>,
}

struct Written {
    path: PathBuf,
    identity: Identity,
    /// The number of the roll that began its day.
    roll: u64,
    writer: UpdateWriter,
    end: Bookmark,
}

/// The log as it is at one point of the stream.
pub(super) struct LogSnapshot {
    pub day: Date,
    pub path: PathBuf,
    pub records: u64,
    /// Every table, with the columns and the number of rows that it has there.
    pub rows: Vec<(Table, u64)>,
    pub end: Bookmark,
}

impl DayLog {
    pub fn new(group: Option<u32>) -> Self {
        Self { group, file: None, named: Vec::new() }
    }

    /// Removes the log, which would soon be out of date, and which tick.q would take for whole.
    pub async fn withdraw(&mut self) {
        if let Some(Written { path, identity, .. }) = self.file.take()
            && let Err(error) = log_files::remove(path, Some(identity)).await
        {
            tracing::warn!("cannot remove the day's log: {error:#}");
        }
    }

    /// Cuts the log after everything that has been synced by now.
    pub async fn cut(&mut self, context: &Context) -> Result<LogSnapshot> {
        let client = context.own_client()?;
        let mut admin = client.admin(&context.stream);
        loop {
            let day = admin.open_day().await?;
            let path = log_files::path(&context.settings.borrow().log, day.date);
            // If this is cancelled or fails, the next call begins again.
            let old = self.file.take().filter(|it| it.path == path && it.roll == day.roll);
            if let (None, Some((_, named))) = (&old, self.named.iter().find(|it| it.0 == path)) {
                tokio::time::sleep(OPEN_TIME.saturating_sub(named.elapsed())).await;
            }
            let work = CatchUp {
                context,
                client: &client,
                admin: &mut admin,
                day,
                path,
                group: self.group,
            };
            let Some(file) = work.catch_up(old).await? else { continue };
            let Written { path, writer, end, .. } = self.file.insert(file);
            self.named.retain(|it| it.0 != *path);
            self.named.push((path.clone(), Instant::now()));
            let rows = writer.tables().map(|it| (it.0.clone(), it.1)).collect();
            return Ok(LogSnapshot {
                day: day.date,
                path: path.clone(),
                records: writer.calls(),
                rows,
                end: *end,
            });
        }
    }
}

struct CatchUp<'a> {
    context: &'a Context,
    client: &'a Client,
    admin: &'a mut Admin,
    day: OpenDay,
    path: PathBuf,
    group: Option<u32>,
}

impl CatchUp<'_> {
    /// Gives `None` if it finds that it must begin again.
    async fn catch_up(self, old: Option<Written>) -> Result<Option<Written>> {
        let start = old.as_ref().map_or(Start::LastRoll, |it| Start::Bookmark(it.end));
        let rest = self.client.subscriber(&self.context.stream).start(start).until_end(true);
        let mut rest = rest.connect().await?;
        let (tables, now) = (rest.tables(), self.admin.open_day().await?);
        if now.roll != self.day.roll {
            return Ok(None);
        }
        let (mut file, mut writer, mut bytes) = match old {
            // An RDB can replay only records that have all the columns of its schema.
            Some(old) if !old.writer.tables().map(|it| it.0).eq(&tables) => return Ok(None),
            Some(old) => match Appender::resume(self.path.clone(), old.identity).await {
                Some(file) => (file, old.writer, Vec::new()),
                None => return Ok(None),
            },
            None => {
                let file = Appender::begin(self.path.clone(), self.group).await?;
                (file, UpdateWriter::new(Destination::Log, tables), HEADER.to_vec())
            }
        };
        while let Some(event) = rest.next().await? {
            match event {
                Event::Message(message) => add(&mut writer, &message, &mut bytes)?,
                Event::Roll(roll) if roll.number > now.roll => return Ok(None),
                Event::Reset(_) => return Ok(None),
                Event::Gap(gap) if gap.first < self.admin.open_day().await?.oldest => bail!(
                    "the day's log cannot be whole, since {gap}; let `retention` keep more than a \
                     day. Until the day ends, subscribe without .u.i and .u.L"
                ),
                Event::Gap(gap) => tracing::warn!("the day's log is short, since {gap}"),
                _ => {}
            }
            while bytes.len() < WRITE_BYTES
                && let Some(message) = rest.next_in_batch()
            {
                add(&mut writer, message, &mut bytes)?;
            }
            if bytes.len() >= WRITE_BYTES {
                file.append(&mut bytes).await?;
            }
        }
        writer.flush(&mut bytes);
        file.append(&mut bytes).await?;
        let (identity, end) = (file.finish().await?, rest.bookmark());
        Ok(Some(Written { path: self.path, identity, roll: now.roll, writer, end }))
    }
}

fn add(writer: &mut UpdateWriter, message: &Message, out: &mut Vec<u8>) -> Result<()> {
    let Some(row) = message.row() else { return Ok(()) };
    match writer.find(|it| row.table().extends(it)) {
        Some(index) => writer.push(index, &row, out),
        None => bail!("table {:?} has just changed; ask again", row.table().name()),
    }
    Ok(())
}

/// Runs until the process exits, and removes the logs of days that have ended.
pub(super) async fn remove_old_days(context: Rc<Context>) {
    let mut admin = None;
    loop {
        tokio::time::sleep(SWEEP_TIME).await;
        if let Err(error) = sweep(&context, &mut admin).await {
            tracing::warn!("cannot remove the logs of old days: {error:#}");
            tokio::time::sleep(100 * SWEEP_TIME).await;
        }
    }
}

async fn sweep(context: &Context, admin: &mut Option<Admin>) -> Result<()> {
    let settings = context.settings.borrow().clone();
    let made = log_files::list(settings.log.clone()).await?;
    if made.is_empty() || !settings.is_serving {
        return Ok(());
    }
    let admin = match admin {
        Some(admin) => admin,
        none => none.insert(context.own_client()?.admin(&context.stream)),
    };
    let open = admin.open_day().await?.date;
    let mut log = context.day_log.lock().await;
    log.named.retain(|it| it.1.elapsed() < GRACE_TIME);
    for path in
        made.into_iter().filter(|it| *it < open).map(|it| log_files::path(&settings.log, it))
    {
        if log.named.iter().all(|it| it.0 != path) {
            log_files::remove(path, None).await?;
        }
    }
    Ok(())
}
