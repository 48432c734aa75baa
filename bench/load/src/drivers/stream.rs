//! The load generator's driver for a tpo stream, which uses `tp-client` with its default settings.

use anyhow::{Result, bail};
use serde_json::Value;
use tokio::task::JoinSet;
use tp_bench::Driver;
use tp_client::{Event, Publisher, Start, Subscriber};

use crate::args::{Args, Work};

pub struct TpoStream<'a>(pub &'a Args);

impl Driver for TpoStream<'_> {
    type Sender = Publisher;
    type Receiver = Subscriber;

    async fn sender(&self) -> Result<Publisher> {
        Ok(self.0.client(&self.0.address)?.publisher(&self.0.stream).connect().await?)
    }

    async fn receiver(&self, topic: Option<&str>) -> Result<Subscriber> {
        let start = if self.0.work == Work::Replay { Start::Earliest } else { Start::Latest };
        let subscriber = self.0.client(&self.0.address)?.subscriber(&self.0.stream).start(start);
        let subscriber = subscriber.direct(!self.0.served);
        let filter =
            topic.unwrap_or(">").replace("NYSE", if self.0.wildcards { "*" } else { "NYSE" });
        Ok(subscriber.filter(&filter).connect().await?)
    }
}

impl TpoStream<'_> {
    /// Keeps subscribers live on topics to which nobody publishes.
    pub async fn hold_idle(&self) -> Result<Value> {
        let mut subscribers = JoinSet::new();
        for index in 0..self.0.subscribers {
            let mut subscriber = self.receiver(Some(&format!("IDLE.{index}"))).await?;
            subscribers.spawn(async move {
                while let Ok(Some(Event::CaughtUp)) = subscriber.next().await {}
            });
        }
        eprintln!("subscribed");
        subscribers.join_next().await;
        bail!("an idle subscriber got a message, or failed")
    }
}
