//! `libtpo`, the C library. `include/tpo.h` is generated from these files, comments and all.
//!
//! Each function runs within [`status::guard`], reads its arguments through `input`, and waits
//! through `wait`. Every source of events, from a stream's subscriber to a group's monitor, is one
//! kind of handle: a [`reader::tpo_reader`].
//!
//! # Safety
//!
//! Every function has one contract, which the header states. A pointer is null, or is valid for what
//! its type and its count say. A handle is one that this library has returned and not yet freed,
//! and is used from the threads that its function allows.

#![expect(unsafe_code, non_camel_case_types, clippy::missing_safety_doc)]
// With that one contract, a block around each use of a pointer would have nothing more to say.
#![expect(unsafe_op_in_unsafe_fn)]

// The header follows the order of these groups. `reader` must be the first to use a field or a value,
// or cbindgen would define `tpo_field` before the value that it holds.
pub mod client;
pub mod status;

pub mod event;
pub mod reader;
pub mod subscriber;

pub mod payload;
pub mod publisher;
pub mod table;
pub mod value;

pub mod arrow;
pub mod bus;
pub mod certified;
pub mod group;

mod input;
mod source;
mod view;
mod wait;
