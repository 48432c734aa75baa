//! Certified delivery on the bus: its senders and its listeners.

use std::collections::BTreeMap;
use std::ffi::c_char;
use std::sync::Arc;

use futures_util::future::try_join_all;
use tp_client::ErrorKind;
use tp_client::blocking::{ProcessLocal, set};
use tp_client::bus::certified::{Sender, SenderBuilder};

use crate::bus::tpo_bus;
use crate::input::{self, check_flags, millis, nonzero, optional_text, required, text, texts};
use crate::payload::with_payload;
use crate::reader::{state, tpo_reader};
use crate::source::Source;
use crate::status::{guard, invalid, tpo_status};
use crate::value::tpo_value;
use crate::wait::wait;

/// The listener confirms only by `tpo_confirm`. By default, `tpo_next` confirms the message before.
pub const TPO_EXPLICIT_CONFIRM: u64 = 0x10000;

const LEDGER: &str = "the ledger";

/// Keeps each message until every registered listener has confirmed it.
pub struct tpo_sender(ProcessLocal<Arc<Sender>>);

#[repr(C)]
pub struct tpo_sender_options {
    pub size: usize,
    /// The directory of its ledger. With none, the ledger is in memory, and ends with the program.
    pub ledger: *const c_char,
    /// The listeners to register in advance.
    pub listeners: *const *const c_char,
    pub listener_count: usize,
    /// The size of the ledger at which publishing waits.
    pub limit_bytes: u64,
    /// How long a message is kept for a listener that has not confirmed it. By default, for ever.
    pub time_limit_ms: u64,
}

#[repr(C)]
pub struct tpo_listener_options {
    pub size: usize,
    /// The directory of its ledger. With none, the ledger is in memory, and ends with the program.
    pub ledger: *const c_char,
    /// `TPO_EXPLICIT_CONFIRM`.
    pub flags: u64,
}

/// Opens a certified sender of this name. End it with `tpo_sender_close`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_sender_open(
    bus: *const tpo_bus,
    name: *const c_char,
    options: *const tpo_sender_options,
    timeout_ms: i64,
    out: *mut *mut tpo_sender,
) -> tpo_status {
    input::open(out, || {
        let (name, options) = (text(name, "name")?, input::options(options)?);
        let listeners = texts(options.listeners, options.listener_count, "listeners")?;
        let ledger = optional_text(options.ledger, "ledger")?;
        let sender = required(bus, "bus")?.open(timeout_ms, async |it| {
            let it = listeners.into_iter().fold(it.certified_sender(name), SenderBuilder::listener);
            let it = set(it, ledger, |it, directory| it.ledger(directory));
            let it = set(it, nonzero(options.limit_bytes), SenderBuilder::limit_bytes);
            let it = set(it, millis(options.time_limit_ms), SenderBuilder::time_limit);
            it.connect().await.map(Arc::new)
        });
        sender.map(tpo_sender)
    })
}

/// Copies a message into the sender's buffer, waiting only if that or its ledger is full. Unless
/// `number` is NULL, it gets the message's number in the ledger. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_sender_publish(
    sender: *const tpo_sender,
    subject: *const c_char,
    payload: *const tpo_value,
    timeout_ms: i64,
    number: *mut u64,
) -> tpo_status {
    guard(|| {
        let handle = &required(sender, "sender")?.0;
        let (it, subject) = (handle.get()?, text(subject, "subject")?);
        let given = with_payload(payload, |payload| match it.try_publish(subject, payload) {
            Err(error) if error.kind() == ErrorKind::Full => wait(
                handle.runtime,
                ("room in the ledger", timeout_ms),
                it.publish(subject, payload),
            ),
            published => Ok(published?),
        })?;
        if !number.is_null() {
            number.write(given);
        }
        Ok(())
    })
}

/// Waits until every message so far is synced in the ledger. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_sender_flush(
    sender: *const tpo_sender,
    timeout_ms: i64,
) -> tpo_status {
    guard(|| {
        let handle = &required(sender, "sender")?.0;
        wait(handle.runtime, (LEDGER, timeout_ms), handle.get()?.flush())
    })
}

/// Waits until each registered listener has confirmed every message so far, or it has expired. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_sender_settle(
    sender: *const tpo_sender,
    timeout_ms: i64,
) -> tpo_status {
    guard(|| {
        let handle = &required(sender, "sender")?.0;
        wait(handle.runtime, ("confirmations", timeout_ms), handle.get()?.settled())
    })
}

/// Registers a listener for every message from now on, whether or not it is running. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_sender_add_listener(
    sender: *const tpo_sender,
    name: *const c_char,
    timeout_ms: i64,
) -> tpo_status {
    guard(|| {
        let handle = &required(sender, "sender")?.0;
        wait(handle.runtime, (LEDGER, timeout_ms), handle.get()?.add_listener(text(name, "name")?))
    })
}

/// Stops keeping messages for a listener. One that is running registers again. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_sender_remove_listener(
    sender: *const tpo_sender,
    name: *const c_char,
    timeout_ms: i64,
) -> tpo_status {
    guard(|| {
        let (handle, name) = (&required(sender, "sender")?.0, text(name, "name")?);
        wait(handle.runtime, (LEDGER, timeout_ms), handle.get()?.remove_listener(name)).map(drop)
    })
}

/// Gives a reader of the sender's notices, such as of registrations and expiries.
///
/// End it with `tpo_reader_close`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_sender_notices(
    sender: *const tpo_sender,
    out: *mut *mut tpo_reader,
) -> tpo_status {
    input::open(out, || {
        let handle = &required(sender, "sender")?.0;
        Ok(tpo_reader::new(handle.runtime, Source::Notices(handle.get()?.clone())))
    })
}

/// Syncs and sends what has been published, and frees the sender whatever the status. It does not
/// wait for listeners. It does nothing with NULL. One thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_sender_close(sender: *mut tpo_sender, timeout_ms: i64) -> tpo_status {
    input::close(sender, |tpo_sender(it)| wait(it.runtime, (LEDGER, timeout_ms), it.get()?.close()))
}

/// Subscribes as the certified listener of this name. End it with `tpo_reader_close`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_listener_open(
    bus: *const tpo_bus,
    name: *const c_char,
    filters: *const *const c_char,
    count: usize,
    options: *const tpo_listener_options,
    timeout_ms: i64,
    out: *mut *mut tpo_reader,
) -> tpo_status {
    input::open(out, || {
        let (name, options) = (text(name, "name")?, input::options(options)?);
        check_flags(options.flags, TPO_EXPLICIT_CONFIRM)?;
        let (filters, ledger) =
            (texts(filters, count, "filters")?, optional_text(options.ledger, "ledger")?);
        required(bus, "bus")?.open_reader(timeout_ms, async |it| {
            let it = it.certified_listener(name).explicit(options.flags != 0);
            let it = set(it, ledger, |it, directory| it.ledger(directory));
            it.subscribe(filters).await.map(|it| Source::Listener(it, BTreeMap::new()))
        })
    })
}

/// Confirms every message that a listener has given so far, and waits until that is synced. One thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_confirm(reader: *mut tpo_reader, timeout_ms: i64) -> tpo_status {
    guard(|| {
        let (state, runtime) = state(reader)?;
        let Source::Listener(it, latest) = state.source() else {
            return Err(invalid("this reader is not one of tpo_listener_open"));
        };
        // All are marked at the first poll, so a short timeout leaves out no sender.
        let confirming = try_join_all(latest.values().map(|message| it.confirm(message)));
        wait(runtime, (LEDGER, timeout_ms), confirming).map(drop)
    })
}
