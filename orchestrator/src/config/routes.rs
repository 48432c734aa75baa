//! Reads and prints `bus.routes` in `ems.yaml`: the TCP links to bus daemons on other networks.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use serde_json::json;
use tp_net::access::ANY;
use tp_net::{Credentials, HostPort, parse_ip};
use tp_proto::bus::is_control;
use tp_proto::token::Token;
use tp_runtime::config::forwarding::{
    DEFAULT_ROUTE_PORT, LinkFilters, MAX_LINK_FILTERS_ENTRIES, MAX_LINKS, RouteSettings,
};

use super::files::{self, FromFile};
use super::network::{self, Network};
use super::section::{Entry, Error, Section};
use super::serde_keys::{self, keys, list};
use super::values::{FILTERS, NAMES, check_bus_name, check_filter};
use super::yaml::{Node, Value, quote};

const FILTER_KEYS: [&str; 4] = ["import", "export", "names", "groups"];
const EXAMPLE: &str = "as in `- {address: \"london:7311\", import: [\"FX.>\"]}`";

/// The links of a node's daemon. By default it has none.
#[derive(Clone, Debug, PartialEq)]
pub struct RoutesConfig {
    pub listen: Option<SocketAddr>,
    /// For a caller that is none of the neighbours.
    pub callers: LinkFilters,
    pub neighbours: Vec<NeighbourConfig>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NeighbourConfig {
    /// `HOST:PORT`.
    pub address: String,
    pub link_filters: LinkFilters,
    pub token: Option<FromFile<Token>>,
    /// Its own `ca`, or else that of `routes`. With neither, the node's certificates are trusted.
    pub ca: Option<FromFile<String>>,
}

keys! {
    mod link_keys for LinkFilters {
        import: Vec<String> = list(FILTERS, MAX_LINK_FILTERS_ENTRIES, filter) => show_list;
        export: Vec<String> = list(FILTERS, MAX_LINK_FILTERS_ENTRIES, filter) => show_list;
        names: Vec<String> = list(NAMES, MAX_LINK_FILTERS_ENTRIES, check_bus_name) => show_list;
        groups: Vec<String> = list(NAMES, MAX_LINK_FILTERS_ENTRIES, check_bus_name) => show_list;
    }
}

impl Default for RoutesConfig {
    fn default() -> Self {
        Self { listen: None, callers: RouteSettings::default().callers, neighbours: Vec::new() }
    }
}

impl RoutesConfig {
    pub fn neighbour(&self, address: &str) -> Option<&NeighbourConfig> {
        self.neighbours.iter().find(|it| it.address == address)
    }

    /// The keys for callers whose values differ.
    pub fn caller_differences(&self, other: &Self) -> Vec<String> {
        differences(&self.callers, &other.callers)
    }
}

impl NeighbourConfig {
    pub fn token(&self) -> Option<&Token> {
        self.token.as_ref().map(|it| &it.1)
    }

    pub fn ca(&self) -> Option<&String> {
        self.ca.as_ref().map(|it| &it.1)
    }

    /// The keys whose values differ, where a file's value is what it holds.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let mut keys = differences(&self.link_filters, &other.link_filters);
        keys.extend((self.token() != other.token()).then(|| "tokenFile".to_owned()));
        keys.extend((self.ca() != other.ca()).then(|| "ca".to_owned()));
        keys
    }
}

fn differences(ours: &LinkFilters, theirs: &LinkFilters) -> Vec<String> {
    serde_keys::differences(link_keys::show(ours), link_keys::show(theirs))
}

fn show_list(list: Vec<String>) -> String {
    json!(list).to_string()
}

/// The settings from the rest of the file that routes depend on.
pub struct Context<'a> {
    pub folder: &'a Path,
    pub network: &'a Network,
    pub has_tls: bool,
}

/// `listener` reads an address to listen on, and refuses one that is exposed or taken.
pub fn read(
    bus: &Section,
    context: &Context,
    listener: impl FnOnce(&str) -> Result<SocketAddr, String>,
) -> Result<RoutesConfig, Error> {
    let mut routes = RoutesConfig::default();
    let Some(entry) = bus.entry("routes") else { return Ok(routes) };
    let section = bus.section("routes")?;
    routes.callers = link_keys::read(&section, &["listen", "neighbours", "ca"], routes.callers)?;
    routes.listen = section.get("listen", listener)?;
    let ca = authority(&section, context.folder)?;
    let mut addresses = Vec::new();
    for node in neighbour_nodes(&section)? {
        let unused = |text: &str| unused_address(text, &addresses, routes.listen, context.network);
        let (neighbour, address) = neighbour(node, context, ca.as_ref(), unused)?;
        routes.neighbours.push(neighbour);
        addresses.push(address);
    }
    if routes.listen.is_some() {
        return check_callers(&routes, &section)
            .map(|()| routes)
            .map_err(|it| Error::new(entry.at, it));
    }
    if routes.neighbours.is_empty() {
        let message = "\"routes\" needs \"listen\", for other daemons to call this one, or \
                       \"neighbours\", for it to call them; add one, or remove the key";
        return Err(Error::new(entry.at, message));
    }
    let complaint = "is for daemons that call this one, and none can without \"listen\"; add that, \
                     or move the key into a neighbour";
    section.first_of(&FILTER_KEYS).map_or(Ok(routes), |entry| Err(entry.error(complaint)))
}

/// A neighbour counts as any other caller if it calls from another address, or is taken off the list.
/// So what restricts a neighbour must be stated for callers too, and not left to allow everything.
fn check_callers(routes: &RoutesConfig, section: &Section) -> Result<(), String> {
    for NeighbourConfig { address, link_filters: it, .. } in &routes.neighbours {
        let lists =
            [("import", &it.import, ">"), ("export", &it.export, ">"), ("names", &it.names, ANY)];
        for (key, list, all) in lists {
            if section.entry(key).is_none() && !list.iter().any(|it| it == all) {
                return Err(format!(
                    "the neighbour {address} has a restricted {key:?}, which would not hold if it \
                     called from another address or was taken off the list; say what unlisted \
                     callers may have, with {key:?} beside \"listen\": [] for nothing, or \
                     [{all:?}] for everything"
                ));
            }
        }
    }
    Ok(())
}

fn neighbour_nodes<'a>(routes: &'a Section) -> Result<&'a [Node], Error> {
    let Some(Entry { at, node, .. }) = routes.entry("neighbours") else { return Ok(&[]) };
    let message = match &node.value {
        Value::Null => return Ok(&[]),
        Value::List(nodes) if nodes.len() <= MAX_LINKS => return Ok(nodes),
        Value::List(_) => format!(
            "\"neighbours\" has more than {MAX_LINKS} entries; share them among several daemons"
        ),
        _ => format!("\"neighbours\" is a list, {EXAMPLE}"),
    };
    Err(Error::new(at, message))
}

fn neighbour(
    node: &Node,
    context: &Context,
    default_ca: Option<&FromFile<String>>,
    unused: impl FnOnce(&str) -> Result<HostPort, String>,
) -> Result<(NeighbourConfig, HostPort), Error> {
    let problem = |message: String| Error::new(node.id, message);
    let nameless = || problem(format!("each neighbour needs an \"address\", {EXAMPLE}"));
    let mut section = Section::mapping(node, "in a neighbour", nameless())?;
    files::refuse_inline_token(&section)?;
    let address = section.get("address", unused)?;
    if let Some(address) = &address {
        section.place = format!("in neighbour \"{address}\"");
    }
    let others = ["address", "tokenFile", "ca"];
    let link_filters = link_keys::read(&section, &others, LinkFilters::default())?;
    let address = address.ok_or_else(nameless)?;
    if section.first_of(&["import", "export"]).is_none() {
        return Err(problem(format!(
            "nothing could cross to or from neighbour \"{address}\"; give it \"import\", \
             \"export\" or both, as in `import: [\"FX.>\"]`, or `[\">\"]` for every subject"
        )));
    }
    let token = |entry| files::read(entry, context.folder, tp_net::read_token);
    let neighbour = NeighbourConfig {
        address: address.to_string(),
        link_filters,
        token: section.entry("tokenFile").map(token).transpose()?,
        ca: authority(&section, context.folder)?.or_else(|| default_ca.cloned()),
    };
    if !context.network.insecure && !address.is_loopback() {
        check_protection(&neighbour, context.has_tls).map_err(problem)?;
    }
    Ok((neighbour, address))
}

fn check_protection(neighbour: &NeighbourConfig, has_tls: bool) -> Result<(), String> {
    let token = "\"tokenFile\", with the token of a user of that node";
    let ca = "\"ca\", with the certificate of that node's CA";
    let lacks = match (neighbour.token.is_some(), neighbour.ca.is_some() || has_tls) {
        (true, true) => return Ok(()),
        (false, true) => token.to_owned(),
        (true, false) => ca.to_owned(),
        (false, false) => format!("{token}, and {ca}"),
    };
    Err(format!(
        "neighbour {:?} is beyond loopback, so it needs {lacks}; or add `insecure: true` at the \
         top level to do without",
        neighbour.address
    ))
}

fn unused_address(
    text: &str,
    earlier: &[HostPort],
    listen: Option<SocketAddr>,
    network: &Network,
) -> Result<HostPort, String> {
    let parsed = HostPort::parse(text, Some(DEFAULT_ROUTE_PORT)).ok();
    let parsed = parsed.and_then(|it| Some((network::advertised(&it.host).ok()?, it.port)));
    let address = parsed.map(|(host, port)| HostPort { host, port }).ok_or(format!(
        "write the other daemon's HOST:PORT, such as london:{DEFAULT_ROUTE_PORT} or \
         \"[::1]:{DEFAULT_ROUTE_PORT}\", or its host alone for that port"
    ))?;
    if earlier.iter().any(|it| it.port == address.port && has_host(it, &address.host)) {
        Err("this neighbour is listed twice; join the two entries".to_owned())
    } else if listen.is_some_and(|listen| reaches(&address, listen, network)) {
        Err("this is the node's own routes.listen, and a daemon cannot be its own neighbour; \
             write the address of the other network's daemon"
            .to_owned())
    } else {
        Ok(address)
    }
}

fn has_host(address: &HostPort, host: &str) -> bool {
    let is_same_ip = parse_ip(host).is_some_and(|ip| Some(ip.to_canonical()) == address.ip());
    is_same_ip || address.host.eq_ignore_ascii_case(host)
}

/// Whether an address is known, without a DNS lookup, to be this listener of the node.
fn reaches(address: &HostPort, listener: SocketAddr, node: &Network) -> bool {
    let (bound, host) = (listener.ip().to_canonical(), node.host.to_canonical());
    let accepts = |ip: IpAddr| {
        let is_own = ip.is_loopback() || ip == host;
        ip == bound || (bound.is_unspecified() && is_own && (ip.is_ipv4() || bound.is_ipv6()))
    };
    let is_advertised = node.advertise.as_ref().is_some_and(|name| has_host(address, name));
    address.port == listener.port()
        && (address.ip().is_some_and(accepts) || (is_advertised && accepts(host)))
}

fn authority(section: &Section, folder: &Path) -> Result<Option<FromFile<String>>, Error> {
    let pem = |path: &Path| {
        Credentials::default().trust(path)?;
        files::text(path)
    };
    section.entry("ca").map(|entry| files::read(entry, folder, pem)).transpose()
}

fn filter(text: &str) -> Result<(), String> {
    check_filter(text)?;
    if !is_control(text.as_bytes()) {
        return Ok(());
    }
    Err(format!(
        "the filter {text:?} is reserved, as are most that begin with _, so remove it; replies \
         cross by themselves, and \"names\" and \"groups\" govern certified delivery and groups"
    ))
}

pub fn show(f: &mut fmt::Formatter<'_>, routes: &RoutesConfig, has_tls: bool) -> fmt::Result {
    let show_link_filters = |f: &mut fmt::Formatter<'_>, indent: &str, link_filters| {
        link_keys::show(link_filters).iter().try_for_each(|(k, v)| writeln!(f, "{indent}{k}: {v}"))
    };
    if *routes == RoutesConfig::default() {
        return Ok(());
    }
    writeln!(f, "  routes:")?;
    if let Some(listen) = routes.listen {
        writeln!(f, "    listen: {}", quote(listen))?;
        show_link_filters(f, "    ", &routes.callers)?;
    }
    writeln!(f, "    neighbours:{}", if routes.neighbours.is_empty() { " []" } else { "" })?;
    for NeighbourConfig { address, link_filters, token, ca } in &routes.neighbours {
        writeln!(f, "      - address: {}", quote(address))?;
        show_link_filters(f, "        ", link_filters)?;
        if let Some((path, _)) = token {
            writeln!(f, "        tokenFile: {}", quote(path.display()))?;
        }
        match ca {
            Some((path, _)) => writeln!(f, "        ca: {}", quote(path.display()))?,
            None if has_tls => writeln!(f, "        # no ca, so those in tls.cert are trusted")?,
            None => writeln!(f, "        # no ca and no tls, so it is called in plain text")?,
        }
    }
    Ok(())
}
