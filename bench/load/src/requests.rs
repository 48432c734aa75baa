//! Measures round trips. One thread makes one request after another, and another thread answers
//! each with the request's own payload.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tp_bench::{Checker, Latencies, Plan, Scratch, block_on, both_ends, micros};

/// A driver for a server that carries requests and their replies.
pub trait RequestDriver: Sync {
    type Requester: Requester;

    async fn requester(&self) -> Result<Self::Requester>;

    /// Subscribes, calls `ready`, and answers each request that `checker` expects.
    async fn echo(&self, checker: &mut Checker<'_>, ready: impl FnOnce()) -> Result<()>;
}

pub trait Requester {
    /// Makes a request, and returns whether the reply has the same payload.
    async fn call(&mut self, topic: &str, payload: &[u8]) -> Result<bool>;
}

pub fn run(driver: &impl RequestDriver, plan: &Plan) -> Result<Value> {
    let mut checker = Checker::new(plan, 1, 0..1)?;
    let ((), round_trips) = both_ends(
        plan,
        |ready| block_on(plan, driver.echo(&mut checker, ready)),
        || block_on(plan, call_all(driver, plan)),
    )?;
    Ok(json!({"p50": micros(&round_trips, 0.5), "p99": micros(&round_trips, 0.99)}))
}

async fn call_all(driver: &impl RequestDriver, plan: &Plan) -> Result<Latencies> {
    let (mut requester, mut scratch) = (driver.requester().await?, Scratch::default());
    let mut round_trips = Latencies::new(3)?;
    for number in 0..plan.load.messages {
        let (_, payload) = plan.payload(number, &mut scratch)?;
        let began = Instant::now();
        let is_same = requester.call(plan.topic(number), payload).await?;
        round_trips.record(began.elapsed().as_nanos() as u64)?;
        ensure!(is_same, "request {number} got another's reply");
    }
    Ok(round_trips)
}
