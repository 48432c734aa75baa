//! The `routes` key of `bus`.

use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde_json::json;
use tp_net::Credentials;
use tp_proto::bus::participant;
use tp_proto::subject::Filter;
use tp_proto::token::Token;
use tp_runtime::config::forwarding::{
    LinkFilters, MAX_LINK_FILTERS_ENTRIES, MAX_LINKS, RouteSettings,
};

use super::address::Address;
use super::network::Network;
use super::section::{Entry, Problem, Section};
use super::yaml::{Node, Value};
use super::{lists, scalar, security};

const KEYS: &[&str] = &["listen", "neighbours", "ca", "import", "export", "names", "groups"];
const NEIGHBOUR_KEYS: &[&str] =
    &["address", "tokenFile", "ca", "import", "export", "names", "groups"];
const LINK_FILTERS_KEYS: [&str; 4] = ["import", "export", "names", "groups"];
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

/// A file's path, which is kept only to be shown, and its contents.
type FromFile<T> = (PathBuf, T);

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
    pub fn caller_differences(&self, other: &Self) -> Vec<&'static str> {
        differences(&self.callers, &other.callers).collect()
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
    pub fn differences(&self, other: &Self) -> Vec<&'static str> {
        differences(&self.link_filters, &other.link_filters)
            .chain((self.token() != other.token()).then_some("tokenFile"))
            .chain((self.ca() != other.ca()).then_some("ca"))
            .collect()
    }
}

fn by_key(link_filters: &LinkFilters) -> impl Iterator<Item = (&'static str, &Vec<String>)> {
    let LinkFilters { import, export, names, groups } = link_filters;
    LINK_FILTERS_KEYS.into_iter().zip([import, export, names, groups])
}

fn differences(ours: &LinkFilters, theirs: &LinkFilters) -> impl Iterator<Item = &'static str> {
    by_key(ours).zip(by_key(theirs)).filter(|(ours, theirs)| ours != theirs).map(|it| it.0.0)
}

/// What the rest of the file says that bears on routes.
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
) -> Result<RoutesConfig, Problem> {
    let mut routes = RoutesConfig::default();
    let Some(entry) = bus.entry("routes") else { return Ok(routes) };
    let section = bus.section("routes")?;
    section.allow(KEYS)?;
    routes.listen = section.get("listen", listener)?;
    routes.callers = link_filters(&section, routes.callers)?;
    let ca = authority(&section, context.folder)?;
    let mut addresses = Vec::new();
    for node in neighbour_nodes(&section)? {
        let unused = |text: &str| unused_address(text, &addresses, routes.listen, context.network);
        let (neighbour, address) = neighbour(node, context, ca.as_ref(), unused)?;
        routes.neighbours.push(neighbour);
        addresses.push(address);
    }
    if routes.listen.is_some() {
        return Ok(routes);
    }
    if routes.neighbours.is_empty() {
        let message = "\"routes\" needs \"listen\", for other daemons to call this one, or \
                       \"neighbours\", for it to call them; add one, or remove the key";
        return Err(Problem { at: entry.at, message: message.to_owned() });
    }
    let Some(Entry { key, at, .. }) =
        LINK_FILTERS_KEYS.into_iter().find_map(|it| section.entry(it))
    else {
        return Ok(routes);
    };
    let message = format!(
        "{key:?} in \"routes\" is for daemons that call this one, and none can without \
         \"listen\"; add that, or move the key into a neighbour"
    );
    Err(Problem { at, message })
}

fn neighbour_nodes<'a>(routes: &Section<'a>) -> Result<&'a [Node], Problem> {
    let Some(Entry { at, node, .. }) = routes.entry("neighbours") else { return Ok(&[]) };
    let message = match &node.value {
        Value::Null => return Ok(&[]),
        Value::List(nodes) if nodes.len() <= MAX_LINKS => return Ok(nodes),
        Value::List(_) => format!(
            "\"neighbours\" has more than {MAX_LINKS} entries; share them among several daemons"
        ),
        _ => format!("\"neighbours\" is a list, {EXAMPLE}"),
    };
    Err(Problem { at, message })
}

fn neighbour(
    node: &Node,
    context: &Context,
    default_ca: Option<&FromFile<String>>,
    unused: impl FnOnce(&str) -> Result<Address, String>,
) -> Result<(NeighbourConfig, Address), Problem> {
    let problem = |message| Problem { at: node.id, message };
    let nameless = || problem(format!("each neighbour needs an \"address\", {EXAMPLE}"));
    if !matches!(node.value, Value::Map(_)) {
        return Err(nameless());
    }
    let mut section = Section::new(Some(node), "in a neighbour")?;
    security::refuse_written_token(&section)?;
    let address = section.get("address", unused)?;
    if let Some(address) = &address {
        section.place = format!("in neighbour \"{address}\"");
    }
    section.allow(NEIGHBOUR_KEYS)?;
    let address = address.ok_or_else(nameless)?;
    if section.entry("import").or(section.entry("export")).is_none() {
        return Err(problem(format!(
            "nothing could cross to or from neighbour \"{address}\"; give it \"import\", \
             \"export\" or both, as in `import: [\"FX.>\"]`, or `[\">\"]` for every subject"
        )));
    }
    let token = |entry| security::file(&section, entry, context.folder, tp_net::read_token);
    let neighbour = NeighbourConfig {
        address: address.to_string(),
        link_filters: link_filters(&section, LinkFilters::default())?,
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
    earlier: &[Address],
    listen: Option<SocketAddr>,
    network: &Network,
) -> Result<Address, String> {
    let address: Address = text.parse()?;
    if earlier.iter().any(|it| it.is_same(&address)) {
        Err("this neighbour is listed twice; join the two entries".to_owned())
    } else if listen.is_some_and(|listen| address.reaches(listen, network)) {
        Err("this is the node's own routes.listen, and a daemon cannot be its own neighbour; \
             write the address of the other network's daemon"
            .to_owned())
    } else {
        Ok(address)
    }
}

fn authority(section: &Section, folder: &Path) -> Result<Option<FromFile<String>>, Problem> {
    let pem = |path: &Path| {
        Credentials::default().trust(path)?;
        tp_net::read_file(path).map(|it| String::from_utf8_lossy(&it).into_owned())
    };
    section.entry("ca").map(|entry| security::file(section, entry, folder, pem)).transpose()
}

fn link_filters(section: &Section, default: LinkFilters) -> Result<LinkFilters, Problem> {
    let read = |key, default, list: &dyn Fn(Entry) -> Result<Vec<String>, Problem>| {
        section.entry(key).map_or(Ok(default), |entry| {
            lists::at_most(MAX_LINK_FILTERS_ENTRIES, list(entry)?, section, entry)
        })
    };
    let filters = |entry: Entry| lists::read(section, entry, "[\"STOCK.>\"]", filter);
    let names = |entry: Entry| lists::names(section, entry.key, participant::check_name);
    Ok(LinkFilters {
        import: read("import", default.import, &filters)?,
        export: read("export", default.export, &filters)?,
        names: read("names", default.names, &names)?,
        groups: read("groups", default.groups, &names)?,
    })
}

fn filter(text: &str) -> Result<(), String> {
    text.parse::<Filter>().map_err(|error| error.to_string())?;
    if !text.starts_with('_') {
        return Ok(());
    }
    Err(format!(
        "the filter {text:?} is reserved, as is any that begins with _, so remove it; replies \
         cross by themselves, and \"names\" and \"groups\" govern certified delivery and groups"
    ))
}

pub fn show(f: &mut fmt::Formatter<'_>, routes: &RoutesConfig, has_tls: bool) -> fmt::Result {
    let show_link_filters = |f: &mut fmt::Formatter<'_>, indent: &str, link_filters| {
        by_key(link_filters)
            .try_for_each(|(key, list)| writeln!(f, "{indent}{key}: {}", json!(list)))
    };
    if *routes == RoutesConfig::default() {
        return Ok(());
    }
    writeln!(f, "  routes:")?;
    if let Some(listen) = routes.listen {
        writeln!(f, "    listen: {}", scalar(listen))?;
        show_link_filters(f, "    ", &routes.callers)?;
    }
    writeln!(f, "    neighbours:{}", if routes.neighbours.is_empty() { " []" } else { "" })?;
    for NeighbourConfig { address, link_filters, token, ca } in &routes.neighbours {
        writeln!(f, "      - address: {}", scalar(address))?;
        show_link_filters(f, "        ", link_filters)?;
        if let Some((path, _)) = token {
            writeln!(f, "        tokenFile: {}", scalar(path.display()))?;
        }
        match ca {
            Some((path, _)) => writeln!(f, "        ca: {}", scalar(path.display()))?,
            None if has_tls => writeln!(f, "        # no ca, so those in tls.cert are trusted")?,
            None => writeln!(f, "        # no ca and no tls, so it is called in plain text")?,
        }
    }
    Ok(())
}
