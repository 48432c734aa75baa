//! Wraps a peer's driver so that it sends many messages in each entry, as tpo's client does.

use anyhow::Result;
use tp_bench::{Driver, Sender, TRADE_PREFIX, pack};
use tp_client::Encoding;

/// The size of tpo's own batches.
const PACK_BYTES: usize = 256 << 10;

pub struct Packed<D>(pub D);

pub struct Packer<S> {
    sender: S,
    pack: Vec<u8>,
}

impl<D: Driver> Driver for Packed<D> {
    type Sender = Packer<D::Sender>;
    type Receiver = D::Receiver;

    async fn prepare(&self) -> Result<()> {
        self.0.prepare().await
    }

    async fn sender(&self) -> Result<Self::Sender> {
        Ok(Packer { sender: self.0.sender().await?, pack: Vec::new() })
    }

    async fn receiver(&self, topic: Option<&str>) -> Result<D::Receiver> {
        self.0.receiver(topic).await
    }
}

impl<S: Sender> Packer<S> {
    async fn send_pack(&mut self) -> Result<()> {
        if !self.pack.is_empty() {
            self.sender.send(&format!("{TRADE_PREFIX}ALL"), Encoding::RAW, &self.pack).await?;
            self.pack.clear();
        }
        Ok(())
    }
}

impl<S: Sender> Sender for Packer<S> {
    async fn send(&mut self, topic: &str, _: Encoding, payload: &[u8]) -> Result<()> {
        pack(&mut self.pack, topic, payload);
        if self.pack.len() >= PACK_BYTES { self.send_pack().await } else { Ok(()) }
    }

    async fn send_buffered(&mut self) -> Result<()> {
        self.send_pack().await?;
        self.sender.send_buffered().await
    }

    async fn wait_for_acks(&mut self) -> Result<()> {
        self.send_pack().await?;
        self.sender.wait_for_acks().await
    }
}
