//! The two ways in which a future wakes a caller: by unparking its thread, or through a descriptor.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};

use nix::sys::eventfd::{EfdFlags, EventFd};

struct Unparker(Thread);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

pub(super) fn unparker() -> Waker {
    Arc::new(Unparker(thread::current())).into()
}

/// A descriptor for an event loop, which is readable from a wake-up until it is cleared.
pub struct EventFdWaker(EventFd);

impl EventFdWaker {
    /// It is not readable at first.
    pub fn new() -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?)))
    }

    /// Call it before polling the future that may wake it.
    pub fn clear(&self) {
        let _ = self.0.read();
    }
}

impl AsRawFd for EventFdWaker {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

impl Wake for EventFdWaker {
    fn wake(self: Arc<Self>) {
        let _ = self.0.write(1);
    }
}
