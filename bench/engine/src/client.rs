//! Lets the load generator send and receive through tpo's own client, on a stream or on the bus.

use anyhow::{Result, bail};
use tp_client::bus::{self, Bus, LossCause};
use tp_client::{Encoding, Event, Header, Message, Payload, Publisher, Subscriber};

use crate::checker::Checker;
use crate::driver::{Receiver, Sender};

/// What a stream's publisher and a bus connection have in common.
pub trait Publish: Sync {
    type Error: std::error::Error + Send + Sync + 'static;

    /// Returns the client's own future, since another around it costs time for each message.
    fn publish_one(
        &self,
        topic: &str,
        body: Payload<'_>,
        header: Header<'_>,
    ) -> impl Future<Output = Result<(), Self::Error>>;

    async fn flush_all(&self) -> Result<()>;

    /// Waits until the server has message `id`, and returns the highest id that it is known to
    /// have. `sent` is a later id that has been published.
    async fn confirm(&self, _id: u64, sent: u64) -> Result<u64> {
        self.flush_all().await.map(|()| sent)
    }
}

impl Publish for Publisher {
    type Error = tp_client::PublishError;

    #[inline]
    fn publish_one(
        &self,
        topic: &str,
        body: Payload<'_>,
        header: Header<'_>,
    ) -> impl Future<Output = Result<(), Self::Error>> {
        self.publish_with(topic, body, header)
    }

    async fn flush_all(&self) -> Result<()> {
        Ok(self.flush().await.map(drop)?)
    }

    async fn confirm(&self, id: u64, _: u64) -> Result<u64> {
        self.flush_to(id).await?;
        Ok(id)
    }
}

impl Publish for Bus {
    type Error = tp_client::Error;

    #[inline]
    fn publish_one(
        &self,
        topic: &str,
        body: Payload<'_>,
        header: Header<'_>,
    ) -> impl Future<Output = Result<(), Self::Error>> {
        self.publish_with(topic, body, header)
    }

    async fn flush_all(&self) -> Result<()> {
        Ok(self.flush().await?)
    }
}

impl<P: Publish> Sender for P {
    #[inline]
    async fn send(&mut self, topic: &str, encoding: Encoding, payload: &[u8]) -> Result<()> {
        self.publish_one(topic, Payload::encoded(encoding, payload), Header::new())
            .await
            .map_err(Into::into)
    }

    async fn wait_for_acks(&mut self) -> Result<()> {
        self.flush_all().await
    }
}

impl Receiver for Subscriber {
    async fn receive(&mut self, checker: &mut Checker<'_>) -> Result<()> {
        match self.next().await? {
            Some(Event::Message(it)) => check_stream_message(checker, &it)?,
            Some(Event::Gap(gap)) => bail!("a subscriber missed messages: {gap}"),
            Some(Event::Reset(reset)) => bail!("the log changed during the run: {reset}"),
            Some(_) => {}
            None => bail!("a subscription ended early"),
        }
        while let Some(it) = self.next_in_batch() {
            check_stream_message(checker, it)?;
        }
        Ok(())
    }
}

#[inline(always)]
fn check_stream_message(checker: &mut Checker<'_>, it: &Message) -> Result<()> {
    let (topic, payload) = (it.topic(), it.payload());
    match checker.needs_headers() {
        true => checker.check_with_header((it.origin(), it.id(), it.time()), topic, payload),
        false => checker.check(topic.as_bytes(), payload),
    }
}

impl Receiver for bus::Subscriber {
    async fn receive(&mut self, checker: &mut Checker<'_>) -> Result<()> {
        match self.next().await? {
            bus::Event::Message(it) => check_bus_message(checker, &it)?,
            // `tpo bus bench` uses one daemon, so a loss on the network is of others' messages.
            bus::Event::Loss(it) if it.cause == LossCause::Network && checker.needs_headers() => {}
            bus::Event::Loss(loss) => bail!("a subscriber missed messages: {loss}"),
            _ => {}
        }
        while let Some(it) = self.next_in_batch() {
            check_bus_message(checker, it)?;
        }
        Ok(())
    }
}

#[inline(always)]
fn check_bus_message(checker: &mut Checker<'_>, it: &bus::Message) -> Result<()> {
    let (subject, payload) = (it.subject(), it.payload());
    match checker.needs_headers() {
        true => checker.check_with_header((it.origin(), it.id(), it.time()), subject, payload),
        false => checker.check(subject.as_bytes(), payload),
    }
}
