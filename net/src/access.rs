//! Defines users and their grants: what each may publish, subscribe to and see, in streams and on
//! the bus. Anything that is not granted is refused.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use tp_proto::bus::ADVISORY_PREFIX;
use tp_proto::bus::participant::{Participant, Role};
use tp_proto::bus::rendezvous::{ANNOUNCEMENT_PREFIX, LIBRARY_PREFIXES};
use tp_proto::bus::republished::trailer_subject;
use tp_proto::bus::stats::{BridgeStats, BusStats};
use tp_proto::stats::{Source, StreamStats};

/// In place of a stream, a group, a subscriber's name or a certified name, this grants them all.
pub const ANY: &str = "*";

/// The SHA-256 of a token, which is all that a node keeps of it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenHash(pub [u8; 32]);

impl fmt::Debug for TokenHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TokenHash(..)")
    }
}

/// A certificate chain and its private key, in PEM.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub chain: String,
    pub key: String,
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Identity(..)")
    }
}

/// A server's security settings: its TLS identity and its users.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Security {
    pub tls: Option<Identity>,
    /// With `None`, nobody signs in and anyone may do anything. With an empty list, nobody may.
    pub users: Option<Vec<User>>,
}

/// One entry of `users`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct User {
    /// Empty on a node with no users.
    pub name: String,
    pub token: TokenHash,
    /// Filters, by stream.
    pub publish: BTreeMap<String, Vec<String>>,
    pub subscribe: BTreeMap<String, Vec<String>>,
    pub groups: Vec<String>,
    pub names: Vec<String>,
    pub bus: BusGrant,
    /// May reload, act on streams, reset groups and remove names, and sees all stats.
    pub admin: bool,
    /// Sees all stats.
    pub monitor: bool,
}

/// What one user may do on the bus. A reserved subject needs a filter that spells out its
/// first element. Any user of the bus may reply to a request, and get the replies to its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BusGrant {
    pub publish: Vec<String>,
    pub subscribe: Vec<String>,
    /// Certified names, and fault-tolerant groups.
    pub names: Vec<String>,
    pub groups: Vec<String>,
}

impl BusGrant {
    pub fn allows(&self, participant: &Participant) -> bool {
        match participant.role {
            Role::Sender | Role::Listener => lists(&self.names, &participant.name),
            Role::Member | Role::Monitor => lists(&self.groups, &participant.name),
        }
    }
}

/// What one user may do in one stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    /// `None` on a node with no users.
    pub user: Option<String>,
    pub publish: Vec<String>,
    pub subscribe: Vec<String>,
    groups: Vec<String>,
    names: Vec<String>,
    pub admin: bool,
    /// Whether it sees every client, group and name, and not just its own.
    pub sees_all: bool,
}

impl User {
    /// The user with every grant, which all clients are on a node with no users.
    pub fn anyone() -> Self {
        let everything = BTreeMap::from([(ANY.to_owned(), vec![">".to_owned()])]);
        let below = |prefixes: &[&str]| {
            prefixes.iter().chain(&LIBRARY_PREFIXES).map(|it| format!("{it}>")).collect()
        };
        Self {
            publish: everything.clone(),
            subscribe: everything,
            groups: vec![ANY.to_owned()],
            names: vec![ANY.to_owned()],
            bus: BusGrant {
                publish: below(&["", "_LOCAL."]),
                subscribe: below(&["", "_LOCAL.", ADVISORY_PREFIX, ANNOUNCEMENT_PREFIX]),
                names: vec![ANY.to_owned()],
                groups: vec![ANY.to_owned()],
            },
            admin: true,
            ..Self::default()
        }
    }

    /// Whether it may connect to the bus daemon.
    pub fn uses_bus(&self) -> bool {
        self.bus != BusGrant::default()
    }

    /// The filters for what it may receive on the bus, including the trailers of its streams.
    pub fn bus_subjects(&self) -> Vec<String> {
        let streams = self.subscribe.iter().filter(|(_, filters)| !filters.is_empty());
        let trailers = streams.map(|(stream, _)| trailer_subject(stream));
        self.bus.subscribe.iter().cloned().chain(trailers).collect()
    }

    /// Whether it may know that the bus is there.
    pub fn sees_bus(&self) -> bool {
        self.uses_bus() || self.admin || self.monitor
    }

    /// Returns `None` if the user may not even know that the stream is there.
    pub fn grant(&self, stream: &str) -> Option<Grant> {
        let filters = |by_stream: &BTreeMap<String, Vec<String>>| -> Vec<_> {
            [stream, ANY].iter().filter_map(|key| by_stream.get(*key)).flatten().cloned().collect()
        };
        let grant = Grant {
            user: Some(self.name.clone()).filter(|name| !name.is_empty()),
            publish: filters(&self.publish),
            subscribe: filters(&self.subscribe),
            groups: self.groups.clone(),
            names: self.names.clone(),
            admin: self.admin,
            sees_all: self.admin || self.monitor,
        };
        (grant.sees_all || !grant.publish.is_empty() || !grant.subscribe.is_empty())
            .then_some(grant)
    }

    /// Takes out other users' clients and names, and the streams that this one may not see.
    pub fn restrict(&self, stats: &mut BusStats) {
        if self.admin || self.monitor {
            return;
        }
        stats.clients.retain(|it| it.user.as_ref() == Some(&self.name));
        for link in &mut stats.links {
            link.user.take_if(|name| *name != self.name);
        }
        stats.streams.retain(|it| self.grant(&it.name).is_some());
        // An error was worded for the daemon, and may list the other streams that it sees.
        for BridgeStats { capture, republish, .. } in &mut stats.streams {
            let capture = capture.iter_mut().flat_map(|it| &mut it.error);
            for error in capture.chain(republish.iter_mut().flat_map(|it| &mut it.error)) {
                *error = "a user with `admin` or `monitor` can see why".to_owned();
            }
        }
    }
}

impl Grant {
    pub fn may_use_group(&self, group: &str) -> bool {
        !self.publish.is_empty() && lists(&self.groups, group)
    }

    pub fn may_use_name(&self, name: &str) -> bool {
        !self.subscribe.is_empty() && lists(&self.names, name)
    }

    pub fn sees_group(&self, group: &str) -> bool {
        self.sees_all || self.may_use_group(group)
    }

    pub fn sees_name(&self, name: &str) -> bool {
        self.sees_all || self.may_use_name(name)
    }

    /// Whether it sees a client that signed in as `user`.
    pub fn sees_client(&self, user: &Option<String>) -> bool {
        self.sees_all || *user == self.user
    }

    /// Takes out other users' clients, and the groups and names that are not granted.
    pub fn restrict(&self, stats: &mut StreamStats) {
        stats.publishers.retain(|it| self.sees_client(&it.user));
        stats.groups.retain(|it| self.sees_group(&it.name));
        stats.subscribers.retain(|it| match it.source {
            Source::Away => self.sees_name(&it.name),
            _ => self.sees_client(&it.user),
        });
    }
}

fn lists(granted: &[String], name: &str) -> bool {
    granted.iter().any(|it| it == name || it == ANY)
}
