//! The bus: publishing, subscribing, queue groups, inboxes, and request and reply.

use std::ffi::c_char;
use std::time::Instant;

use tp_client::blocking::{ProcessLocal, set};
use tp_client::bus::{Bus, BusBuilder};
use tp_client::{Error, ErrorKind, Header};

use crate::client::tpo_client;
use crate::input::{self, millis, nonzero, optional_text, output, required, text, texts};
use crate::payload::{self, tpo_header, with_payload};
use crate::publisher::ROOM;
use crate::reader::{State, state, tpo_reader};
use crate::source::Source;
use crate::status::tpo_status::{self, TPO_GAVE_UP, TPO_NOT_FOUND};
use crate::status::{Outcome, guard, invalid};
use crate::value::tpo_value;
use crate::wait::{timed_out, timeout, wait};

pub(crate) const DAEMON: &str = "the bus daemon";

/// A connection to the bus, which reconnects by itself. Readers that are opened from it have their own.
pub struct tpo_bus(ProcessLocal<(Bus, BusBuilder)>);

#[repr(C)]
pub struct tpo_bus_options {
    pub size: usize,
    /// `HOST:PORT` of a daemon, to do without discovery.
    pub daemon: *const c_char,
    /// The source of its messages. By default, the program's name and a random suffix.
    pub origin: *const c_char,
    /// The size of its send buffer.
    pub buffer_bytes: usize,
    /// How long the daemon may be away before it and its readers fail. By default there is no limit.
    pub give_up_ms: u64,
}

impl tpo_bus {
    /// Opens something that has a connection of its own, with this bus's options.
    pub(crate) fn open<T>(
        &self,
        timeout_ms: i64,
        open: impl AsyncFnOnce(BusBuilder) -> Result<T, Error>,
    ) -> Outcome<ProcessLocal<T>> {
        let opened = wait(self.0.runtime, (DAEMON, timeout_ms), open(self.0.get()?.1.clone()))?;
        Ok(self.0.runtime.bind(opened))
    }

    pub(crate) fn open_reader(
        &self,
        timeout_ms: i64,
        open: impl AsyncFnOnce(BusBuilder) -> Result<Source, Error>,
    ) -> Outcome<tpo_reader> {
        let source = wait(self.0.runtime, (DAEMON, timeout_ms), open(self.0.get()?.1.clone()))?;
        Ok(tpo_reader::new(self.0.runtime, source))
    }

    #[inline]
    unsafe fn publish(
        &self,
        subject: &str,
        payload: *const tpo_value,
        header: Header<'_>,
        timeout_ms: i64,
    ) -> Outcome {
        let it = &self.0.get()?.0;
        with_payload(payload, |payload| match it.try_publish_with(subject, payload, header) {
            Err(error) if error.kind() == ErrorKind::Full => {
                wait(self.0.runtime, (ROOM, timeout_ms), it.publish_with(subject, payload, header))
            }
            published => Ok(published?),
        })
    }

    fn flush(&self, timeout_ms: i64) -> Outcome {
        wait(
            self.0.runtime,
            ("the bus daemon to take the messages", timeout_ms),
            self.0.get()?.0.flush(),
        )
    }
}

/// Connects to the bus of the first node that has one. End it with `tpo_bus_close`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_bus_open(
    client: *const tpo_client,
    options: *const tpo_bus_options,
    timeout_ms: i64,
    out: *mut *mut tpo_bus,
) -> tpo_status {
    input::open(out, || {
        let (client, options) = (&required(client, "client")?.0, input::options(options)?);
        let it =
            set(client.get()?.bus(), optional_text(options.daemon, "daemon")?, BusBuilder::daemon);
        let it = set(it, optional_text(options.origin, "origin")?, BusBuilder::origin);
        let it = set(it, nonzero(options.buffer_bytes), BusBuilder::buffer_bytes);
        let builder = set(it, millis(options.give_up_ms), BusBuilder::timeout);
        let bus = wait(client.runtime, (DAEMON, timeout_ms), builder.clone().connect())?;
        Ok(tpo_bus(client.runtime.bind((bus, builder))))
    })
}

/// Copies a message into the send buffer, waiting only if that is full. `header` may be NULL. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_bus_publish(
    bus: *const tpo_bus,
    subject: *const c_char,
    payload: *const tpo_value,
    header: *const tpo_header,
    timeout_ms: i64,
) -> tpo_status {
    guard(|| {
        let (subject, header) = (text(subject, "subject")?, payload::header(header)?);
        required(bus, "bus")?.publish(subject, payload, header, timeout_ms)
    })
}

/// Waits until the daemon has taken every message so far. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_bus_flush(bus: *const tpo_bus, timeout_ms: i64) -> tpo_status {
    guard(|| required(bus, "bus")?.flush(timeout_ms))
}

/// Flushes, and frees the bus whatever the status. It does nothing with NULL. One thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_bus_close(bus: *mut tpo_bus, timeout_ms: i64) -> tpo_status {
    input::close(bus, |it| it.flush(timeout_ms))
}

/// Subscribes on the bus. The filters are in effect on return. With a `queue`, the reader is a member
/// of that queue group, and each message goes to just one member. Otherwise pass NULL.
///
/// End it with `tpo_reader_close`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_bus_subscribe(
    bus: *const tpo_bus,
    filters: *const *const c_char,
    count: usize,
    queue: *const c_char,
    timeout_ms: i64,
    out: *mut *mut tpo_reader,
) -> tpo_status {
    input::open(out, || {
        let (filters, queue) = (texts(filters, count, "filters")?, optional_text(queue, "queue")?);
        required(bus, "bus")?.open_reader(timeout_ms, async |it| match queue {
            Some(queue) => it.subscribe_queue(queue, filters).await.map(Source::Bus),
            None => it.subscribe(filters).await.map(Source::Bus),
        })
    })
}

unsafe fn change_filters(
    reader: *mut tpo_reader,
    (filters, count): (*const *const c_char, usize),
    is_addition: bool,
    timeout_ms: i64,
) -> Outcome {
    let filters = Vec::from_iter(texts(filters, count, "filters")?.into_iter().map(String::from));
    let (state, runtime) = state(reader)?;
    let Source::Bus(it) = state.source_mut() else {
        return Err(invalid("this reader is not one of tpo_bus_subscribe"));
    };
    wait(runtime, (DAEMON, timeout_ms), async {
        if is_addition { it.add_filters(filters).await } else { it.remove_filters(filters).await }
    })
}

/// Adds filters to a reader from `tpo_bus_subscribe`. It ends the current event. One thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_bus_add_filters(
    reader: *mut tpo_reader,
    filters: *const *const c_char,
    count: usize,
    timeout_ms: i64,
) -> tpo_status {
    guard(|| change_filters(reader, (filters, count), true, timeout_ms))
}

/// Removes the filters that are written just like these. It ends the current event. One thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_bus_remove_filters(
    reader: *mut tpo_reader,
    filters: *const *const c_char,
    count: usize,
    timeout_ms: i64,
) -> tpo_status {
    guard(|| change_filters(reader, (filters, count), false, timeout_ms))
}

/// Sends a request, and gives a reader of its replies. That reader gives `TPO_END` once `timeout_ms`
/// has passed, or `TPO_NO_RESPONDERS` as soon as that is known. A request is never sent twice.
///
/// End the reader with `tpo_reader_close`, after the first reply if one is enough. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_bus_request(
    bus: *const tpo_bus,
    subject: *const c_char,
    payload: *const tpo_value,
    timeout_ms: i64,
    out: *mut *mut tpo_reader,
) -> tpo_status {
    input::open(out, || {
        let (handle, subject) = (&required(bus, "bus")?.0, text(subject, "subject")?);
        let timeout = timeout(timeout_ms);
        with_payload(payload, |payload| {
            let request = handle.get()?.0.request_many(subject, payload, timeout);
            let began = Instant::now();
            let replies = wait(handle.runtime, (ROOM, timeout_ms), request).map_err(|failure| {
                // The request's own timeout may be the first to pass.
                if began.elapsed() >= timeout && failure.status() == TPO_GAVE_UP {
                    return timed_out(ROOM, timeout_ms);
                }
                failure
            })?;
            Ok(tpo_reader::new(handle.runtime, Source::Replies(replies)))
        })
    })
}

fn reply_subject(state: &State) -> Outcome<String> {
    let subject = state.bus_message()?.reply_subject();
    subject.ok_or_else(|| TPO_NOT_FOUND.because("the current message is no request"))
}

/// Replies to the reader's current message, or gives `TPO_NOT_FOUND` if that is no request.
///
/// Any thread for `bus`, and one thread for `request`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_bus_reply(
    bus: *const tpo_bus,
    request: *mut tpo_reader,
    payload: *const tpo_value,
    timeout_ms: i64,
) -> tpo_status {
    guard(|| {
        let subject = reply_subject(state(request)?.0)?;
        required(bus, "bus")?.publish(&subject, payload, Header::new(), timeout_ms)
    })
}

/// Gives the subject that replies to the current message are published to, for replying later.
///
/// The reader owns the text, until it lends another. One thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_reply_subject(
    reader: *mut tpo_reader,
    subject: *mut *const c_char,
) -> tpo_status {
    guard(|| {
        let (state, out) = (state(reader)?.0, output(subject, "subject")?);
        out.write(state.lend(reply_subject(state)?));
        Ok(())
    })
}

/// Opens an inbox: a reader with a random subject of its own. End it with `tpo_reader_close`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_bus_inbox(
    bus: *const tpo_bus,
    timeout_ms: i64,
    out: *mut *mut tpo_reader,
) -> tpo_status {
    input::open(out, || {
        required(bus, "bus")?.open_reader(timeout_ms, async |it| it.inbox().await.map(Source::Bus))
    })
}

/// Gives an inbox's subject, which is new after each `TPO_LOSS_RECONNECTED`.
///
/// The reader owns the text, until it lends another. One thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_inbox_subject(
    reader: *mut tpo_reader,
    subject: *mut *const c_char,
) -> tpo_status {
    guard(|| {
        let (state, out) = (state(reader)?.0, output(subject, "subject")?);
        let inbox = if let Source::Bus(it) = state.source() { it.inbox_subject() } else { None };
        let inbox =
            inbox.ok_or_else(|| invalid("this reader is not one of tpo_bus_inbox"))?.to_owned();
        out.write(state.lend(inbox));
        Ok(())
    })
}

/// As `tpo_bus_publish`, for a request whose replies go to the inbox with that subject. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_bus_publish_with_reply(
    bus: *const tpo_bus,
    subject: *const c_char,
    payload: *const tpo_value,
    inbox: *const c_char,
    timeout_ms: i64,
) -> tpo_status {
    guard(|| {
        let (handle, subject) = (&required(bus, "bus")?.0, text(subject, "subject")?);
        let (it, inbox) = (&handle.get()?.0, text(inbox, "inbox")?);
        with_payload(payload, |payload| {
            wait(handle.runtime, (ROOM, timeout_ms), it.publish_with_reply(subject, payload, inbox))
        })
    })
}
