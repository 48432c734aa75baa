//! The load generator's driver for a JetStream stream with three replicas. It publishes through
//! `async-nats`, with one stream entry for each message.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;
use async_nats::jetstream::context::PublishAckFuture;
use async_nats::jetstream::{self, Context, stream};
use tp_bench::{Driver, Sender};
use tp_client::Encoding;

use super::bus::SUBJECTS;
use super::nats::{Connection, Nats};
use crate::args::Args;

pub struct Cluster<'a>(pub &'a Args);

pub struct Publisher {
    context: Context,
    window: usize,
    answers: VecDeque<PublishAckFuture>,
}

impl Cluster<'_> {
    async fn context(&self) -> Result<Context> {
        let mut context = jetstream::new(async_nats::connect(&self.0.address).await?);
        context.set_timeout(Duration::from_secs(60));
        Ok(context)
    }
}

impl Driver for Cluster<'_> {
    type Sender = Publisher;
    type Receiver = Connection;

    async fn prepare(&self) -> Result<()> {
        let (name, subjects) = ("s".into(), vec![SUBJECTS.into()]);
        let config = stream::Config { name, subjects, num_replicas: 3, ..Default::default() };
        Ok(self.context().await?.create_stream(config).await.map(drop)?)
    }

    async fn sender(&self) -> Result<Publisher> {
        let (context, window) = (self.context().await?, self.0.window as usize);
        Ok(Publisher { context, window, answers: VecDeque::new() })
    }

    async fn receiver(&self, topic: Option<&str>) -> Result<Connection> {
        Nats(self.0).receiver(topic).await
    }
}

impl Publisher {
    async fn wait_until(&mut self, in_flight: usize) -> Result<()> {
        while self.answers.len() > in_flight
            && let Some(answer) = self.answers.pop_front()
        {
            answer.await?;
        }
        Ok(())
    }
}

impl Sender for Publisher {
    async fn send(&mut self, topic: &str, _: Encoding, payload: &[u8]) -> Result<()> {
        self.wait_until(self.window - 1).await?;
        let answer = self.context.publish(topic.to_owned(), payload.to_vec().into()).await?;
        self.answers.push_back(answer);
        Ok(())
    }

    async fn send_buffered(&mut self) -> Result<()> {
        Ok(self.context.client().flush().await?)
    }

    async fn wait_for_acks(&mut self) -> Result<()> {
        self.wait_until(0).await
    }
}
