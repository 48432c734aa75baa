//! The `users` key: who may sign in, and what each is granted.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use serde_json::json;
use tp_net::access::{ANY, BusGrant, User};
use tp_proto::bus::BUS_NAME;
use tp_proto::bus::republished::TRAILER_PREFIX;
use tp_proto::bus::{ADVISORY_PREFIX, Scope, participant};
use tp_proto::subject::{Filter, Filters, check_name};

use super::section::{Entry, Problem, Section, nearest};
use super::yaml::{Node, Value};
use super::{StreamConfig, lists, scalar, security, values};

const MAX_USERS: usize = 1024;
const KEYS: &[&str] =
    &["name", "tokenFile", "publish", "subscribe", "groups", "names", "bus", "admin", "monitor"];
const EXAMPLE: &str = "as in `- {name: feed, tokenFile: feed.token}`";

/// Gives the users, and the path of each one's token.
pub fn read(
    entry: Entry,
    folder: &Path,
    streams: &[StreamConfig],
) -> Result<(Vec<User>, Vec<PathBuf>), Problem> {
    let problem = |message| Err(Problem { at: entry.at, message });
    let nodes = match &entry.node.value {
        Value::List(nodes) if nodes.len() <= MAX_USERS => nodes,
        Value::List(_) => return problem(format!("a node has at most {MAX_USERS} users")),
        Value::Null => {
            let advice = "list them, write `users: []` to let nobody in, or remove the key to let \
                          anybody in";
            return problem(format!("\"users\" has no value; {advice}"));
        }
        _ => return problem(format!("\"users\" is a list, {EXAMPLE}")),
    };
    let streams: Vec<_> = streams.iter().map(|stream| stream.name.as_str()).collect();
    let (mut users, mut paths) = (Vec::new(), Vec::new());
    for node in nodes {
        let (user, path) = read_user(node, folder, &streams, &users)?;
        users.push(user);
        paths.push(path);
    }
    Ok((users, paths))
}

fn read_user(
    node: &Node,
    folder: &Path,
    streams: &[&str],
    earlier: &[User],
) -> Result<(User, PathBuf), Problem> {
    let incomplete = || Problem {
        at: node.id,
        message: format!("each user needs a \"name\" and a \"tokenFile\", {EXAMPLE}"),
    };
    if !matches!(node.value, Value::Map(_)) {
        return Err(incomplete());
    }
    let mut section = Section::new(Some(node), "in a user")?;
    security::refuse_written_token(&section)?;
    let name = section.get("name", |text| match earlier.iter().any(|user| user.name == text) {
        true => Err("this name is used twice, so rename or remove one".to_owned()),
        false if text == BUS_NAME => {
            Err("the bus daemon signs in under this name, so choose another".to_owned())
        }
        false => values::name(text),
    })?;
    if let Some(name) = &name {
        section.place = format!("in user {name:?}");
    }
    section.allow(KEYS)?;
    let (name, token_file) = name.zip(section.entry("tokenFile")).ok_or_else(incomplete)?;
    let (path, token) = security::file(&section, token_file, folder, tp_net::read_token)?;
    let token = tp_net::hash_token(token.reveal());
    if let Some(User { name: other, .. }) = earlier.iter().find(|user| user.token == token) {
        let message =
            format!("this token is used twice, by {other:?} and {name:?}; give each user its own");
        return Err(Problem { at: token_file.at, message });
    }
    let user = User {
        name,
        token,
        publish: grants(&section, "publish", streams)?,
        subscribe: grants(&section, "subscribe", streams)?,
        groups: lists::names(&section, "groups", |it| {
            check_name("dedup group", it.as_bytes()).map(drop)
        })?,
        names: lists::names(&section, "names", |it| {
            check_name("subscriber name", it.as_bytes()).map(drop)
        })?,
        bus: bus_grant(&section)?,
        admin: section.get("admin", values::flag)?.unwrap_or(false),
        monitor: section.get("monitor", values::flag)?.unwrap_or(false),
    };
    Ok((user, path))
}

fn grants(
    user: &Section,
    key: &str,
    streams: &[&str],
) -> Result<BTreeMap<String, Vec<String>>, Problem> {
    let mut grants = BTreeMap::new();
    let Some(entry) = user.entry(key) else { return Ok(grants) };
    let place = format!("in {key:?} {}", user.place);
    if !matches!(entry.node.value, Value::Map(_)) {
        let advice = format!("as in `{key}: {{trades: [\"STOCK.>\"]}}`");
        let message = format!("expected filters by stream {place}, {advice}");
        return Err(Problem { at: entry.at, message });
    }
    let section = Section::new(Some(entry.node), &place)?;
    for entry in section.entries() {
        if entry.key != ANY && !streams.contains(&entry.key) {
            let advice = match nearest(entry.key, streams) {
                Some(stream) => format!("did you mean {stream:?}?"),
                None => "name one that is under \"streams\", or \"*\" for all".to_owned(),
            };
            let message = format!("unknown stream {:?} {place}; {advice}", entry.key);
            return Err(Problem { at: entry.at, message });
        }
        let filters = lists::read(&section, entry, "[\"STOCK.>\"]", |text| {
            text.parse::<Filter>().map(drop).map_err(|error| error.to_string())
        })?;
        grants.entry(entry.key.to_owned()).or_insert(filters);
    }
    // A worker takes a stream's own filters and those for every stream as one set.
    for (stream, own) in grants.iter().filter(|(_, own)| !own.is_empty()) {
        let shared = grants.get(ANY).filter(|_| stream != ANY).into_iter().flatten();
        Filters::parse(own.iter().chain(shared)).map_err(|error| Problem {
            at: entry.at,
            message: format!("bad filters for {stream:?} {place}; {error}"),
        })?;
    }
    Ok(grants)
}

fn bus_grant(user: &Section) -> Result<BusGrant, Problem> {
    let Some(entry) = user.entry("bus") else { return Ok(BusGrant::default()) };
    let place = format!("in \"bus\" {}", user.place);
    if !matches!(entry.node.value, Value::Map(_)) {
        let advice = "as in `bus: {publish: [\"STOCK.>\"], subscribe: [\">\"]}`";
        let message = format!("expected lists of filters {place}, {advice}");
        return Err(Problem { at: entry.at, message });
    }
    let section = Section::new(Some(entry.node), &place)?;
    section.allow(&["publish", "subscribe", "names", "groups"])?;
    let filters = |key| -> Result<Vec<String>, Problem> {
        let Some(entry) = section.entry(key) else { return Ok(Vec::new()) };
        let filters = lists::read(&section, entry, "[\"STOCK.>\"]", |text| bus_filter(key, text))?;
        if !filters.is_empty() {
            Filters::parse(&filters).map_err(|error| Problem {
                at: entry.at,
                message: format!("bad filters for {key:?} {place}; {error}"),
            })?;
        }
        Ok(filters)
    };
    let names = |key| lists::names(&section, key, participant::check_name);
    Ok(BusGrant {
        publish: filters("publish")?,
        subscribe: filters("subscribe")?,
        names: names("names")?,
        groups: names("groups")?,
    })
}

/// Refuses a filter that could grant nothing.
fn bus_filter(key: &str, text: &str) -> Result<(), String> {
    text.parse::<Filter>().map_err(|error| error.to_string())?;
    let is_a_daemons = text.starts_with(ADVISORY_PREFIX) || text.starts_with(TRAILER_PREFIX);
    if Scope::listen_to(text).is_ok() && !(key == "publish" && is_a_daemons) {
        return Ok(());
    }
    Err("of the subjects that begin with _, a user can be granted _LOCAL.… and can subscribe to \
         _RV.… and _STREAM.…; replies need no grant"
        .to_owned())
}

pub fn show(f: &mut fmt::Formatter<'_>, users: &[User], tokens: &[PathBuf]) -> fmt::Result {
    writeln!(f, "users:{}", if users.is_empty() { " []" } else { "" })?;
    for (user, token) in users.iter().zip(tokens) {
        writeln!(f, "  - name: {}", scalar(&user.name))?;
        writeln!(f, "    tokenFile: {}", scalar(token.display()))?;
        for (key, grants) in [("publish", &user.publish), ("subscribe", &user.subscribe)] {
            writeln!(f, "    {key}:{}", if grants.is_empty() { " {}" } else { "" })?;
            for (stream, filters) in grants {
                writeln!(f, "      {}: {}", scalar(stream), json!(filters))?;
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
