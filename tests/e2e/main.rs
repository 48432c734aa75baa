//! End-to-end tests, which run the real `tpo` binary. They are one test binary so that they link
//! once. Those that need an outside program are `#[ignore]`d, and `.ci/run` runs them.

mod bench;
mod config;
mod discovery;
mod harness;
mod node;
mod publish;
mod subscribe;
mod wire;
mod worker;
