//! The simplest possible server, and its driver, which show what the machine allows. One thread
//! passes bytes from a publisher's socket to a subscriber's. It can also append and sync them on
//! the way, or delay them as the proxy does.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use tp_bench::{Checker, Driver, Receiver, Sender};
use tp_client::Encoding;

use super::socket::{BufferedSocket, number};
use crate::args::Args;
use crate::delay_proxy;

pub struct Relay {
    address: String,
}

impl Relay {
    pub fn start(args: &Args) -> Result<Self> {
        ensure!((args.publishers, args.subscribers) == (1, 1), "the relay joins just two sockets");
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?.to_string();
        let file = args.sync.as_ref().map(File::create_new).transpose()?;
        let delay = args.delay_millis.map(Duration::from_millis);
        thread::spawn(move || relay(&listener, file, delay).inspect_err(|it| eprintln!("{it}")));
        Ok(Self { address })
    }
}

fn relay(port: &TcpListener, mut file: Option<File>, delay: Option<Duration>) -> io::Result<()> {
    let (mut subscriber, mut publisher) = (port.accept()?.0, port.accept()?.0);
    subscriber.set_nodelay(true)?;
    if let Some(delay) = delay {
        return delay_proxy::forward(&publisher, &subscriber, delay);
    }
    let mut buffer = vec![0; 1 << 20];
    while let read @ 1.. = publisher.read(&mut buffer)? {
        if let Some(file) = &mut file {
            file.write_all(&buffer[..read])?;
            file.sync_data()?;
        }
        subscriber.write_all(&buffer[..read])?;
    }
    Ok(())
}

impl Driver for Relay {
    type Sender = BufferedSocket;
    type Receiver = BufferedSocket;

    async fn sender(&self) -> Result<BufferedSocket> {
        BufferedSocket::connect(&self.address).await
    }

    async fn receiver(&self, _: Option<&str>) -> Result<BufferedSocket> {
        BufferedSocket::connect(&self.address).await
    }
}

impl Sender for BufferedSocket {
    async fn send(&mut self, topic: &str, _: Encoding, payload: &[u8]) -> Result<()> {
        self.put(topic).put("\r\n").put_number(payload.len()).put("\r\n").put(payload).put("\r\n");
        self.flush_if_full().await
    }

    async fn send_buffered(&mut self) -> Result<()> {
        self.flush().await
    }

    async fn wait_for_acks(&mut self) -> Result<()> {
        self.flush().await
    }
}

impl Receiver for BufferedSocket {
    async fn receive(&mut self, checker: &mut Checker<'_>) -> Result<()> {
        self.fill().await?;
        while let Some((topic, payload)) = self.parse(|input| {
            let (topic, length) = (input.line()?, number(input.line()?));
            Some((topic, input.counted(length)?))
        }) {
            checker.check(topic, payload)?;
        }
        Ok(())
    }
}
