//! Subscribing to a stream, and the calls that only such a reader has.

use std::ffi::c_char;

use tp_client::blocking::set;
use tp_client::{
    Admin, Bookmark, Client, Position, Start, Subscriber, SubscriberBuilder, Timestamp,
};

use crate::client::tpo_client;
use crate::input::{
    self, check_flags, millis, nonzero, optional_text, output, required, text, texts,
};
use crate::reader::{state, tpo_reader};
use crate::source::Source;
use crate::status::{Failure, Outcome, guard, invalid, tpo_status};
use crate::wait::wait;

/// Where a subscription begins.
pub type tpo_start = u64;

/// With a name, where that was last committed. With a range of times, the earliest. Else the latest.
pub const TPO_START_DEFAULT: tpo_start = 0;
pub const TPO_START_EARLIEST: tpo_start = 1;
/// With the next message to arrive.
pub const TPO_START_LATEST: tpo_start = 2;
/// At the position `start_number`.
pub const TPO_START_POSITION: tpo_start = 3;
/// At the bookmark `start_text`, from `tpo_bookmark`.
pub const TPO_START_BOOKMARK: tpo_start = 4;
/// With what was logged at or after `start_number`, in nanoseconds since 1970.
pub const TPO_START_TIME: tpo_start = 5;
/// With the last `start_number` messages that match.
pub const TPO_START_LAST: tpo_start = 6;
/// Just after the last end of a day.
pub const TPO_START_LAST_ROLL: tpo_start = 7;
/// With each topic's last value, then `TPO_EVENT_CAUGHT_UP`, and then every later message.
pub const TPO_START_SNAPSHOT: tpo_start = 8;
/// With the day `start_text`, such as "2026-01-15". The subscription ends with that day.
pub const TPO_START_DAY: tpo_start = 9;

/// When the program is behind, gives it only the latest message of each topic.
pub const TPO_CONFLATE: u64 = 0x100;
/// Ends where the stream ends at the time of subscribing.
pub const TPO_UNTIL_END: u64 = 0x200;
/// Has the worker serve replays, even where the log's files could be read.
pub const TPO_NO_FILES: u64 = 0x400;
/// Takes live messages from the bus, for a stream that is republished there.
pub const TPO_VIA_BUS: u64 = 0x800;

#[repr(C)]
pub struct tpo_subscribe_options {
    pub size: usize,
    /// Such as "STOCK.*.IBM". With none, every topic matches.
    pub filters: *const *const c_char,
    pub filter_count: usize,
    pub start: tpo_start,
    pub start_number: i64,
    pub start_text: *const c_char,
    /// The name under which `tpo_commit` keeps its place.
    pub name: *const c_char,
    /// It ends after this position, or after all that is logged by this time.
    pub until_position: u64,
    pub until_time: i64,
    /// It takes only what is stored with a header time from the first up to, and not at, the second.
    /// If that is 0, there is no limit.
    pub between: [i64; 2],
    /// How long the worker may be away before the reader fails. By default there is no limit.
    pub give_up_ms: u64,
    /// `TPO_CONFLATE`, `TPO_UNTIL_END`, `TPO_NO_FILES` and `TPO_VIA_BUS`.
    pub flags: u64,
}

impl tpo_subscribe_options {
    unsafe fn start(&self) -> Outcome<Option<Start>> {
        let number =
            || u64::try_from(self.start_number).map_err(|_| invalid("start_number is negative"));
        let word = || text(self.start_text, "start_text");
        Ok(Some(match self.start {
            TPO_START_DEFAULT if self.start_number == 0 && self.start_text.is_null() => {
                return Ok(None);
            }
            TPO_START_DEFAULT => return Err(invalid("set `start`, to say what to start from")),
            TPO_START_EARLIEST => Start::Earliest,
            TPO_START_LATEST => Start::Latest,
            TPO_START_POSITION => Start::Position(
                Position::new(number()?).ok_or_else(|| invalid("positions count from 1"))?,
            ),
            TPO_START_BOOKMARK => Start::Bookmark(word()?.parse().map_err(invalid)?),
            TPO_START_TIME => Start::Time(Timestamp::from_nanos(self.start_number)),
            TPO_START_LAST => Start::Last(number()?),
            TPO_START_LAST_ROLL => Start::LastRoll,
            TPO_START_SNAPSHOT => Start::Snapshot,
            TPO_START_DAY => Start::Day(word()?.parse().map_err(invalid)?),
            other => return Err(invalid(format_args!("{other} is no tpo_start"))),
        }))
    }

    unsafe fn builder(&self, client: &Client, stream: &str) -> Outcome<SubscriberBuilder> {
        check_flags(self.flags, TPO_CONFLATE | TPO_UNTIL_END | TPO_NO_FILES | TPO_VIA_BUS)?;
        let (has, time) = (|flag| self.flags & flag != 0, Timestamp::from_nanos);
        let it = client.subscriber(stream).conflate(has(TPO_CONFLATE)).direct(!has(TPO_NO_FILES));
        let it = set(it, nonzero(texts(self.filters, self.filter_count, "filters")?), |it, all| {
            it.filters(all)
        });
        let it = set(it, nonzero(self.between), |it, [from, until]| {
            it.between(time(from), time(nonzero(until).unwrap_or(i64::MAX)))
        });
        let it = set(it, self.start()?, SubscriberBuilder::start);
        let it = set(it, optional_text(self.name, "name")?, SubscriberBuilder::name);
        let it = set(it, nonzero(has(TPO_UNTIL_END)), SubscriberBuilder::until_end);
        let it = set(it, Position::new(self.until_position), SubscriberBuilder::until);
        let it = set(it, nonzero(self.until_time).map(time), SubscriberBuilder::until_time);
        let it = set(it, millis(self.give_up_ms), SubscriberBuilder::timeout);
        Ok(set(it, has(TPO_VIA_BUS).then(|| client.bus()), SubscriberBuilder::via_bus))
    }
}

/// What [`open`] has connected.
pub(crate) struct Opened {
    pub subscriber: Subscriber,
    /// A way to ask about the archive, if the range is one of header times wherever those are kept.
    pub admin: Option<Admin>,
}

/// Subscribes, and has `source` make the reader's source of that.
pub(crate) unsafe fn open(
    (client, stream): (*const tpo_client, *const c_char),
    options: *const tpo_subscribe_options,
    timeout_ms: i64,
    source: impl AsyncFnOnce(Opened) -> Outcome<Source>,
) -> Outcome<tpo_reader> {
    let (handle, options) = (&required(client, "client")?.0, input::options(options)?);
    let (client, stream) = (handle.get()?, text(stream, "stream")?);
    let builder = options.builder(client, stream)?;
    // A name resumes from its commit, so what lies before that is not missing.
    let reaches_archive =
        options.between != [0, 0] && options.start == TPO_START_DEFAULT && options.name.is_null();
    let source = wait(handle.runtime, ("the stream's worker", timeout_ms), async {
        let admin = reaches_archive.then(|| client.admin(stream));
        source(Opened { subscriber: builder.connect().await?, admin }).await
    });
    Ok(tpo_reader::new(handle.runtime, source?))
}

fn not_a_subscriber() -> Failure {
    invalid("this reader is not one of tpo_subscribe or tpo_read_batches")
}

/// Subscribes to a stream. The reader gives each matching message once, in order, through any
/// restart of the worker. Nothing that is published after this returns is missed.
///
/// End it with `tpo_reader_close`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_subscribe(
    client: *const tpo_client,
    stream: *const c_char,
    options: *const tpo_subscribe_options,
    timeout_ms: i64,
    out: *mut *mut tpo_reader,
) -> tpo_status {
    input::open(out, || {
        open((client, stream), options, timeout_ms, async |it| Ok(Source::Stream(it.subscriber)))
    })
}

/// Gives the point just after the current event, as text that `TPO_START_BOOKMARK` takes.
///
/// The reader owns the text, until it lends another. One thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_bookmark(
    reader: *mut tpo_reader,
    bookmark: *mut *const c_char,
) -> tpo_status {
    guard(|| {
        let (state, out) = (state(reader)?.0, output(bookmark, "bookmark")?);
        let bookmark = match state.source() {
            Source::Stream(it) => it.bookmark(),
            Source::Batches(it) => it.bookmark(),
            _ => return Err(not_a_subscriber()),
        };
        out.write(state.lend(bookmark.to_string()));
        Ok(())
    })
}

/// Stores a place under the subscriber's name, and waits until that is on disk. With a NULL
/// `bookmark`, it is just after the current event. After `TPO_TIMEOUT` it may still be stored. One thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_commit(
    reader: *mut tpo_reader,
    bookmark: *const c_char,
    timeout_ms: i64,
) -> tpo_status {
    guard(|| {
        let bookmark = optional_text(bookmark, "bookmark")?.map(str::parse::<Bookmark>);
        let (bookmark, (state, runtime)) = (bookmark.transpose().map_err(invalid)?, state(reader)?);
        let source = state.source();
        wait(runtime, ("the commit", timeout_ms), async {
            Ok(match (source, bookmark) {
                (Source::Stream(it), None) => it.commit().await,
                (Source::Stream(it), Some(bookmark)) => it.commit_at(bookmark).await,
                (Source::Batches(it), None) => it.commit().await,
                (Source::Batches(it), Some(bookmark)) => it.subscriber().commit_at(bookmark).await,
                _ => return Err(not_a_subscriber()),
            }?)
        })
    })
}

/// Replaces the filters of a reader from `tpo_subscribe`, without waiting. One that began with a
/// snapshot first gets the last values of the topics that this adds. It ends the current event. One thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_set_filters(
    reader: *mut tpo_reader,
    filters: *const *const c_char,
    count: usize,
) -> tpo_status {
    guard(|| {
        // The filters may lie within the current event.
        let filters =
            Vec::from_iter(texts(filters, count, "filters")?.into_iter().map(String::from));
        let Source::Stream(it) = state(reader)?.0.source_mut() else {
            return Err(invalid("this reader is not one of tpo_subscribe"));
        };
        Ok(it.set_filters(filters).map(drop)?)
    })
}
