//! The load generator's driver for a tpo stream, which uses `tp-client` with its default settings.

use anyhow::Result;
use tp_bench::Driver;
use tp_client::{Client, Publisher, Start, Subscriber};

use crate::args::{Args, Work};

pub struct TpoStream<'a>(pub &'a Args);

impl Driver for TpoStream<'_> {
    type Sender = Publisher;
    type Receiver = Subscriber;

    async fn sender(&self) -> Result<Publisher> {
        Ok(Client::new(&self.0.address)?.publisher(&self.0.stream).connect().await?)
    }

    async fn receiver(&self, topic: Option<&str>) -> Result<Subscriber> {
        let start = if self.0.work == Work::Replay { Start::Earliest } else { Start::Latest };
        let subscriber = Client::new(&self.0.address)?.subscriber(&self.0.stream).start(start);
        let subscriber = subscriber.direct(!self.0.served);
        Ok(subscriber.filter(topic.unwrap_or(">")).connect().await?)
    }
}
