//! The traits that a server's client implements so that the load generator can drive it.

use anyhow::Result;
use tp_client::Encoding;

use crate::checker::Checker;

/// Opens connections to one server.
pub trait Driver: Sync {
    type Sender: Sender;
    type Receiver: Receiver;

    /// Creates whatever must exist before the first message, such as a stream.
    async fn prepare(&self) -> Result<()> {
        Ok(())
    }

    async fn sender(&self) -> Result<Self::Sender>;

    /// Subscribes from the first message on, to one topic or to all.
    async fn receiver(&self, topic: Option<&str>) -> Result<Self::Receiver>;
}

pub trait Sender {
    /// Takes a message, which it may buffer to send with later ones.
    async fn send(&mut self, topic: &str, encoding: Encoding, payload: &[u8]) -> Result<()>;

    /// Sends what it has buffered, without waiting for an answer. By default this lets the client's
    /// own task run.
    async fn send_buffered(&mut self) -> Result<()> {
        tokio::task::yield_now().await;
        Ok(())
    }

    /// Waits until every message is acknowledged.
    async fn wait_for_acks(&mut self) -> Result<()>;
}

pub trait Receiver {
    /// Waits for messages, and passes all that have arrived to `checker`.
    async fn receive(&mut self, checker: &mut Checker<'_>) -> Result<()>;

    /// Waits until its confirmations are synced, if it makes any. Nothing is received after this.
    async fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
