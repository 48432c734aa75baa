//! Builds the bus daemon's forwarding config (routes, capture and republish) from `ems.yaml`, and
//! makes the credentials with which the daemon, the kdb+ gateways and the archivers reach the node's streams.
//!
//! The daemon captures and republishes as an ordinary client. On a node with users it therefore
//! needs a user, which no file lists. Its token is in no file either: the daemon gets it over its
//! control channel, and the workers get only its hash. The gateways have another such user, and
//! the archivers a third.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use tp_net::access::{Security, User};
use tp_proto::bus::BUS_NAME;
use tp_proto::token::Token;
use tp_runtime::config::forwarding::{
    BridgeSettings, BridgedStream, ForwardingConfig, Neighbour, RouteSettings,
};

use tp_runtime::control::{ARCHIVER_NAME, GATEWAY_NAME};

use crate::{BusConfig, Config, StreamConfig};

/// How the daemon reaches its node's streams. This is fixed for the life of the supervisor.
pub struct BridgeCredentials {
    discovery: SocketAddr,
    token: Token,
    gateway_token: Token,
    archiver_token: Token,
    /// The streams that had a log before the supervisor started.
    old_streams: Vec<String>,
}

impl BridgeCredentials {
    /// `discovery` is the address that its listener is bound to. No worker may have started.
    pub fn generate(mut discovery: SocketAddr, config: &Config) -> io::Result<Self> {
        match discovery.ip().to_canonical() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => discovery.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => discovery.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        let [token, gateway_token, archiver_token] =
            [random_token()?, random_token()?, random_token()?];
        let names = config.streams.iter().map(|stream| stream.name.clone());
        let old_streams = names.filter(|name| config.log_root.join(name).exists()).collect();
        Ok(Self { discovery, token, gateway_token, archiver_token, old_streams })
    }

    pub fn gateway_access(&self) -> (String, Token) {
        (self.discovery.to_string(), self.gateway_token.clone())
    }

    pub fn archiver_access(&self) -> (String, Token) {
        (self.discovery.to_string(), self.archiver_token.clone())
    }

    /// The node's security, with the daemon, gateways and archivers among its users if they need to be.
    pub fn security(&self, config: &Config) -> Security {
        let (mut security, streams) = (config.security.clone(), self.bridged(config));
        if let Some(users) = security.users.as_mut().filter(|_| !streams.is_empty()) {
            let token = tp_net::hash_token(self.token.reveal());
            let mut user = User { name: BUS_NAME.to_owned(), token, ..User::default() };
            // Its grant does not follow the filters, or a reload that narrowed them would have the
            // worker refuse a batch in flight, and with it all that came after.
            for BridgedStream { name, capture, republish, .. } in streams {
                let everything = || (name.clone(), vec![">".to_owned()]);
                user.subscribe.extend(republish.then(everything));
                user.publish.extend((!capture.is_empty()).then(everything));
            }
            users.push(user);
        }
        let mut add_reader = |name: &str, token: &Token, is_read: fn(&&StreamConfig) -> bool| {
            let read = config.streams.iter().filter(is_read);
            let subscribe = BTreeMap::from_iter(read.map(|it| (it.name.clone(), vec![">".into()])));
            if let Some(users) = security.users.as_mut().filter(|_| !subscribe.is_empty()) {
                let (name, token) = (name.to_owned(), tp_net::hash_token(token.reveal()));
                users.push(User { name, token, subscribe, ..User::default() });
            }
        };
        add_reader(GATEWAY_NAME, &self.gateway_token, |it| it.kdb.is_some());
        add_reader(ARCHIVER_NAME, &self.archiver_token, |it| it.settings.archive.is_some());
        security
    }

    pub fn forwarding(&self, config: &Config) -> ForwardingConfig {
        let bridge = Some(self.bridged(config)).filter(|it| !it.is_empty()).map(|streams| {
            let token = self.token.clone();
            BridgeSettings { discovery: self.discovery.to_string(), token, streams }
        });
        let keys = config.bus.iter().flat_map(BusConfig::keys).cloned().collect();
        ForwardingConfig { keys, routes: routes(config), bridge }
    }

    /// A reload can leave a node with such streams and no bus, until it is restarted.
    fn bridged(&self, config: &Config) -> Vec<BridgedStream> {
        let streams = config.streams.iter().filter(|_| config.bus.is_some());
        streams
            .map(|stream| BridgedStream {
                name: stream.name.clone(),
                capture: stream.bridging.capture.clone(),
                republish: stream.bridging.republish,
                had_log: self.old_streams.contains(&stream.name),
                is_replicated: stream.replication.is_some(),
            })
            .filter(|it| it.republish || !it.capture.is_empty())
            .collect()
    }
}

fn random_token() -> io::Result<Token> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    let text = bytes.map(|byte| format!("{byte:02x}")).concat();
    Token::parse(text.as_bytes()).map_err(io::Error::other)
}

fn routes(config: &Config) -> RouteSettings {
    let routes = config.bus.as_ref().map(|bus| bus.routes.clone()).unwrap_or_default();
    let own_chain = config.security.tls.as_ref().map(|tls| &tls.chain);
    let neighbours = routes.neighbours.iter().map(|it| Neighbour {
        address: it.address.clone(),
        link_filters: it.link_filters.clone(),
        token: it.token().cloned(),
        ca: it.ca().or(own_chain).cloned(),
    });
    RouteSettings {
        listen: routes.listen,
        neighbours: neighbours.collect(),
        callers: routes.callers,
        insecure: config.network.insecure,
    }
}

#[cfg(test)]
mod tests {
    use tp_net::{Authenticator, hash_token};

    use super::*;
    use crate::config::fixture::{Folder, TLS, TOKEN};

    const USERS: &str = "bus:\nusers: [{name: feed, tokenFile: a.token}]";
    const STREAMS: &str = "streams:
  - {name: in, capture: [A.>, _RV.>]}
  - {name: out, republish: true}
  - {name: both, capture: B, republish: true}
  - {name: neither}";

    fn credentials() -> BridgeCredentials {
        BridgeCredentials::generate("127.0.0.1:9".parse().unwrap(), &Folder::new().load("bus:"))
            .unwrap()
    }

    /// Who the token in the daemon's forwarding config signs in as.
    fn daemon(credentials: &BridgeCredentials, config: &Config) -> Option<User> {
        let token = hash_token(credentials.forwarding(config).bridge?.token.reveal());
        let authenticator = Authenticator::new(&credentials.security(config)).unwrap();
        Some(User::clone(&authenticator.sign_in(Some(&token)).unwrap()))
    }

    fn grants(of: &[(&str, &[&str])]) -> BTreeMap<String, Vec<String>> {
        let owned = |filters: &[&str]| filters.iter().map(|it| it.to_string()).collect();
        of.iter().map(|(stream, filters)| (stream.to_string(), owned(filters))).collect()
    }

    #[test]
    fn the_daemon_may_publish_to_streams_that_capture_and_read_those_that_republish_and_no_more() {
        let (credentials, config) =
            (credentials(), Folder::new().load(&format!("{USERS}\n{STREAMS}")));
        let user = daemon(&credentials, &config).unwrap();
        let wanted = User {
            name: "tp-bus".into(),
            token: user.token,
            publish: grants(&[("in", &[">"]), ("both", &[">"])]),
            subscribe: grants(&[("out", &[">"]), ("both", &[">"])]),
            ..User::default()
        };
        assert_eq!(user, wanted);
        assert!(user.grant("neither").is_none() && !user.sees_bus());
        let both = user.grant("both").unwrap();
        assert!(
            !both.admin && !both.sees_all && !both.may_use_group("g") && !both.may_use_name("n")
        );
        assert_eq!(
            credentials.security(&config).users.unwrap()[..1],
            config.security.users.unwrap()
        );
    }

    #[test]
    fn a_reload_widens_and_narrows_the_grant_under_one_token_and_at_last_ends_it() {
        let (credentials, folder) = (credentials(), Folder::new());
        let with = |keys: &str| folder.load(&format!("{USERS}\nstreams: [{{name: s, {keys}}}]"));
        let [first, wide, narrow] =
            ["capture: A", "capture: [A, B], republish: true", "republish: true"]
                .map(|keys| daemon(&credentials, &with(keys)).unwrap());
        assert!(first.token == wide.token && wide.token == narrow.token);
        let everything = grants(&[("s", &[">"])]);
        assert_eq!((&first.publish, first.subscribe), (&everything, grants(&[])));
        assert_eq!((&wide.publish, &wide.subscribe), (&everything, &everything));
        assert_eq!((narrow.publish, narrow.subscribe), (grants(&[]), everything));

        let idle = with("capture: []");
        assert_eq!(
            (credentials.security(&idle), credentials.forwarding(&idle).bridge),
            (idle.security, None)
        );
    }

    #[test]
    fn a_node_with_no_users_stays_open() {
        let (credentials, config) =
            (credentials(), Folder::new().load(&format!("bus:\n{STREAMS}")));
        let bridge = credentials.forwarding(&config).bridge.unwrap();
        assert_eq!(credentials.security(&config).users, None);
        assert_eq!(Vec::from_iter(bridge.streams.iter().map(|it| &it.name)), ["in", "out", "both"]);
    }

    #[test]
    fn each_supervisor_has_its_own_token_and_only_the_forwarding_hold_it() {
        let (one, config) = (credentials(), Folder::new().load(&format!("{USERS}\n{STREAMS}")));
        assert_ne!(one.token, credentials().token);
        let for_workers = serde_json::to_string(&one.security(&config)).unwrap();
        let shown = format!("{for_workers}{:?}", one.forwarding(&config));
        assert!(!shown.contains(one.token.reveal()), "{shown}");
    }

    #[test]
    fn discovery_on_a_wildcard_is_reached_through_loopback() {
        let config = Folder::new().load(&format!("bus:\n{STREAMS}"));
        for (bound, reached) in
            [("0.0.0.0:9", "127.0.0.1:9"), ("[::]:9", "[::1]:9"), ("192.0.2.1:9", "192.0.2.1:9")]
        {
            let forwarding = BridgeCredentials::generate(bound.parse().unwrap(), &config)
                .unwrap()
                .forwarding(&config);
            assert_eq!(forwarding.bridge.unwrap().discovery, reached);
        }
    }

    #[test]
    fn a_neighbour_is_trusted_by_its_own_ca_else_the_default_else_the_nodes_certificates() {
        let folder = Folder::new();
        let neighbour = |top: &str, default: &str, own: &str| {
            let entry = format!("{{address: localhost, import: A, tokenFile: a.token, {own}}}");
            let text = format!("{top}\nbus: {{routes: {{neighbours: [{entry}], {default}}}}}");
            credentials().forwarding(&folder.load(&text)).routes.neighbours.remove(0)
        };
        let pem = |name| Some(folder.read(name));
        assert_eq!(neighbour(TLS, "ca: node.pem", "ca: other.pem").ca, pem("other.pem"));
        assert_eq!(neighbour(TLS, "ca: other.pem", "").ca, pem("other.pem"));
        assert_eq!(neighbour(TLS, "", "").ca, pem("node.pem"));
        let plain = neighbour("", "", "");
        assert_eq!((plain.ca, plain.token.unwrap().reveal()), (None, TOKEN));
    }
}
