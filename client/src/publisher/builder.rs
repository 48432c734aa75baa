//! [`PublisherBuilder`] collects a stream publisher's settings, checks them, and starts its
//! background task.

use std::sync::Arc;
use std::time::Duration;

use tp_proto::position::PublisherId;
use tp_proto::subject::check_name;
use tp_proto::wire::GroupSpec;

use super::Publisher;
use super::protocol::WorkerProtocol;
use super::stall::Stall;
use super::state::PublisherState;
use super::window::Window;
use crate::client::default_origin;
use crate::dialer::Dialer;
use crate::error::{invalid, random_id};
use crate::send_loop::SendLoop;
use crate::shared_state::SharedState;
use crate::{BoxFuture, Client, Error, ErrorKind};

const DEFAULT_BUFFER_BYTES: usize = 16 << 20;

/// The settings of a [`Publisher`], from [`Client::publisher`].
#[derive(Clone, Debug)]
#[must_use]
pub struct PublisherBuilder {
    client: Client,
    stream: String,
    origin: Option<String>,
    group: Option<String>,
    per_topic: bool,
    trust_ids: bool,
    reset_at_roll: bool,
    buffer_bytes: usize,
    timeout: Option<Duration>,
}

impl PublisherBuilder {
    pub(crate) fn new(client: Client, stream: &str) -> Self {
        Self {
            client,
            stream: stream.to_owned(),
            origin: None,
            group: None,
            per_topic: false,
            trust_ids: false,
            reset_at_roll: false,
            buffer_bytes: DEFAULT_BUFFER_BYTES,
            timeout: None,
        }
    }

    /// Sets the origin, which names the source of the messages. The default is the dedup group's
    /// name, or else the program's name and a random suffix.
    pub fn origin(self, origin: &str) -> Self {
        Self { origin: Some(origin.to_owned()), ..self }
    }

    /// Joins a dedup group, which stores each id once, whichever of its publishers sends it and
    /// however often they restart. Every message then needs an [id](crate::Header::id) from its
    /// source.
    ///
    /// ```no_run
    /// # use tp_client::{Client, Error, Header};
    /// # async fn run(client: Client, sequence: u64) -> Result<(), Error> {
    /// let twin = client.publisher("trades").dedup("nyse").connect().await?;
    /// twin.publish_with("STOCK.IBM", "231.4", Header::new().id(sequence)).await?;
    /// println!("the other twin had {} of them", twin.close().await?.duplicates);
    /// # Ok(())
    /// # }
    /// ```
    pub fn dedup(self, group: &str) -> Self {
        Self { group: Some(group.to_owned()), ..self }
    }

    /// Whether the group's ids count within an origin and topic, rather than within an origin. All
    /// of its publishers must agree.
    pub fn per_topic(self, per_topic: bool) -> Self {
        Self { per_topic, ..self }
    }

    /// Whether to drop a message whose id is already stored without comparing the two. Set it on
    /// redundant publishers (twins) whose payloads differ by design. Without it, a publisher whose
    /// messages are plainly not those stored under their ids fails with [`ErrorKind::Refused`].
    pub fn trust_ids(self, trust_ids: bool) -> Self {
        Self { trust_ids, ..self }
    }

    /// Whether each roll of the stream clears the group's watermarks, for a source that restarts
    /// its numbering each day. All of the group's publishers must agree.
    pub fn reset_at_roll(self, reset_at_roll: bool) -> Self {
        Self { reset_at_roll, ..self }
    }

    /// How many bytes may be unacknowledged before publishing waits. The default is 16 MiB. A
    /// larger message is still accepted when the buffer is empty.
    pub fn buffer_bytes(self, buffer_bytes: usize) -> Self {
        Self { buffer_bytes, ..self }
    }

    /// How long [`Self::connect`], or a message, may wait before the publisher fails, if the worker
    /// is absent or says that it cannot write. By default there is no limit.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Connects. An absent node, an unknown stream or a conflict is an error at once. If only the
    /// worker is down, this waits for it.
    pub async fn connect(self) -> Result<Publisher, Error> {
        self.connect_boxed().await
    }

    fn connect_boxed(self) -> BoxFuture<'static, Result<Publisher, Error>> {
        Box::pin(async move {
            let (origin, mut task) = self.build(false)?;
            let connection = task.connect().await?;
            let (shared, timeout) = (task.shared.clone(), task.timeout);
            let task = tokio::spawn(task.run(Some(connection)));
            Ok(Publisher { shared, origin, timeout, task })
        })
    }

    /// Returns at once, and buffers until the node has started and runs the stream.
    ///
    /// The stream's `maxMessageSize` is not known until then, so an early message that is over it
    /// ends the publisher, rather than failing its own call.
    pub fn connect_lazily(self) -> Result<Publisher, Error> {
        let runtime = tokio::runtime::Handle::try_current()
            .map_err(|error| ErrorKind::System.because(error))?;
        let (origin, task) = self.build(true)?;
        let (shared, timeout) = (task.shared.clone(), task.timeout);
        Ok(Publisher { shared, origin, timeout, task: runtime.spawn(task.run(None)) })
    }

    /// Checks the settings, and returns the default origin and the task.
    fn build(self, waits_for_node: bool) -> Result<(String, SendLoop<WorkerProtocol>), Error> {
        let id = random_id()?;
        let mut window = Window::new(PublisherId(id), self.buffer_bytes);
        let Self { per_topic, trust_ids, reset_at_roll, .. } = self;
        if let Some(name) = self.group.clone() {
            check_name("group", name.as_bytes()).map_err(invalid)?;
            window = window.in_group(GroupSpec { name, per_topic, trust_ids, reset_at_roll });
        } else if per_topic || trust_ids || reset_at_roll {
            return Err(ErrorKind::Invalid.because(
                "per_topic, trust_ids and reset_at_roll each need a group; name one with dedup",
            ));
        }
        let origin = self.origin.or(self.group).unwrap_or_else(|| default_origin(id));
        check_name("origin", origin.as_bytes()).map_err(invalid)?;
        let state = PublisherState::new(window);
        let (shared, timeout) = (Arc::new(SharedState::new(state)), self.timeout);
        let protocol = WorkerProtocol { shared: shared.clone(), timeout, stall: Stall::default() };
        let dialer = Dialer::new(self.client, self.stream, waits_for_node);
        Ok((origin, SendLoop { shared, protocol, dialer, timeout }))
    }
}
