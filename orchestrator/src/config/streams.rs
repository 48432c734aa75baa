//! The `defaults` and `streams` keys. A new setting of the worker is one more row of [`SETTINGS`].

use tp_log::settings::{Deliver, MAX_MESSAGE_SIZE_RANGE, SEGMENT_SIZE_RANGE, StreamSettings};
use tp_runtime::config::jetstream::Replication;

use super::bridging::{self, Bridging};
use super::lifetime;
use super::network::{self, Network};
use super::section::{Entry, Problem, Section, what};
use super::values::{self, count, duration, flag, ratio, show_duration, show_size, size};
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
    /// Only a stream with `replicas` has one.
    pub replication: Option<Replication>,
}

/// What each stream starts from.
struct Defaults {
    settings: StreamSettings,
    bridging: Bridging,
    has_bus: bool,
    replication: Option<Replication>,
}

/// A key of the worker's that may stand in a stream or in `defaults`.
pub struct Setting {
    pub key: &'static str,
    read: Read,
    pub show: fn(&StreamSettings) -> String,
}

enum Read {
    /// From a single value.
    Text(fn(&mut StreamSettings, &str) -> Result<(), String>),
    /// From an entry that may be null or a mapping.
    Entry(fn(&mut StreamSettings, &Section, Entry) -> Result<(), Problem>),
}

pub const SETTINGS: &[Setting] = &[
    Setting {
        key: "bufferSize",
        read: Read::Text(|s, text| count(text).map(|v| s.buffer_size = v)),
        show: |s| s.buffer_size.to_string(),
    },
    Setting {
        key: "bufferBytes",
        read: Read::Text(|s, text| size(text, 1..=1 << 40).map(|v| s.buffer_bytes = v)),
        show: |s| show_size(s.buffer_bytes),
    },
    Setting {
        key: "bufferPurgeRatio",
        read: Read::Text(|s, text| ratio(text).map(|v| s.buffer_purge_ratio = v)),
        show: |s| s.buffer_purge_ratio.to_string(),
    },
    Setting {
        key: "checkpointFreq",
        read: Read::Text(|s, text| duration(text).map(|v| s.checkpoint_freq = v)),
        show: |s| show_duration(s.checkpoint_freq),
    },
    Setting {
        key: "tpPubAck",
        read: Read::Text(|s, text| flag(text).map(|v| s.tp_pub_ack = v)),
        show: |s| s.tp_pub_ack.to_string(),
    },
    Setting {
        key: "deliver",
        read: Read::Text(|s, text| values::deliver(text).map(|v| s.deliver = v)),
        show: |s| values::show_deliver(s.deliver).to_owned(),
    },
    Setting {
        key: "segmentSize",
        read: Read::Text(|s, text| size(text, SEGMENT_SIZE_RANGE).map(|v| s.segment_size = v)),
        show: |s| show_size(s.segment_size),
    },
    Setting {
        key: "maxMessageSize",
        read: Read::Text(|s, text| {
            size(text, MAX_MESSAGE_SIZE_RANGE).map(|v| s.max_message_size = v)
        }),
        show: |s| show_size(s.max_message_size),
    },
    Setting {
        key: "retention",
        read: Read::Entry(|s, keys, it| lifetime::retention(keys, it).map(|v| s.retention = v)),
        show: |s| lifetime::show_retention(&s.retention),
    },
    Setting {
        key: "roll",
        read: Read::Entry(|s, keys, it| lifetime::roll(keys, it).map(|v| s.roll = v)),
        show: |s| lifetime::show_roll(s.roll.as_ref()),
    },
    Setting {
        key: "dedupExpiry",
        read: Read::Entry(|s, keys, it| lifetime::expiry(keys, it).map(|v| s.dedup_expiry = v)),
        show: |s| lifetime::show_expiry(s.dedup_expiry),
    },
    Setting {
        key: "replicas",
        read: Read::Text(|s, text| super::jetstream::replicas(text).map(|v| s.replicas = v)),
        show: |s| s.replicas.to_string(),
    },
];

/// The keys that may stand in a stream or in `defaults`.
fn shared_keys<'a>() -> impl Iterator<Item = &'a str> {
    SETTINGS.iter().map(|setting| setting.key).chain(bridging::KEYS)
}

/// A stream's setting at the top level is spelt rightly, so it gets its own advice.
pub fn refuse_stray_settings(top: &Section) -> Result<(), Problem> {
    let Some(Entry { key, at, .. }) = shared_keys().find_map(|key| top.entry(key)) else {
        return Ok(());
    };
    let advice = "move it into a stream, or under \"defaults\"";
    Err(Problem { at, message: format!("unknown key {key:?} {}; {advice}", top.place) })
}

pub fn read(
    top: &Section,
    network: &Network,
    replication: Option<&Replication>,
) -> Result<Vec<StreamConfig>, Problem> {
    let (section, has_bus) = (top.section("defaults")?, top.entry("bus").is_some());
    let defaults = Defaults {
        settings: read_settings(&section, &[], StreamSettings::default())?,
        bridging: Bridging::default().read_over(&section, has_bus)?,
        has_bus,
        replication: replication.cloned(),
    };
    let Some(entry) = top.entry("streams") else { return Ok(Vec::new()) };
    let problem = |message| Err(Problem { at: entry.at, message });
    let nodes = match &entry.node.value {
        Value::Null => return Ok(Vec::new()),
        Value::List(nodes) if nodes.len() <= MAX_STREAMS => nodes,
        Value::List(_) => return problem(format!("a node runs at most {MAX_STREAMS} streams")),
        Value::Text(_) | Value::Map(_) => {
            let found = what(entry.node);
            return problem(format!("\"streams\" is a list, as in `- name: trades`, not {found}"));
        }
    };
    let mut streams = Vec::new();
    for node in nodes {
        streams.push(read_stream(node, &defaults, &streams, network)?);
    }
    Ok(streams)
}

fn read_stream(
    node: &Node,
    defaults: &Defaults,
    earlier: &[StreamConfig],
    network: &Network,
) -> Result<StreamConfig, Problem> {
    let nameless = || Problem {
        at: node.id,
        message: "each stream needs a \"name\" key, as in `- name: trades`".to_owned(),
    };
    if !matches!(node.value, Value::Map(_)) {
        return Err(nameless());
    }
    let mut section = Section::new(Some(node), "in a stream")?;
    let name = section.get("name", |text| unused_name(text, earlier))?;
    if let Some(name) = &name {
        section.place = format!("in stream {name:?}");
    }
    // This comes first so that a misspelt "name" is reported as that, not as a missing one.
    let settings = read_settings(&section, &["name", "port"], defaults.settings.clone())?;
    let name = name.ok_or_else(nameless)?;
    let port = section.get("port", |text| unused_port(text, earlier, network))?.flatten();
    let bridging = defaults.bridging.read_over(&section, defaults.has_bus)?;
    bridging.check(&settings, &section, node.id)?;
    let replication = defaults.replication.clone().filter(|_| settings.replicas > 0);
    let fault = match (settings.replicas, &replication, settings.deliver) {
        (1.., None, _) => {
            "needs NATS; add `jetstream: {servers: [\"tls://HOST:4222\"]}` at the top level"
        }
        (1.., _, Deliver::Written) => {
            "cannot go with `deliver: written`, which would show messages that a takeover can undo; remove one"
        }
        _ => return Ok(StreamConfig { name, port, settings, bridging, replication }),
    };
    let at = section.entry("replicas").map_or(node.id, |it| it.at);
    Err(Problem { at, message: format!("\"replicas\" {} {fault}", section.place) })
}

fn read_settings(
    section: &Section,
    other_keys: &[&str],
    mut settings: StreamSettings,
) -> Result<StreamSettings, Problem> {
    let keys = other_keys.iter().copied().chain(shared_keys());
    section.allow(&keys.collect::<Vec<_>>())?;
    for setting in SETTINGS {
        let Some(entry) = section.entry(setting.key) else { continue };
        match setting.read {
            Read::Text(read) => _ = section.get(entry.key, |text| read(&mut settings, text))?,
            Read::Entry(read) => read(&mut settings, section, entry)?,
        }
    }
    Ok(settings)
}

fn unused_name(text: &str, earlier: &[StreamConfig]) -> Result<String, String> {
    if earlier.iter().any(|stream| stream.name == text) {
        return Err("this name is used twice, so rename or remove one".to_owned());
    }
    values::name(text)
}

fn unused_port(
    text: &str,
    earlier: &[StreamConfig],
    network: &Network,
) -> Result<Option<u16>, String> {
    let port = network::port(text)?;
    let user = match earlier.iter().find(|stream| stream.port == Some(port)) {
        _ if port == 0 => return Ok(None),
        Some(stream) => format!("stream {:?}", stream.name),
        None => match network.user_of((network.host, port).into()) {
            Some(user) => user.to_owned(),
            None => return Ok(Some(port)),
        },
    };
    Err(format!(
        "this port is used twice, also by {user}; change it, or remove it to get a free one"
    ))
}
