//! The core of the Python and C libraries, whose callers have threads but no async runtime. This is
//! no part of the stable interface.
//!
//! A background [`Runtime`] runs the connections' tasks. The caller's own thread polls each call's
//! future, and parks or watches an [`EventFdWaker`] in between. So cancelling a call is just dropping
//! it, and no result is lost between threads.

mod runtime;
mod wakers;
mod warnings;

pub use runtime::{Forked, ProcessLocal, Runtime, after_fork};
pub use wakers::EventFdWaker;
pub use warnings::send_warnings_to;

pub use crate::client::leave_allocator_alone;

/// Applies a builder's method, if there is a value for it.
pub fn set<B, T>(builder: B, value: Option<T>, method: impl FnOnce(B, T) -> B) -> B {
    match value {
        Some(value) => method(builder, value),
        None => builder,
    }
}
