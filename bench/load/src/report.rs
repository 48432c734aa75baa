//! Turns the outcome of a run into the JSON that `tp-load` prints.

use serde_json::{Value, json};
use tp_bench::{Outcome, Plan, micros};

pub fn to_json(plan: &Plan, outcome: &Outcome) -> Value {
    json!({
        "rate": plan.load.messages as f64 / outcome.seconds,
        "payloadBytes": outcome.payload_bytes,
        "topicBytes": plan.topic(0).len() as u64 * plan.load.messages,
        "p50": micros(&outcome.latencies, 0.5),
        "p99": micros(&outcome.latencies, 0.99),
    })
}
