//! The load generator's driver for certified delivery on tpo's bus, with a ledger on each side and
//! otherwise default settings.

use std::future::pending;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use tokio::time::sleep;
use tp_bench::{Checker, Driver, Plan, Receiver, Scratch, Sender};
use tp_client::bus::Event;
use tp_client::bus::certified::{self, Listener};
use tp_client::{Client, Encoding, Payload};

use super::bus::SUBJECTS;
use crate::args::Args;

/// Their certified names, which are those of their ledgers too.
const SENDER: &str = "sender";
const LISTENER: &str = "listener";

const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// A listener that confirms nothing for this long has failed.
const STALL_TIME: Duration = Duration::from_secs(30);

pub struct Certified<'a>(pub &'a Args);

pub struct CertifiedSender(certified::Sender);

pub struct CertifiedListener(Listener);

impl Certified<'_> {
    /// Publishes for another process, and says when all is stored and when all is confirmed. Then
    /// it stays, so that its ledger and its memory can be measured while it runs.
    pub async fn hold(&self, plan: &Plan) -> Result<Value> {
        let (mut sender, mut scratch) = (self.sender().await?, Scratch::default());
        for number in 0..plan.load.messages {
            let (encoding, payload) = plan.payload(number, &mut scratch)?;
            sender.send(plan.topic(number), encoding, payload).await?;
        }
        sender.0.flush().await?;
        eprintln!("all stored");
        sender.wait_for_acks().await?;
        eprintln!("all confirmed");
        pending().await
    }

    fn ledger(&self, name: &str) -> Result<PathBuf> {
        Ok(self.0.ledgers.as_ref().context("certified delivery needs --ledgers")?.join(name))
    }
}

impl Driver for Certified<'_> {
    type Sender = CertifiedSender;
    type Receiver = CertifiedListener;

    async fn sender(&self) -> Result<CertifiedSender> {
        let sender = Client::new(&self.0.address)?.bus().certified_sender(SENDER);
        Ok(CertifiedSender(sender.ledger(self.ledger(SENDER)?).listener(LISTENER).connect().await?))
    }

    async fn receiver(&self, topic: Option<&str>) -> Result<CertifiedListener> {
        let listener = Client::new(&self.0.address)?.bus().certified_listener(LISTENER);
        let listener = listener.ledger(self.ledger(LISTENER)?);
        let listener = listener.subscribe([topic.unwrap_or(SUBJECTS)]).await?;
        eprintln!("subscribed");
        Ok(CertifiedListener(listener))
    }
}

impl Sender for CertifiedSender {
    #[inline]
    async fn send(&mut self, topic: &str, encoding: Encoding, payload: &[u8]) -> Result<()> {
        Ok(self.0.publish(topic, Payload::encoded(encoding, payload)).await.map(drop)?)
    }

    /// This polls, since `settled` would add the time that it leaves for unknown listeners to
    /// register.
    async fn wait_for_acks(&mut self) -> Result<()> {
        self.0.flush().await?;
        let (mut owed, mut moved) = (u64::MAX, Instant::now());
        loop {
            let debt = self.0.debts().pop().context("the listener is not registered")?;
            if debt.messages == 0 {
                return Ok(());
            } else if debt.messages < owed {
                (owed, moved) = (debt.messages, Instant::now());
            }
            ensure!(moved.elapsed() < STALL_TIME, "the listener stopped confirming: {debt:?}");
            sleep(POLL_INTERVAL).await;
        }
    }
}

impl Receiver for CertifiedListener {
    async fn receive(&mut self, checker: &mut Checker<'_>) -> Result<()> {
        match self.0.next().await? {
            Event::Message(it) => checker.check(it.subject().as_bytes(), it.payload()),
            // Only ordinary messages can be lost, and the checker would notice any other that is
            // missing.
            Event::Loss(_) => Ok(()),
            other => bail!("the listener got {other:?}"),
        }
    }

    async fn finish(&mut self) -> Result<()> {
        Ok(self.0.close().await?)
    }
}
