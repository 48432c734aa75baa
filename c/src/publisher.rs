//! A stream's publisher.

use std::ffi::c_char;

use tp_client::blocking::{ProcessLocal, set};
use tp_client::{ErrorKind, Position, Publisher, PublisherBuilder};

use crate::client::tpo_client;
use crate::input::{self, check_flags, millis, nonzero, optional_text, output, required, text};
use crate::payload::{self, tpo_header, with_payload};
use crate::status::tpo_status::{self, TPO_NOT_FOUND, TPO_TIMEOUT};
use crate::status::{guard, invalid};
use crate::value::tpo_value;
use crate::wait::wait;

/// The dedup group counts ids for each topic of an origin.
pub const TPO_PER_TOPIC: u64 = 0x10;
/// The dedup group drops by id alone, for twins whose payloads differ by design.
pub const TPO_TRUST_IDS: u64 = 0x20;
/// The dedup group forgets its ids at each roll.
pub const TPO_RESET_AT_ROLL: u64 = 0x40;
/// Opens at once, and connects in the background. Messages are buffered meanwhile.
pub const TPO_LAZY: u64 = 0x80;

/// What a publish waits for.
pub(crate) const ROOM: &str = "room in the buffer";

/// Publishes to one stream, in the order of the calls. After a broken connection it sends again
/// whatever was not acknowledged, and nothing is stored twice.
pub struct tpo_publisher(pub(crate) ProcessLocal<Publisher>);

#[repr(C)]
pub struct tpo_publisher_options {
    pub size: usize,
    /// The source of its messages. By default, the program's name and a random suffix.
    pub origin: *const c_char,
    /// Its dedup group, which stores each id of an origin once, whichever member sends it.
    pub dedup: *const c_char,
    /// The most that it holds unacknowledged.
    pub buffer_bytes: usize,
    /// How long the worker may be away before the publisher fails. By default there is no limit.
    pub give_up_ms: u64,
    /// `TPO_PER_TOPIC`, `TPO_TRUST_IDS`, `TPO_RESET_AT_ROLL` and `TPO_LAZY`.
    pub flags: u64,
}

/// A publisher's counts of messages. Set `size` before asking for them.
#[repr(C)]
pub struct tpo_totals {
    pub size: usize,
    pub published: u64,
    /// Those that are on disk, which are always the earliest.
    pub acknowledged: u64,
    /// Of those: the new ones, and the ones that the dedup group had already.
    pub stored: u64,
    pub duplicates: u64,
    /// The stored ones that filled ids which the group had skipped.
    pub late: u64,
    /// Those dropped within a skipped range that the group has forgotten.
    pub unverifiable: u64,
    /// Those that were buffered with no connection, and then did not fit the stream's tables.
    pub dropped: u64,
    /// The id of the last one acknowledged, and the position of the last one stored, or 0.
    pub acknowledged_id: u64,
    pub position: u64,
}

/// Connects a publisher to a stream. It waits for a worker that is down.
///
/// End it with `tpo_publisher_close`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_publisher_open(
    client: *const tpo_client,
    stream: *const c_char,
    options: *const tpo_publisher_options,
    timeout_ms: i64,
    out: *mut *mut tpo_publisher,
) -> tpo_status {
    input::open(out, || {
        let (client, options) = (&required(client, "client")?.0, input::options(options)?);
        check_flags(options.flags, TPO_PER_TOPIC | TPO_TRUST_IDS | TPO_RESET_AT_ROLL | TPO_LAZY)?;
        let has = |flag| options.flags & flag != 0;
        let it = client.get()?.publisher(text(stream, "stream")?).per_topic(has(TPO_PER_TOPIC));
        let it = it.trust_ids(has(TPO_TRUST_IDS)).reset_at_roll(has(TPO_RESET_AT_ROLL));
        let it = set(it, optional_text(options.origin, "origin")?, PublisherBuilder::origin);
        let it = set(it, optional_text(options.dedup, "dedup")?, PublisherBuilder::dedup);
        let it = set(it, nonzero(options.buffer_bytes), PublisherBuilder::buffer_bytes);
        let it = set(it, millis(options.give_up_ms), PublisherBuilder::timeout);
        let connect =
            async { if has(TPO_LAZY) { it.connect_lazily() } else { it.connect().await } };
        let publisher = wait(client.runtime, ("the stream's worker", timeout_ms), connect)?;
        Ok(tpo_publisher(client.runtime.bind(publisher)))
    })
}

/// Copies a message into the publisher's buffer, waiting only if that is full. `header` may be NULL.
///
/// On a topic that a table owns, the payload must be fields that fit the table. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_publish(
    publisher: *const tpo_publisher,
    topic: *const c_char,
    payload: *const tpo_value,
    header: *const tpo_header,
    timeout_ms: i64,
) -> tpo_status {
    guard(|| {
        let handle = &required(publisher, "publisher")?.0;
        let (it, topic, header) = (handle.get()?, text(topic, "topic")?, payload::header(header)?);
        with_payload(payload, |payload| match it.try_publish_with(topic, payload, header) {
            Err(error) if error.kind() == ErrorKind::Full => {
                wait(handle.runtime, (ROOM, timeout_ms), it.publish_with(topic, payload, header))
            }
            published => Ok(published?),
        })
    })
}

/// Waits until every message so far is on disk. After `TPO_TIMEOUT` they are still sent. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_flush(publisher: *const tpo_publisher, timeout_ms: i64) -> tpo_status {
    guard(|| {
        let handle = &required(publisher, "publisher")?.0;
        wait(handle.runtime, ("acknowledgements", timeout_ms), handle.get()?.flush()).map(drop)
    })
}

/// Fills in your `totals`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_publisher_totals(
    publisher: *const tpo_publisher,
    totals: *mut tpo_totals,
) -> tpo_status {
    guard(|| {
        let it = required(publisher, "publisher")?.0.get()?.totals();
        let value = tpo_totals {
            size: 0,
            published: it.published,
            acknowledged: it.acknowledged,
            stored: it.stored,
            duplicates: it.duplicates,
            late: it.late,
            unverifiable: it.unverifiable,
            dropped: it.dropped,
            acknowledged_id: it.acknowledged_id.unwrap_or(0),
            position: it.position.map_or(0, Position::get),
        };
        input::fill(totals, &value, "totals")
    })
}

/// Gives the highest id that the dedup group had stored from an origin when the publisher first
/// connected, or `TPO_NOT_FOUND`. `topic` is NULL unless the group counts per topic.
///
/// A group's only publisher can resume after it. One of several twins should resume after its own
/// `acknowledged_id`, since it may have ids that the others skipped. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_publisher_watermark(
    publisher: *const tpo_publisher,
    origin: *const c_char,
    topic: *const c_char,
    id: *mut u64,
) -> tpo_status {
    guard(|| {
        let (origin, topic) = (text(origin, "origin")?, optional_text(topic, "topic")?);
        let (publisher, id) = (required(publisher, "publisher")?.0.get()?, output(id, "id")?);
        let unknown =
            "watermarks are known only in a dedup group, once the publisher has connected";
        let found = publisher.watermark(origin, topic).ok_or_else(|| invalid(unknown))?;
        id.write(
            found.ok_or_else(|| TPO_NOT_FOUND.because("the group has nothing from that source"))?,
        );
        Ok(())
    })
}

/// Waits until every message is on disk, and frees the publisher, whatever the status.
///
/// After a failure, `tpo_error_unknown` counts the messages that may be lost. To go on waiting
/// instead, call `tpo_flush` first. It does nothing with NULL. One thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_publisher_close(
    publisher: *mut tpo_publisher,
    timeout_ms: i64,
) -> tpo_status {
    input::close(publisher, |tpo_publisher(handle)| {
        let it = handle.get()?;
        match wait(handle.runtime, ("acknowledgements", timeout_ms), it.close()) {
            Err(failure) if failure.status() == TPO_TIMEOUT => {
                let totals = it.totals();
                let held = totals.published - totals.acknowledged - totals.dropped;
                let message = format_args!(
                    "closed after {timeout_ms} ms, and it is unknown whether the last {held} \
                     messages were written"
                );
                if held == 0 {
                    Ok(())
                } else {
                    Err(TPO_TIMEOUT.because(message).with_counts(held, 0))
                }
            }
            closed => closed.map(drop),
        }
    })
}
