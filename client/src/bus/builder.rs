//! The settings of a connection to the bus.

use std::sync::Arc;
use std::time::Duration;

use tp_proto::bus::wire::BusRequest;
use tp_proto::subject::check_name;

use super::handle::Shared;
use super::port::ConnectOptions;
use super::subscriber::check_filters;
use super::task::Task;
use super::{Bus, Subscriber, line};
use crate::client::{Route, program_name};
use crate::dial::Dialer;
use crate::error::random_id;
use crate::{Client, Error, ErrorKind};

const BUFFER_BYTES: usize = 4 << 20;

/// Makes a [`Bus`] or a [`Subscriber`], or begins a certified sender or listener, or a group's member.
#[derive(Clone, Debug)]
#[must_use]
pub struct BusBuilder {
    client: Client,
    daemon: Option<String>,
    origin: Option<String>,
    buffer_bytes: usize,
    timeout: Option<Duration>,
}

impl BusBuilder {
    pub(crate) fn new(client: Client) -> Self {
        Self { client, daemon: None, origin: None, buffer_bytes: BUFFER_BYTES, timeout: None }
    }

    /// Skips discovery, and talks to the daemon at `HOST:PORT`.
    pub fn daemon(self, endpoint: &str) -> Self {
        Self { daemon: Some(endpoint.to_owned()), ..self }
    }

    /// The origin of messages that name none. The default is the program's name and a random
    /// suffix.
    pub fn origin(self, origin: &str) -> Self {
        Self { origin: Some(origin.to_owned()), ..self }
    }

    /// How much may wait to be sent before publishing waits. The default is 4 MiB. A message that
    /// is larger still passes, alone.
    pub fn buffer_bytes(self, buffer_bytes: usize) -> Self {
        Self { buffer_bytes, ..self }
    }

    /// How long connecting, a buffered message or a subscriber may wait for an absent daemon,
    /// before it fails for good. By default there is no limit.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Connects, to publish, request and reply. An absent node, or one with no bus, is an error at
    /// once, while a daemon that is away is waited for.
    pub async fn connect(self) -> Result<Bus, Error> {
        let origin = match &self.origin {
            Some(origin) => origin.clone(),
            None => format!("{}-{:08x}", program_name(), random_id()? >> 32),
        };
        check_name("origin", origin.as_bytes()).map_err(|why| ErrorKind::Invalid.because(why))?;
        let shared = Arc::new(Shared::new(origin, self.buffer_bytes));
        let (mut dialer, timeout) = (self.dialer()?, self.timeout);
        let (connection, ..) = line::connect(&mut dialer, &[], timeout).await?;
        tokio::spawn(Task { shared: shared.clone(), dialer, timeout }.run(connection));
        Ok(Bus::new(shared, self))
    }

    /// Connects likewise, and listens to these filters. They are in effect on return.
    pub async fn subscribe<T: AsRef<str>>(
        self,
        filters: impl IntoIterator<Item = T>,
    ) -> Result<Subscriber, Error> {
        let filters = check_filters(filters)?;
        Subscriber::connect(self.dialer()?, filters, self.timeout).await
    }

    pub(super) fn connect_options(
        &self,
        filters: Vec<BusRequest>,
    ) -> Result<ConnectOptions, Error> {
        Ok(ConnectOptions { dialer: self.dialer()?, filters, timeout: self.timeout })
    }

    pub(super) fn label(&self) -> &str {
        &self.client.label
    }

    fn dialer(&self) -> Result<Dialer, Error> {
        let mut client = self.client.clone();
        if let Some(endpoint) = &self.daemon {
            client.route = Route::direct(endpoint, "daemon", "127.0.0.1:7310")?;
        }
        Ok(Dialer::for_bus(client))
    }
}
