//! The reader: one handle for every source of events, with a descriptor for event loops.

use std::cell::UnsafeCell;
use std::ffi::{CString, c_char, c_int};
use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::{Poll, Wake};

use tp_client::blocking::{EventFdWaker, ProcessLocal, Runtime};
use tp_client::{Message, bus};

use crate::event::{Backing, tpo_event};
use crate::input::{self, output, required, text};
use crate::source::{Received, Source};
use crate::status::tpo_status::{self, TPO_NOT_FOUND};
use crate::status::{Outcome, guard, invalid};
use crate::value::{
    TPO_ANY, TPO_INT, TPO_NULL, TPO_UINT, tpo_field, tpo_type, tpo_value, type_name,
};
use crate::view::FieldsView;
use crate::wait::{block_on, on_live_thread, timed_out, wait, without_signals};

/// A source of events: a subscription to a stream or the bus, the replies to a request, a certified
/// listener, a sender's notices, or a group's member or monitor. It reconnects by itself.
pub struct tpo_reader {
    pub(crate) runtime: Runtime,
    /// Says whether a group's member is active, to any thread.
    pub(crate) activity: Option<ProcessLocal<Box<dyn Fn() -> bool + Send + Sync>>>,
    state: UnsafeCell<ProcessLocal<State>>,
}

/// The message of the current event. It lies within the source, or within `received`.
#[derive(Clone, Copy)]
enum Current {
    Nothing,
    Stream(NonNull<Message>),
    Bus(NonNull<bus::Message>),
}

pub(crate) struct State {
    /// A read that has timed out. It is kept so that it can wake the descriptor. It borrows the
    /// source, so it is dropped before any other use of that.
    pending: Option<Pin<Box<dyn Future<Output = Outcome<Received>>>>>,
    /// It is owned, and freed on drop.
    source: NonNull<Source>,
    event_fd: Option<Arc<EventFdWaker>>,
    event: tpo_event,
    current: Current,
    pub received: Option<Received>,
    backing: Backing,
    view: FieldsView,
    /// The last text that was lent, such as a bookmark.
    lent: CString,
}

impl tpo_reader {
    pub(crate) fn new(runtime: Runtime, source: Source) -> Self {
        let state = State {
            pending: None,
            source: Box::leak(Box::new(source)).into(),
            event_fd: None,
            event: tpo_event::EMPTY,
            current: Current::Nothing,
            received: None,
            backing: Backing::default(),
            view: FieldsView::default(),
            lent: CString::default(),
        };
        Self { runtime, activity: None, state: runtime.bind(state).into() }
    }
}

/// The state of a reader that no other thread is using.
#[inline]
pub(crate) unsafe fn state<'a>(reader: *const tpo_reader) -> Outcome<(&'a mut State, Runtime)> {
    let reader = required(reader, "reader")?;
    Ok(((*reader.state.get()).get_mut()?, reader.runtime))
}

impl Drop for State {
    fn drop(&mut self) {
        self.pending = None;
        // SAFETY: it came from a box, and nothing borrows it any more.
        drop(unsafe { Box::from_raw(self.source.as_ptr()) });
    }
}

impl State {
    /// For a call that leaves the current event as it is.
    pub fn source(&mut self) -> &Source {
        // The read that would have woken the descriptor is gone, so the caller must start another.
        if self.pending.take().is_some() {
            self.event_fd.iter().for_each(Wake::wake_by_ref);
        }
        // SAFETY: nothing else borrows it mutably.
        unsafe { self.source.as_ref() }
    }

    /// For a call that ends the current event.
    pub fn source_mut(&mut self) -> &mut Source {
        self.source();
        self.current = Current::Nothing;
        // SAFETY: nothing else borrows it.
        unsafe { self.source.as_mut() }
    }

    pub fn bus_message(&self) -> Outcome<&bus::Message> {
        match self.current {
            // SAFETY: `current` is cleared before anything that it may point into is changed.
            Current::Bus(message) => Ok(unsafe { message.as_ref() }),
            _ => Err(invalid("the reader's current event is no message of the bus")),
        }
    }

    pub fn lend(&mut self, text: String) -> *const c_char {
        self.lent = CString::new(text).unwrap_or_default();
        self.lent.as_ptr()
    }

    /// Moves on to the next message of the batch that the current one came from, if there is one.
    #[inline(always)]
    fn next_in_batch(&mut self) -> Option<()> {
        // With a current message, no read is pending.
        if let Current::Nothing = std::mem::replace(&mut self.current, Current::Nothing) {
            return None;
        }
        // SAFETY: so nothing else borrows it.
        match unsafe { self.source.as_mut() } {
            Source::Stream(it) => {
                let message = it.next_in_batch()?;
                self.event.set_stream_message(message);
                self.current = Current::Stream(message.into());
            }
            Source::Bus(it) => {
                let message = it.next_in_batch()?;
                self.event.set_bus_message(message);
                self.current = Current::Bus(message.into());
            }
            _ => return None,
        }
        Some(())
    }

    #[inline(never)]
    fn next(&mut self, runtime: Runtime, timeout_ms: i64) -> Outcome {
        self.received = None;
        let (_entered, source) = (runtime.enter(), self.source);
        // SAFETY: the source outlives the read, and is not used otherwise while that exists.
        let start = || Box::pin(unsafe { &mut *source.as_ptr() }.next()) as _;
        let was_pending = self.pending.is_some();
        let mut read = self.pending.take().unwrap_or_else(start);
        let outcome = block_on(runtime, read.as_mut(), timeout_ms).or_else(|| {
            let event_fd = self.event_fd.clone()?;
            event_fd.clear();
            let waker = event_fd.into();
            match without_signals(|| runtime.poll(read.as_mut(), &waker)) {
                Poll::Ready(outcome) => Some(outcome).inspect(|_| waker.wake_by_ref()),
                Poll::Pending => None,
            }
        });
        let Some(outcome) = outcome else {
            self.pending = Some(read);
            return Err(timed_out("an event", timeout_ms));
        };
        drop(read);
        // It may have woken this thread in place of the descriptor, which must say that there is more.
        if was_pending {
            self.event_fd.iter().for_each(Wake::wake_by_ref);
        }
        let received = self.received.insert(outcome?);
        self.event = tpo_event::of(received, &mut self.backing);
        self.current = match &*received {
            Received::Stream(tp_client::Event::Message(it)) => Current::Stream(it.into()),
            Received::Bus(bus::Event::Message(it)) => Current::Bus(it.into()),
            _ => Current::Nothing,
        };
        Ok(())
    }

    unsafe fn fields(&mut self) -> Outcome<&[tpo_field]> {
        match self.current {
            Current::Stream(it) => self.view.fields(it.as_ref().row(), || it.as_ref().fields()),
            Current::Bus(it) => self.view.fields(None, || it.as_ref().fields()),
            Current::Nothing => Err(invalid("the reader's current event is no message")),
        }
    }
}

/// Waits for the next event. It gives `TPO_TIMEOUT` if none comes in time, and `TPO_END` after the
/// last. Any other failure is final. `*event` is NULL unless it gives `TPO_OK`.
///
/// The reader owns the event, and all that it points to. They last until the next `tpo_next`, change
/// of filters, or close of this reader, so copy what you keep. One thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_next(
    reader: *mut tpo_reader,
    timeout_ms: i64,
    event: *mut *const tpo_event,
) -> tpo_status {
    guard(|| {
        let event = output(event, "event")?.write(std::ptr::null());
        let (state, runtime) = state(reader)?;
        state.view.forget();
        if state.next_in_batch().is_none() {
            on_live_thread(|| state.next(runtime, timeout_ms))?;
        }
        *event = &raw const state.event;
        Ok(())
    })
}

/// Gives a descriptor for `epoll`, `poll` or `select`. When it is readable, call `tpo_next` with a
/// timeout of 0. It stays readable until that gives `TPO_TIMEOUT`, so it may have no event.
///
/// The reader owns it, so never read or close it. One thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_reader_fd(reader: *mut tpo_reader, fd: *mut c_int) -> tpo_status {
    guard(|| {
        let (state, fd) = (state(reader)?.0, output(fd, "fd")?);
        let event_fd = state.event_fd.clone().map_or_else(EventFdWaker::new, Ok)?;
        event_fd.wake_by_ref();
        fd.write(state.event_fd.insert(event_fd).as_raw_fd());
        Ok(())
    })
}

/// Gives all the fields of the current message. A row has one for each column, in order.
///
/// They last as long as the event does. One thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_get_fields(
    reader: *mut tpo_reader,
    fields: *mut *const tpo_field,
    count: *mut usize,
) -> tpo_status {
    guard(|| {
        let (fields, count) = (output(fields, "fields")?, output(count, "count")?);
        let all = state(reader)?.0.fields()?;
        fields.write(all.as_ptr());
        count.write(all.len());
        Ok(())
    })
}

/// Gives one field or column of the current message, which must have this `type`, or else the status
/// is `TPO_INVALID`. One that is absent gives `TPO_NOT_FOUND`, as does null, except for `TPO_ANY`.
///
/// What the value points to lasts as long as the event does. One thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_get(
    reader: *mut tpo_reader,
    name: *const c_char,
    r#type: tpo_type,
    value: *mut tpo_value,
) -> tpo_status {
    guard(|| {
        let (name, out) = (text(name, "name")?, output(value, "value")?);
        let is_named =
            |it: &&tpo_field| it.name.bytes("name").is_ok_and(|it| it == name.as_bytes());
        let missing = |what| TPO_NOT_FOUND.because(format_args!("the field {name:?} is {what}"));
        let value = state(reader)?
            .0
            .fields()?
            .iter()
            .find(is_named)
            .ok_or_else(|| missing("absent"))?
            .value;
        out.write(match value.r#type {
            found if found == r#type || r#type == TPO_ANY => value,
            TPO_INT if r#type == TPO_UINT && value.r#as.i64 >= 0 => tpo_value { r#type, ..value },
            TPO_NULL => return Err(missing("null")),
            found => {
                let (found, wanted) = (type_name(found)?, type_name(r#type)?);
                return Err(invalid(format_args!(
                    "the field {name:?} is {found}, and not {wanted}"
                )));
            }
        });
        Ok(())
    })
}

/// Says that the current event is done with, and frees the reader, whatever the status.
///
/// So a certified listener confirms that message, and a group's member leaves. A stream's subscriber
/// does not commit. If a queue's member has been sent more than it has taken, the queue is told of a
/// loss. It does nothing with NULL. One thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_reader_close(reader: *mut tpo_reader, timeout_ms: i64) -> tpo_status {
    input::close(reader, |reader| {
        let (state, runtime) = state(reader)?;
        wait(runtime, ("the reader to close", timeout_ms), state.source_mut().close())
    })
}

/// Frees the reader without finishing its current event, for a program that has failed on that. It
/// does nothing with NULL. One thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_reader_free(reader: *mut tpo_reader) {
    input::close(reader, |_| Ok(()));
}
