//! End-to-end tests, which run the real `tpo` binary. They are one test binary so that they link
//! once. Those that need an outside program are `#[ignore]`d, and `.ci/run` runs them.

mod bench;
mod config;
mod control;
mod dedup;
mod discovery;
mod faults;
mod harness;
mod model;
mod node;
mod proxy;
mod publish;
mod retention;
mod subscribe;
mod twins;
mod wire;
mod worker;
