//! The load generator's driver for tpo's bus, which uses `tp-client` with its default settings.

use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::{Value, json};
use tp_bench::{Checker, Driver, Plan, TRADE_PREFIX};
use tp_client::bus::{Bus, Event, Loss, LossCause, Subscriber};
use tp_client::{Encoding, Payload};

use crate::args::Args;
use crate::requests::{RequestDriver, Requester};

pub const SUBJECTS: &str = "TRADE.>";

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub struct TpoBus<'a>(pub &'a Args);

impl TpoBus<'_> {
    /// Checks that every message either arrives in order or is counted in a reported loss.
    pub async fn straggle(&self, plan: &Plan) -> Result<Value> {
        let (mut checker, mut lost) = (Checker::new(plan, 1, 0..1)?, 0);
        let mut subscriber = self.receiver(None).await?;
        eprintln!("subscribed");
        while checker.left > 0 {
            match subscriber.next().await? {
                Event::Message(it) => checker.check(it.subject().as_bytes(), it.payload())?,
                Event::Loss(Loss {
                    cause: LossCause::SlowConsumer, count: Some(count), ..
                }) => {
                    checker.skip(count)?;
                    lost += count;
                }
                other => bail!("a subscriber got {other:?}"),
            }
        }
        Ok(json!({"lost": lost}))
    }
}

/// Makes the filters of `--filters`, a quarter of which are literals. Each published topic matches
/// one literal and one wildcard, as long as there are four filters for each topic.
fn filter(index: u32) -> String {
    let number = index / 4;
    match index % 4 {
        0 => format!("{TRADE_PREFIX}{number:05}"),
        1 => format!("TRADE.*.{number:05}"),
        2 => format!("*.LSE.{number:05}"),
        _ => format!("TRADE.{number:05}.>"),
    }
}

impl Driver for TpoBus<'_> {
    type Sender = Bus;
    type Receiver = Subscriber;

    async fn sender(&self) -> Result<Bus> {
        Ok(self.0.client(&self.0.address)?.bus().connect().await?)
    }

    async fn receiver(&self, topic: Option<&str>) -> Result<Subscriber> {
        let filters = match self.0.filters {
            Some(count) => (0..count).map(filter).collect(),
            None => vec![topic.unwrap_or(SUBJECTS).to_owned()],
        };
        let client = self.0.client(self.0.subscribers_address())?;
        Ok(client.bus().subscribe(filters).await?)
    }
}

impl RequestDriver for TpoBus<'_> {
    type Requester = Bus;

    async fn requester(&self) -> Result<Bus> {
        self.sender().await
    }

    async fn echo(&self, checker: &mut Checker<'_>, ready: impl FnOnce()) -> Result<()> {
        let (bus, mut requests) = (self.sender().await?, self.receiver(None).await?);
        ready();
        while checker.left > 0 {
            let request = match requests.next().await? {
                Event::Message(request) => request,
                other => bail!("the responder got {other:?}"),
            };
            checker.check(request.subject().as_bytes(), request.payload())?;
            bus.reply(&request, Payload::encoded(Encoding::RAW, request.payload())).await?;
        }
        Ok(bus.flush().await?)
    }
}

impl Requester for Bus {
    async fn call(&mut self, topic: &str, payload: &[u8]) -> Result<bool> {
        let request = Payload::encoded(Encoding::RAW, payload);
        Ok(self.request(topic, request, REQUEST_TIMEOUT).await?.payload() == payload)
    }
}
