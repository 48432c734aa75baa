//! Makes `cargo test` compile the Rust blocks of the manual. This library is otherwise empty.
//!
//! Each page that has a Rust block is the documentation of one module here, so rustdoc treats its
//! blocks as doctests. A test in `tests/e2e/manual.rs` fails if such a page is missing.

#![cfg(doctest)]

#[doc = include_str!("../docs/guides/bus.md")]
mod bus {}

#[doc = include_str!("../docs/guides/capture.md")]
mod capture {}

#[doc = include_str!("../docs/guides/certified.md")]
mod certified {}

#[doc = include_str!("../docs/guides/client.md")]
mod client {}

#[doc = include_str!("../docs/guides/groups.md")]
mod groups {}

#[doc = include_str!("../docs/guides/queues.md")]
mod queues {}

#[doc = include_str!("../docs/guides/tables.md")]
mod tables {}
