//! Measures a queue group on the bus, and checks that its members get each message exactly once
//! between them. As in other runs, the publisher has one thread and the subscribers share another.

use std::cell::RefCell;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::select_all;
use serde_json::{Value, json};
use tp_bench::{Driver, Plan, Scratch, Sender, block_on, both_ends};
use tp_client::bus::{Event, Subscriber};

use crate::args::Args;
use crate::drivers::bus::{SUBJECTS, TpoBus};

struct Tally {
    seen: Vec<bool>,
    left: u64,
    scratch: Scratch,
}

impl Tally {
    fn record(&mut self, plan: &Plan, payload: &[u8]) -> Result<()> {
        let number = plan.identify(payload, &mut self.scratch).context("a payload has changed")?;
        let seen = self.seen.get_mut(number as usize).context("a message was never sent")?;
        ensure!(!std::mem::replace(seen, true), "message {number} came twice");
        self.left -= 1;
        Ok(())
    }
}

pub fn run(args: &Args, plan: &Plan) -> Result<Value> {
    ensure!(args.subscribers > 0, "a queue group needs --subscribers");
    let (ended, began) = both_ends(
        plan,
        |ready| block_on(plan, receive(args, plan, ready)),
        || block_on(plan, send(args, plan)),
    )?;
    Ok(json!({"rate": plan.load.messages as f64 / (ended - began).as_secs_f64()}))
}

/// Returns when it began.
async fn send(args: &Args, plan: &Plan) -> Result<Instant> {
    let (mut bus, mut scratch) = (TpoBus(args).sender().await?, Scratch::default());
    let began = Instant::now();
    for number in 0..plan.load.messages {
        let (encoding, payload) = plan.payload(number, &mut scratch)?;
        bus.send(plan.topic(number), encoding, payload).await?;
    }
    bus.wait_for_acks().await.map(|()| began)
}

/// Returns when the last message arrived.
async fn receive(args: &Args, plan: &Plan, ready: impl FnOnce()) -> Result<Instant> {
    let (left, builder) = (plan.load.messages, args.client(&args.address)?.bus());
    let tally = Tally { seen: vec![false; left as usize], left, scratch: Scratch::default() };
    let (tally, mut members) = (RefCell::new(tally), Vec::new());
    for _ in 0..args.subscribers {
        let member = builder.clone().subscribe_queue("load", [SUBJECTS]).await?;
        members.push(Box::pin(work(member, plan, &tally)));
    }
    ready();
    select_all(members).await.0.map(|()| Instant::now())
}

/// Ends only in the member that gets the last message.
async fn work(mut member: Subscriber, plan: &Plan, tally: &RefCell<Tally>) -> Result<()> {
    while tally.borrow().left > 0 {
        let event = member.next().await?;
        let Event::Message(first) = event else { bail!("a member got {event:?}") };
        let tally = &mut tally.borrow_mut();
        tally.record(plan, first.payload())?;
        while let Some(message) = member.next_in_batch() {
            tally.record(plan, message.payload())?;
        }
    }
    Ok(())
}
