//! Reads the `users` key of `ems.yaml`: who may sign in, and what each user is allowed to do.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use serde_json::json;
use tp_net::access::{ANY, BusGrant, User};
use tp_proto::bus::republished::TRAILER_PREFIX;
use tp_proto::bus::{ADVISORY_PREFIX, BUS_NAME, Scope};
use tp_proto::subject::{Filters, check_name};
use tp_runtime::control::{ARCHIVER_NAME, GATEWAY_NAME};

use super::files;
use super::section::{Entry, Error, Section};
use super::serde_keys::{keys, list, scalar};
use super::streams::StreamConfig;
use super::values::{self, FILTERS, NAMES, check_bus_name, check_filter, nearest};
use super::yaml::{Node, Value, quote};

const MAX_USERS: usize = 1024;
const EXAMPLE: &str = "as in `- {name: feed, tokenFile: feed.token}`";

keys! {
    mod user_keys for User {
        groups: Vec<String> = list(NAMES, usize::MAX, |it| name_or_any("dedup group", it));
        names: Vec<String> = list(NAMES, usize::MAX, |it| name_or_any("subscriber name", it));
        admin: bool = scalar(values::flag);
        monitor: bool = scalar(values::flag);
    }
}

keys! {
    mod bus_keys for BusGrant {
        publish: Vec<String> = list(FILTERS, usize::MAX, |it| bus_filter("publish", it));
        subscribe: Vec<String> = list(FILTERS, usize::MAX, |it| bus_filter("subscribe", it));
        names: Vec<String> = list(NAMES, usize::MAX, check_bus_name);
        groups: Vec<String> = list(NAMES, usize::MAX, check_bus_name);
    }
}

/// Gives the users, and the path of each one's token.
pub fn read(
    entry: Entry,
    folder: &Path,
    streams: &[StreamConfig],
) -> Result<(Vec<User>, Vec<PathBuf>), Error> {
    let refuse = |message: &str| Err(Error::new(entry.at, message));
    let nodes = match &entry.node.value {
        Value::List(nodes) if nodes.len() <= MAX_USERS => nodes,
        Value::List(_) => return refuse(&format!("a node has at most {MAX_USERS} users")),
        Value::Null => {
            let advice = "list them, write `users: []` to let nobody in, or remove the key to let \
                          anybody in";
            return refuse(&format!("\"users\" has no value; {advice}"));
        }
        _ => return refuse(&format!("\"users\" is a list, {EXAMPLE}")),
    };
    let streams: Vec<_> = streams.iter().map(|stream| stream.name.as_str()).collect();
    let mut all = (Vec::new(), Vec::new());
    for node in nodes {
        all.extend([read_user(node, folder, &streams, &all.0)?]);
    }
    Ok(all)
}

fn read_user(
    node: &Node,
    folder: &Path,
    streams: &[&str],
    earlier: &[User],
) -> Result<(User, PathBuf), Error> {
    let incomplete = || {
        Error::new(node.id, format!("each user needs a \"name\" and a \"tokenFile\", {EXAMPLE}"))
    };
    let mut section = Section::mapping(node, "in a user", incomplete())?;
    files::refuse_inline_token(&section)?;
    let name = section.get("name", |text| match earlier.iter().any(|user| user.name == text) {
        true => Err("this name is used twice, so rename or remove one".to_owned()),
        false if text == GATEWAY_NAME => {
            Err("a kdb+ gateway signs in under this name, so choose another".to_owned())
        }
        false if text == ARCHIVER_NAME => {
            Err("an archiver signs in under this name, so choose another".to_owned())
        }
        false if text == BUS_NAME => {
            Err("the bus daemon signs in under this name, so choose another".to_owned())
        }
        false => values::name(text),
    })?;
    if let Some(name) = &name {
        section.place = format!("in user {name:?}");
    }
    let others = ["name", "tokenFile", "publish", "subscribe", "bus"];
    let user = user_keys::read(&section, &others, User::default())?;
    let (name, token_file) = name.zip(section.entry("tokenFile")).ok_or_else(incomplete)?;
    let (path, token) = files::read(token_file, folder, tp_net::read_token)?;
    let token = tp_net::hash_token(token.reveal());
    if let Some(User { name: other, .. }) = earlier.iter().find(|user| user.token == token) {
        let message =
            format!("this token is used twice, by {other:?} and {name:?}; give each user its own");
        return Err(Error::new(token_file.at, message));
    }
    let grants = |key| section.entry(key).map_or(Ok(BTreeMap::new()), |it| grants(it, streams));
    let (publish, subscribe) = (grants("publish")?, grants("subscribe")?);
    let bus = section.entry("bus").map(bus_grant).transpose()?.unwrap_or_default();
    Ok((User { name, token, publish, subscribe, bus, ..user }, path))
}

fn grants(entry: Entry, streams: &[&str]) -> Result<BTreeMap<String, Vec<String>>, Error> {
    let Entry { key, at, node, place } = entry;
    let place = format!("in {key:?} {place}");
    let example = format!("as in `{key}: {{trades: [\"STOCK.>\"]}}`");
    let error = Error::new(at, format!("expected filters by stream {place}, {example}"));
    let mut grants = BTreeMap::new();
    for entry @ Entry { key, at, .. } in Section::mapping(node, &place, error)?.entries() {
        if key != ANY && !streams.contains(&key) {
            let advice = match nearest(key, streams) {
                Some(stream) => format!("did you mean {stream:?}?"),
                None => "name one that is under \"streams\", or \"*\" for all".to_owned(),
            };
            return Err(Error::new(at, format!("unknown stream {key:?} {place}; {advice}")));
        }
        grants.entry(key.to_owned()).or_insert(list(entry, FILTERS, usize::MAX, check_filter)?);
    }
    // A worker takes a stream's own filters and those for every stream as one set.
    for (stream, own) in grants.iter().filter(|(_, own)| !own.is_empty()) {
        let shared = grants.get(ANY).filter(|_| stream != ANY).into_iter().flatten();
        Filters::parse(own.iter().chain(shared))
            .map_err(|why| Error::new(at, format!("bad filters for {stream:?} {place}; {why}")))?;
    }
    Ok(grants)
}

fn bus_grant(entry: Entry) -> Result<BusGrant, Error> {
    let place = format!("in \"bus\" {}", entry.place);
    let example = "as in `bus: {publish: [\"STOCK.>\"], subscribe: [\">\"]}`";
    let error = Error::new(entry.at, format!("expected lists of filters {place}, {example}"));
    let section = Section::mapping(entry.node, &place, error)?;
    let grant = bus_keys::read(&section, &[], BusGrant::default())?;
    for (key, filters) in [("publish", &grant.publish), ("subscribe", &grant.subscribe)] {
        if let Some(Entry { at, .. }) = section.entry(key).filter(|_| !filters.is_empty()) {
            Filters::parse(filters)
                .map_err(|why| Error::new(at, format!("bad filters for {key:?} {place}; {why}")))?;
        }
    }
    Ok(grant)
}

fn name_or_any(kind: &'static str, text: &str) -> Result<(), String> {
    let check = || check_name(kind, text.as_bytes()).map(drop).map_err(|it| it.to_string());
    if text == ANY { Ok(()) } else { check() }
}

/// Refuses a filter that could grant nothing.
fn bus_filter(key: &str, text: &str) -> Result<(), String> {
    check_filter(text)?;
    let only_daemons_send = text.starts_with(ADVISORY_PREFIX) || text.starts_with(TRAILER_PREFIX);
    if Scope::listen_to(text).is_ok() && !(key == "publish" && only_daemons_send) {
        return Ok(());
    }
    Err("of the subjects that begin with _, a user can be granted _LOCAL.… and those of \
         Rendezvous's libraries, such as _RVFT.…, and can subscribe to _RV.… and _STREAM.…; replies need no grant"
        .to_owned())
}

pub fn show(f: &mut fmt::Formatter<'_>, users: &[User], tokens: &[PathBuf]) -> fmt::Result {
    writeln!(f, "users:{}", if users.is_empty() { " []" } else { "" })?;
    for (user, token) in users.iter().zip(tokens) {
        writeln!(f, "  - name: {}", quote(&user.name))?;
        writeln!(f, "    tokenFile: {}", quote(token.display()))?;
        for (key, grants) in [("publish", &user.publish), ("subscribe", &user.subscribe)] {
            writeln!(f, "    {key}:{}", if grants.is_empty() { " {}" } else { "" })?;
            for (stream, filters) in grants {
                writeln!(f, "      {}: {}", quote(stream), json!(filters))?;
            }
        }
        writeln!(f, "    groups: {}\n    names: {}", json!(user.groups), json!(user.names))?;
        let BusGrant { publish, subscribe, names, groups } = &user.bus;
        write!(f, "    bus: {{publish: {}, subscribe: {}", json!(publish), json!(subscribe))?;
        writeln!(f, ", names: {}, groups: {}}}", json!(names), json!(groups))?;
        writeln!(f, "    admin: {}\n    monitor: {}", user.admin, user.monitor)?;
    }
    Ok(())
}
