//! Where the nodes are, and who is asking.

use std::env;
use std::path::Path;
use std::sync::Arc;

use tp_discovery::{ADDRESS_VARIABLE, DEFAULT_ADDRESS, Resolver};

use crate::error::unresolved;
use crate::{Admin, Error, ErrorKind, PublisherBuilder, SubscriberBuilder};

/// Leaves room, within the 255 bytes of a name, for four-byte characters and a suffix.
const MAX_LABEL_CHARS: usize = 60;

/// Makes publishers and subscribers. It holds no connection, and cloning it is cheap.
#[derive(Clone, Debug)]
pub struct Client {
    pub(crate) route: Route,
    pub(crate) label: Arc<str>,
}

/// How a stream's worker is found.
#[derive(Clone, Debug)]
pub(crate) enum Route {
    Discovery(Resolver),
    Worker(Arc<str>),
}

impl Client {
    /// Finds streams through discovery, at `HOST:PORT` addresses separated by commas.
    pub fn new(addresses: &str) -> Result<Self, Error> {
        Ok(Self::by(Route::Discovery(Resolver::new(addresses).map_err(unresolved)?)))
    }

    /// As [`Self::new`], with the addresses in `TPO_DISCOVERY`, or else `127.0.0.1:7300`.
    pub fn from_env() -> Result<Self, Error> {
        match env::var_os(ADDRESS_VARIABLE).filter(|addresses| !addresses.is_empty()) {
            Some(addresses) => Self::new(&addresses.to_string_lossy()),
            None => Self::new(DEFAULT_ADDRESS),
        }
    }

    /// Skips discovery, for a `tp-worker` that serves one directory alone at `HOST:PORT`. The
    /// stream's name is that directory's name, and the worker serves every replay.
    pub fn for_worker(endpoint: &str) -> Result<Self, Error> {
        let is_port = |port: &str| port.parse::<u16>().is_ok_and(|port| port > 0);
        match endpoint.rsplit_once(':') {
            Some((host, port)) if !host.is_empty() && !host.contains('/') && is_port(port) => {
                Ok(Self::by(Route::Worker(endpoint.into())))
            }
            _ => Err(ErrorKind::Invalid.because(format_args!(
                "bad worker address {endpoint:?}; write HOST:PORT, such as 127.0.0.1:7401"
            ))),
        }
    }

    fn by(route: Route) -> Self {
        Self { route, label: format!("{}[{}]", program_name(), std::process::id()).into() }
    }

    /// Sets what this client is called in `tpo status` and the node's log, in up to 60 characters.
    /// The default is the program's name and process id.
    #[must_use]
    pub fn label(mut self, label: &str) -> Self {
        self.label = printable(label).into();
        self
    }

    /// Begins a publisher to `stream`.
    pub fn publisher(&self, stream: &str) -> PublisherBuilder {
        PublisherBuilder::new(self.clone(), stream)
    }

    /// Begins a subscriber to `stream`.
    pub fn subscriber(&self, stream: &str) -> SubscriberBuilder {
        SubscriberBuilder::new(self.clone(), stream)
    }

    /// Gives access to the dedup groups, subscriber names and rolls of `stream`.
    pub fn admin(&self, stream: &str) -> Admin {
        Admin::new(self.clone(), stream)
    }
}

pub(crate) fn program_name() -> String {
    let called = env::args_os().next().unwrap_or_default();
    let name = Path::new(&called).file_name().unwrap_or("client".as_ref());
    printable(&name.to_string_lossy())
}

fn printable(text: &str) -> String {
    text.chars().filter(|c| !c.is_control()).take(MAX_LABEL_CHARS).collect()
}
