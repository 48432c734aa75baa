//! The public [`Client`], which holds the nodes' addresses and the credentials. Publishers,
//! subscribers and bus connections are all built from one.

use std::env;
use std::path::Path;
use std::sync::{Arc, Once};
use std::time::Duration;

use tp_discovery::{ADDRESS_VARIABLE, DEFAULT_ADDRESS, Resolver};
use tp_net::{Credentials, HostPort, decode_text, read_token};
use tp_proto::token::Token;

use crate::bus::BusBuilder;
use crate::error::{invalid, unresolved};
use crate::{Admin, Error, ErrorKind, PublisherBuilder, SubscriberBuilder};

/// The environment variable that gives a client its [label](Client::label).
pub const LABEL_VARIABLE: &str = "TPO_LABEL";

/// Leaves room, within the 255 bytes of a name, for four-byte characters and a suffix.
const MAX_LABEL_CHARS: usize = 60;

/// Makes publishers and subscribers. It holds no connection, and cloning it is cheap.
#[derive(Clone, Debug)]
pub struct Client {
    pub(crate) route: Route,
    pub(crate) label: Arc<str>,
    pub(crate) credentials: Arc<Credentials>,
    /// How long a connection in shared memory polls before it sleeps. With `None`, it stays on TCP.
    pub(crate) local_spin: Option<Duration>,
}

/// How a stream's worker, or the bus daemon, is found.
#[derive(Clone, Debug)]
pub(crate) enum Route {
    Discovery(Resolver),
    Direct(Arc<str>),
}

impl Route {
    pub fn direct(endpoint: &str, server: &str, example: &str) -> Result<Self, Error> {
        match HostPort::parse(endpoint, None) {
            Ok(_) => Ok(Self::Direct(endpoint.into())),
            Err(reason) => Err(ErrorKind::Invalid.because(format_args!(
                "bad {server} address {endpoint:?}: {reason}; write HOST:PORT, such as {example}"
            ))),
        }
    }
}

static ALLOCATOR_SETTLED: Once = Once::new();

/// Keeps clients from raising the thresholds of glibc's allocator, where that is the host program's.
#[cfg(feature = "blocking")]
pub fn leave_allocator_alone() {
    ALLOCATOR_SETTLED.call_once(|| {});
}

impl Client {
    /// Finds streams through discovery, at `HOST:PORT` addresses separated by commas.
    pub fn new(addresses: &str) -> Result<Self, Error> {
        Ok(Self::with_route(Route::Discovery(Resolver::new(addresses).map_err(unresolved)?)))
    }

    /// Keeps connections on TCP, even to a server on this host.
    #[must_use]
    pub fn tcp_only(self) -> Self {
        Self { local_spin: None, ..self }
    }

    /// Has each connection in shared memory poll for this long before it sleeps. That saves a
    /// wake-up for each message, and keeps a core busy meanwhile. By default it never polls.
    #[must_use]
    pub fn spin(self, spin: Duration) -> Self {
        Self { local_spin: self.local_spin.and(Some(spin)), ..self }
    }

    /// As [`Self::new`], with the addresses in `TPO_DISCOVERY`, or else `127.0.0.1:7300`. It also
    /// takes a token from `TPO_TOKEN`, the path of a [CA file](Self::ca_file) from `TPO_CA`, a
    /// [label](Self::label) from `TPO_LABEL`, and `TPO_INSECURE=1` for [`Self::insecure`].
    pub fn from_env() -> Result<Self, Error> {
        Self::from_env_or(None, None, None)
    }

    /// As [`Self::from_env`], but whatever is given here takes the place of its variable.
    #[doc(hidden)]
    pub fn from_env_or(
        addresses: Option<&str>,
        token_file: Option<&Path>,
        ca_file: Option<&Path>,
    ) -> Result<Self, Error> {
        let variable = env::var_os(ADDRESS_VARIABLE).filter(|addresses| !addresses.is_empty());
        let variable = variable.as_ref().map(|it| it.to_string_lossy());
        let client = Self::new(addresses.or(variable.as_deref()).unwrap_or(DEFAULT_ADDRESS))?;
        let client = client.label(&env::var(LABEL_VARIABLE).unwrap_or_default());
        Ok(client.credentials(Credentials::from_env(token_file, ca_file).map_err(invalid)?))
    }

    /// Skips discovery, for a `tp-worker` that serves one directory alone at `HOST:PORT`. The
    /// stream's name is that directory's name, and the worker serves every replay.
    pub fn for_worker(endpoint: &str) -> Result<Self, Error> {
        Route::direct(endpoint, "worker", "127.0.0.1:7400").map(Self::with_route)
    }

    fn with_route(route: Route) -> Self {
        // glibc keeps free memory up to twice the largest block that the program has freed, and
        // returns the rest to the kernel. Batches come and go by the megabyte, and each page would
        // cost a fault every time, so this frees one large block that it never touched.
        ALLOCATOR_SETTLED
            .call_once(|| drop(std::hint::black_box(Vec::<u8>::with_capacity(12 << 20))));
        let label = format!("{}[{}]", program_name(), std::process::id()).into();
        Self { route, label, credentials: Arc::default(), local_spin: Some(Duration::ZERO) }
    }

    /// Turns TLS on, trusting only the certificates in this PEM file. A node's certificate must be
    /// for the name by which it is reached.
    pub fn ca_file(self, path: impl AsRef<Path>) -> Result<Self, Error> {
        let mut credentials = Credentials::clone(&self.credentials);
        credentials.trust(path.as_ref()).map_err(invalid)?;
        Ok(self.credentials(credentials))
    }

    /// Signs in with this token.
    pub fn token(self, token: &str) -> Result<Self, Error> {
        let text = decode_text(token.as_bytes()).map_err(invalid)?;
        Ok(self.with_token(Token::parse(text.as_bytes()).map_err(invalid)?))
    }

    /// Signs in with the token in this file, which is read once, now.
    pub fn token_file(self, path: impl AsRef<Path>) -> Result<Self, Error> {
        Ok(self.with_token(read_token(path.as_ref()).map_err(invalid)?))
    }

    fn with_token(self, token: Token) -> Self {
        let mut credentials = Credentials::clone(&self.credentials);
        credentials.token = Some(token);
        self.credentials(credentials)
    }

    /// Sets whether the token may go beyond loopback without TLS. It never weakens TLS itself.
    #[must_use]
    pub fn insecure(self, insecure: bool) -> Self {
        let mut credentials = Credentials::clone(&self.credentials);
        credentials.insecure = insecure;
        self.credentials(credentials)
    }

    #[doc(hidden)]
    #[must_use]
    pub fn credentials(mut self, credentials: Credentials) -> Self {
        if let Route::Discovery(resolver) = self.route {
            self.route = Route::Discovery(resolver.with_credentials(credentials.clone()));
        }
        self.credentials = credentials.into();
        self
    }

    /// Sets what this client is called in `tpo status` and the node's log, in up to 60 characters.
    /// The default is the program's name and process id, which an empty label leaves in place.
    #[must_use]
    pub fn label(mut self, label: &str) -> Self {
        let label = printable(label);
        if !label.trim().is_empty() {
            self.label = label.into();
        }
        self
    }

    /// Starts building a publisher to `stream`.
    pub fn publisher(&self, stream: &str) -> PublisherBuilder {
        PublisherBuilder::new(self.clone(), stream)
    }

    /// Starts building a subscriber to `stream`.
    pub fn subscriber(&self, stream: &str) -> SubscriberBuilder {
        SubscriberBuilder::new(self.clone(), stream)
    }

    /// Starts building a connection to the bus, through the first listed node that has one.
    pub fn bus(&self) -> BusBuilder {
        BusBuilder::new(self.clone())
    }

    /// Makes an admin handle for the topics, dedup groups, subscriber names and rolls of `stream`.
    pub fn admin(&self, stream: &str) -> Admin {
        Admin::new(self.clone(), stream)
    }

    /// Lets a stream whose log has gone begin an empty one, as `tpo stream reset` does. It needs
    /// `admin`. It never removes a file, and is refused while the stream's directory holds a log.
    pub async fn reset_stream(&self, stream: &str) -> Result<(), Error> {
        let Route::Discovery(resolver) = &self.route else {
            return Err(invalid("only a node can reset a stream; make the client with `new`"));
        };
        let outcome = resolver.reset_stream(stream).await.map_err(unresolved)?;
        outcome.map_err(|reason| ErrorKind::Refused.because(reason))
    }
}

/// The origin of a publisher that was given none: the program's name, and part of a random id.
pub(crate) fn default_origin(id: u64) -> String {
    format!("{}-{:08x}", program_name(), id >> 32)
}

fn program_name() -> String {
    let called = env::args_os().next().unwrap_or_default();
    let name = Path::new(&called).file_name().unwrap_or("client".as_ref());
    printable(&name.to_string_lossy())
}

fn printable(text: &str) -> String {
    text.chars().filter(|c| !c.is_control()).take(MAX_LABEL_CHARS).collect()
}
