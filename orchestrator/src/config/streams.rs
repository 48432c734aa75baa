//! Reads the `streams` and `defaults` keys of `ems.yaml`.
//!
//! A new worker setting is one more line in `worker_keys`. `defaults`, `tpo check` and
//! `tpo reload` all follow from that.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use tp_log::settings::{
    Deliver, MAX_MESSAGE_SIZE_RANGE, MAX_TOPICS_RANGE, Retention, RollSchedule, SEGMENT_SIZE_RANGE,
    StreamSettings,
};
use tp_log::silence::Silence;
use tp_runtime::config::jetstream::{MAX_REPLICAS, Replication};

use super::archive;
use super::bridging::{self, Bridging};
use super::kdb::{self, KdbConfig};
use super::network::{self, Network};
use super::retention_and_roll::{
    self, expiry, retention, roll, show_expiry, show_retention, show_roll,
};
use super::section::{Entry, Error, Section};
use super::serde_keys::{self, keys, scalar};
use super::silence::{show_silence, silence};
use super::tables;
use super::values::{self, show_deliver, show_duration, show_size, size};
use super::yaml::{Node, Value};

const MAX_STREAMS: usize = 1024;

/// One stream of a node.
#[derive(Clone, Debug, PartialEq)]
pub struct StreamConfig {
    pub name: String,
    /// `None` means any free port.
    pub port: Option<u16>,
    pub settings: StreamSettings,
    pub bridging: Bridging,
    pub kdb: Option<KdbConfig>,
    /// Only a stream with `replicas` has one.
    pub replication: Option<Replication>,
}

keys! {
    mod worker_keys for StreamSettings {
        buffer_size: u64 = scalar(values::count) => |it| it.to_string();
        buffer_bytes: u64 = scalar(|it| size(it, 1..=1 << 40)) => show_size;
        buffer_purge_ratio: f64 = scalar(values::ratio) => |it| it.to_string();
        checkpoint_freq: Duration = scalar(values::duration) => show_duration;
        tp_pub_ack: bool = scalar(values::flag) => |it| it.to_string();
        deliver: Deliver = scalar(values::deliver) => |it| show_deliver(it).to_owned();
        segment_size: u64 = scalar(|it| size(it, SEGMENT_SIZE_RANGE)) => show_size;
        max_message_size: u64 = scalar(|it| size(it, MAX_MESSAGE_SIZE_RANGE)) => show_size;
        max_topics: u64 = scalar(max_topics) => |it| it.to_string();
        retention: Retention = retention() => |it| show_retention(&it);
        roll: Option<RollSchedule> = roll() => |it| show_roll(it.as_ref());
        dedup_expiry: Option<Duration> = expiry() => show_expiry;
        silence: Option<Silence> = silence() => show_silence;
        replicas: u8 = scalar(replicas) => |it| it.to_string();
    }
}

impl StreamConfig {
    /// The keys whose values differ, of those that take a new worker to apply.
    pub fn differences(&self, new: &Self) -> Vec<String> {
        let is_moved =
            matches!((&self.replication, &new.replication), (Some(a), Some(b)) if a != b);
        let keys = [
            (self.port != new.port).then_some("port"),
            is_moved.then_some("jetstream"),
            (self.settings.tables != new.settings.tables).then_some("tables"),
            (self.settings.has_q_days != new.settings.has_q_days).then_some("kdb"),
            (self.settings.archive != new.settings.archive).then_some("archive"),
        ];
        let settings = serde_keys::differences(show(&self.settings), show(&new.settings));
        keys.into_iter().flatten().map(str::to_owned).chain(settings).collect()
    }
}

fn max_topics(text: &str) -> Result<u64, String> {
    let (count, most) = (values::count(text)?, MAX_TOPICS_RANGE.end());
    MAX_TOPICS_RANGE.contains(&count).then_some(count).ok_or(format!("write at most {most}"))
}

pub fn show(settings: &StreamSettings) -> Vec<(String, String)> {
    worker_keys::show(settings)
}

/// The keys that may be in a stream or in `defaults`.
fn shared_keys() -> Vec<String> {
    let settings = show(&StreamSettings::default()).into_iter().map(|(key, _)| key);
    settings.chain(bridging::KEYS.into_iter().chain(["tables"]).map(str::to_owned)).collect()
}

/// A stream's key at the top level is spelt correctly, so it needs other advice than a spelling.
pub fn refuse_stray_settings(top: &Section) -> Result<(), Error> {
    ["kdb", "archive"].iter().try_for_each(|key| top.refuse(key, "move it into a stream"))?;
    let stray = shared_keys().iter().find_map(|key| top.entry(key));
    let Some(Entry { key, at, place, .. }) = stray else { return Ok(()) };
    let advice = "move it into a stream, or under \"defaults\"";
    Err(Error::new(at, format!("unknown key {key:?} {place}; {advice}")))
}

pub fn read(
    top: &Section,
    folder: &Path,
    network: &Network,
    replication: Option<&Replication>,
) -> Result<Vec<StreamConfig>, Error> {
    let (defaults, has_bus) = (top.section("defaults")?, top.entry("bus").is_some());
    let shared = shared_keys();
    let keys = Vec::from_iter(
        ["name", "port", "kdb", "archive"].into_iter().chain(shared.iter().map(|it| &**it)),
    );
    let read_over = |section: &Section, keys: &[&str], (settings, bridging)| {
        section.allow(keys)?;
        let mut settings = worker_keys::read(section, keys, settings)?;
        if let Some(entry) = section.entry("tables") {
            settings.tables = tables::read(entry, folder)?;
        }
        retention_and_roll::check_keep_unread(section, &settings.retention)?;
        Ok::<_, Error>((settings, bridging::read(section, keys, bridging, has_bus)?))
    };
    let inherited = read_over(&defaults, &keys[4..], Default::default())?;
    let mut streams = Vec::<StreamConfig>::new();
    for node in stream_nodes(top)? {
        let nameless =
            || Error::new(node.id, "each stream needs a \"name\" key, as in `- name: trades`");
        let mut section = Section::mapping(node, "in a stream", nameless())?;
        let name = section.get("name", |text| unused_name(text, &streams))?;
        if let Some(name) = &name {
            section.place = format!("in stream {name:?}");
        }
        // This comes first so that a misspelt "name" is reported as that, not as a missing one.
        let (mut settings, bridging) = read_over(&section, &keys, inherited.clone())?;
        let name = name.ok_or_else(nameless)?;
        let port = section.get("port", |it| unused_port(it, &streams, network))?;
        let port = port.filter(|port| *port != 0);
        let replication = replication.filter(|_| settings.replicas > 0).cloned();
        let listener = |text: &str| {
            let may_expose = network::may_expose(top, network.insecure);
            let address = network::listener(text, network.host, may_expose)?;
            let own = port.filter(|it| network::collide(address, (network.host, *it).into()));
            let owner =
                port_owner(address, &streams, network).or(own.map(|_| "its own `port`".into()));
            owner.map_or(Ok(address), |owner| Err(network::used_twice(&owner)))
        };
        let tables = if section.entry("tables").is_some() { &section } else { &defaults };
        let kdb = kdb::read((&section, &name), tables, folder, &mut settings, listener)?;
        let log = |it: &Option<KdbConfig>| it.as_ref().map(|it| it.log.clone());
        if let Some(other) = streams.iter().find(|it| kdb.is_some() && log(&it.kdb) == log(&kdb)) {
            section.refuse(
                "kdb",
                &format!("stream {:?} has the same \"log\"; change one", other.name),
            )?;
        }
        settings.archive = archive::read(&section, folder, &settings, &streams)?;
        let stream = StreamConfig { name, port, settings, bridging, kdb, replication };
        if let Some((keys, complaint)) = conflict(&stream) {
            // A conflicting key may come from `defaults`, so report one that the stream has.
            let at = section.first_of(keys).map_or(node.id, |it| it.at);
            return Err(Error::new(at, format!("{:?} {} {complaint}", keys[0], section.place)));
        }
        streams.push(stream);
    }
    Ok(streams)
}

fn stream_nodes<'a>(top: &'a Section) -> Result<&'a [Node], Error> {
    let Some(Entry { at, node, .. }) = top.entry("streams") else { return Ok(&[]) };
    let message = match &node.value {
        Value::Null => return Ok(&[]),
        Value::List(nodes) if nodes.len() <= MAX_STREAMS => return Ok(nodes),
        Value::List(_) => format!("a node runs at most {MAX_STREAMS} streams"),
        _ => format!("\"streams\" is a list, as in `- name: trades`, not {node}"),
    };
    Err(Error::new(at, message))
}

/// Finds settings that cannot work together. Gives their keys, and the complaint about the first.
fn conflict(stream: &StreamConfig) -> Option<(&'static [&'static str], &'static str)> {
    let StreamConfig { settings, bridging, replication, .. } = stream;
    let is_written = settings.deliver == Deliver::Written;
    if bridging.republish && is_written {
        let complaint = "cannot go with `deliver: written`, since it sends only durable messages; \
                         set `deliver: durable` or `republish: false`";
        Some((&["republish", "deliver"], complaint))
    } else if !bridging.capture.is_empty() && !settings.tp_pub_ack {
        let complaint = "cannot go with `tpPubAck: false`, since it could not tell what was \
                         stored; set `tpPubAck: true` or `capture: []`";
        Some((&["capture", "tpPubAck"], complaint))
    } else if settings.replicas > 0 && replication.is_none() {
        let complaint =
            "needs NATS; add `jetstream: {servers: [\"tls://HOST:4222\"]}` at the top level";
        Some((&["replicas"], complaint))
    } else if settings.replicas > 0 && is_written {
        let complaint = "cannot go with `deliver: written`, which would show messages that a \
                         takeover can undo; remove one";
        Some((&["replicas"], complaint))
    } else {
        None
    }
}

fn replicas(text: &str) -> Result<u8, String> {
    text.parse().ok().filter(|it| *it <= MAX_REPLICAS).ok_or(format!(
        "write how many NATS servers keep a copy, usually 3 and at most {MAX_REPLICAS}, or 0 for none"
    ))
}

fn unused_name(text: &str, earlier: &[StreamConfig]) -> Result<String, String> {
    if earlier.iter().any(|stream| stream.name == text) {
        return Err("this name is used twice, so rename or remove one".to_owned());
    }
    values::name(text)
}

/// Which stream, or which of the supervisor's listeners, this address would collide with.
pub fn port_owner(at: SocketAddr, streams: &[StreamConfig], network: &Network) -> Option<String> {
    let clashes = |port| network::collide(at, SocketAddr::new(network.host, port));
    let stream = streams.iter().find(|stream| stream.port.is_some_and(clashes));
    let stream = stream.map(|stream| format!("stream {:?}", stream.name));
    let has_it =
        |it: &&StreamConfig| it.kdb.as_ref().is_some_and(|it| network::collide(at, it.listen));
    let gateway = streams.iter().find(has_it).map(|it| format!("\"kdb\" in stream {:?}", it.name));
    stream.or(gateway).or_else(|| network.port_owner(at).map(str::to_owned))
}

fn unused_port(text: &str, earlier: &[StreamConfig], network: &Network) -> Result<u16, String> {
    let port = network::port(text)?;
    let Some(owner) = port_owner((network.host, port).into(), earlier, network) else {
        return Ok(port);
    };
    Err(format!(
        "this port is used twice, also by {owner}; change it, or remove it to get a free one"
    ))
}
