//! [`BusBuilder`] collects the settings for connecting to the bus daemon, and makes publishers and
//! subscribers with them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tp_proto::bus::participant;
use tp_proto::bus::wire::BusRequest;
use tp_proto::subject::check_name;

use super::connection::ConnectOptions;
use super::outbox::Outbox;
use super::protocol::{BusState, DaemonProtocol};
use super::publisher::Inner;
use super::requests::Requests;
use super::subscriber::check_filters;
use super::{Bus, Subscriber};
use crate::client::{Route, default_origin};
use crate::dialer::Dialer;
use crate::error::{invalid, random_id};
use crate::send_loop::SendLoop;
use crate::shared_state::SharedState;
use crate::{BoxFuture, Client, Error};

const BUFFER_BYTES: usize = 4 << 20;

/// Makes a [`Bus`] or a [`Subscriber`]. Certified senders and listeners, and members of groups, are
/// also built from it.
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

    /// Sets the origin of messages whose header sets none. The default is the program's name and a
    /// random suffix.
    pub fn origin(self, origin: &str) -> Self {
        Self { origin: Some(origin.to_owned()), ..self }
    }

    /// How many bytes may wait to be sent before publishing waits. The default is 4 MiB. A larger
    /// message is still accepted when the buffer is empty.
    pub fn buffer_bytes(self, buffer_bytes: usize) -> Self {
        Self { buffer_bytes, ..self }
    }

    /// How long connecting, a buffered message or a subscriber may wait for an absent daemon,
    /// before it fails for good. By default there is no limit.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Connects, to publish, request and reply. An absent node, or one with no bus, is an error at
    /// once. If only the daemon is down, this waits for it.
    pub async fn connect(self) -> Result<Bus, Error> {
        self.connect_boxed().await
    }

    fn connect_boxed(self) -> BoxFuture<'static, Result<Bus, Error>> {
        Box::pin(async move {
            let origin = match &self.origin {
                Some(origin) => origin.clone(),
                None => default_origin(random_id()?),
            };
            check_name("origin", origin.as_bytes()).map_err(invalid)?;
            let (outbox, requests) = (Outbox::new(self.buffer_bytes), Requests::default());
            let state = BusState { outbox, requests, highest_id: 0, scratch: Vec::new() };
            let shared = Arc::new(SharedState::new(state));
            let (protocol, dialer) = (DaemonProtocol(shared.clone()), self.dialer()?);
            let mut task =
                SendLoop { shared: shared.clone(), protocol, dialer, timeout: self.timeout };
            let connection = task.connect().await?;
            tokio::spawn(task.run(Some(connection)));
            Ok(Bus(Arc::new(Inner { shared, origin, builder: self })))
        })
    }

    /// Connects as [`Self::connect`] does, and subscribes to these filters. They are in effect on
    /// return.
    pub async fn subscribe<T: AsRef<str>>(
        self,
        filters: impl IntoIterator<Item = T>,
    ) -> Result<Subscriber, Error> {
        Subscriber::connect(&self, None, check_filters(filters)?).await
    }

    /// As [`Self::subscribe`], as a member of a queue group. Of all the members with this `queue`
    /// name, on any host, one gets each message. Asking for an event says that the earlier ones
    /// are done, so a member that works slowly is given less.
    pub async fn subscribe_queue<T: AsRef<str>>(
        self,
        queue: &str,
        filters: impl IntoIterator<Item = T>,
    ) -> Result<Subscriber, Error> {
        participant::check_name(queue).map_err(invalid)?;
        let join = BusRequest::JoinQueue(queue.to_owned());
        Subscriber::connect(&self, Some(join), check_filters(filters)?).await
    }

    /// Opens an inbox: a subscriber with [a subject of its own](Subscriber::inbox_subject), to
    /// which any program that is told it can publish.
    pub async fn inbox(self) -> Result<Subscriber, Error> {
        Subscriber::connect(&self, Some(BusRequest::OpenInbox), BTreeSet::new()).await
    }

    pub(super) fn connect_options(
        &self,
        requests: Vec<BusRequest>,
    ) -> Result<ConnectOptions, Error> {
        Ok(ConnectOptions { dialer: self.dialer()?, requests, timeout: self.timeout })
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
