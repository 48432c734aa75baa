//! Loads and validates `ems.yaml`, and prints the settings in effect for `tpo check`.
//!
//! `yaml` parses the text into a tree. Each part of the file then has a module that reads it.
//! Keys that stand alone are declared with `serde_keys::keys!`, and serde reads them. Keys
//! that depend on other settings or name files are read by hand, through `section`. No key is
//! accepted and ignored, and every error gives its line.

mod archive;
mod bridging;
#[cfg(test)]
mod bridging_tests;
mod bus;
#[cfg(test)]
mod bus_tests;
mod files;
#[cfg(test)]
pub mod fixture;
mod jetstream;
mod kdb;
mod network;
mod rendezvous;
mod retention_and_roll;
mod routes;
#[cfg(test)]
mod routes_tests;
mod section;
mod security;
#[cfg(test)]
mod security_tests;
mod serde_keys;
mod silence;
mod streams;
mod tables;
#[cfg(test)]
mod tests;
mod users;
pub(crate) mod values;
mod yaml;

use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::json;
use tp_net::access::Security;
use tp_runtime::control::LOG_ROOT_VARIABLE;

pub use self::bus::BusConfig;
pub use self::network::Network;
pub use self::routes::RoutesConfig;
use self::section::{Error, Section};
pub use self::streams::StreamConfig;
pub use self::tables::show as show_tables;
use self::yaml::quote;

const TOP_KEYS: &[&str] = &[
    "logRoot",
    "host",
    "advertise",
    "discovery",
    "http",
    "defaults",
    "streams",
    "jetstream",
    "bus",
    "insecure",
    "tls",
    "users",
    "logGroup",
];
const DEFAULT_LOG_ROOT: &str = "tpo-data";
const MAX_FILE_BYTES: u64 = 1 << 20;
const SMALLEST_FILE: &str = "streams: [{name: trades}]";

/// A node's settings, checked, with every default filled in. It displays as an `ems.yaml`.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// An absolute path. Each stream has a directory in it.
    pub log_root: PathBuf,
    pub network: Network,
    pub streams: Vec<StreamConfig>,
    pub bus: Option<BusConfig>,
    /// The contents of the files that `tls` and `users` name, with tokens hashed.
    pub security: Security,
    /// The id of `logGroup`.
    pub log_group: Option<u32>,
    sources: security::Sources,
    jetstream: Option<jetstream::JetStreamConfig>,
}

/// Why a configuration cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{}{}: {message}", file.display(), line.map(|n| format!(":{n}")).unwrap_or_default())]
pub struct ConfigError {
    file: PathBuf,
    line: Option<usize>,
    message: String,
}

impl ConfigError {
    fn new(file: &Path, line: Option<usize>, message: impl fmt::Display) -> Self {
        Self { file: file.to_owned(), line, message: message.to_string() }
    }
}

impl Config {
    /// Reads and checks a file.
    pub fn load(file: &Path) -> Result<Self, ConfigError> {
        let mut bytes = Vec::new();
        std::fs::File::open(file)
            .and_then(|opened| opened.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| ConfigError::new(file, None, format!("cannot read it: {error}")))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(ConfigError::new(file, None, "it is over 1 MiB; is this the right file?"));
        }
        Self::parse(&decode(&bytes, file)?, file, inherited_log_root())
    }

    /// What runs when no file is given: one stream named `default`, and a bus for this host.
    pub fn without_file() -> Result<Self, ConfigError> {
        let text = "streams: [{name: default}]\nbus: {}";
        Self::parse(text, Path::new("ems.yaml"), inherited_log_root())
    }

    pub fn stream(&self, name: &str) -> Option<&StreamConfig> {
        self.streams.iter().find(|stream| stream.name == name)
    }

    /// Says why a stream's log would not take the tables that the stream declares, if it would not.
    /// A log that is absent or cannot be read is left for the worker to judge.
    pub fn refuse_tables(&self, stream: &StreamConfig) -> Option<String> {
        let directory = tp_log::Directory::new(self.log_root.join(&stream.name));
        let reason = tp_log::refuse_tables(&directory, &stream.settings.tables).ok()??;
        Some(format!("in stream {:?}, {reason}", stream.name))
    }

    fn parse(text: &str, file: &Path, inherited: Option<PathBuf>) -> Result<Self, ConfigError> {
        let text = &plain_spaces(text);
        let root = yaml::parse(text).map_err(|error| syntax_error(text, file, error))?;
        if matches!(root.value, yaml::Value::Null) {
            let message = format!("the file is empty; the smallest is `{SMALLEST_FILE}`");
            return Err(ConfigError::new(file, None, message));
        }
        let mut config = Self::read(&root, file, inherited).map_err(|error| {
            ConfigError::new(file, error.at.and_then(|at| yaml::line_of(text, at)), error)
        })?;
        // Discovery gives this path out as text, to clients with other working directories.
        match std::path::absolute(&config.log_root) {
            Ok(path) if path.to_str().is_some() => config.log_root = path,
            _ => {
                let message = "the log root is not a UTF-8 path; set logRoot to an absolute one";
                return Err(ConfigError::new(file, None, message));
            }
        }
        Ok(config)
    }

    fn read(root: &yaml::Node, file: &Path, inherited: Option<PathBuf>) -> Result<Self, Error> {
        let top = Section::new(Some(root), "at the top level")?;
        streams::refuse_stray_settings(&top)?;
        top.allow(TOP_KEYS)?;
        let folder = file.parent().unwrap_or(Path::new(""));
        let log_root = top.get("logRoot", |text| values::path(text, folder))?;
        let log_root = log_root.or(inherited).unwrap_or_else(|| folder.join(DEFAULT_LOG_ROOT));
        let network = Network::read(&top)?;
        let jetstream = jetstream::read(&top, folder, network.insecure)?;
        let replication = jetstream.as_ref().map(|it| &it.replication);
        let streams = streams::read(&top, folder, &network, replication)?;
        let (security, log_group, sources) = security::read(&top, folder, &streams)?;
        let bus = bus::read(&top, folder, &network, &streams, security.users.as_deref())?;
        Ok(Self { log_root, network, streams, bus, security, log_group, sources, jetstream })
    }
}

fn inherited_log_root() -> Option<PathBuf> {
    std::env::var_os(LOG_ROOT_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from)
}

fn decode(bytes: &[u8], file: &Path) -> Result<String, ConfigError> {
    tp_net::decode_text(bytes).map_err(|error| ConfigError::new(file, Some(error.line), error))
}

/// Text copied from a web page has no-break spaces, which YAML takes for letters. Those that
/// indent a line or follow its key become spaces. Any within a value are left.
fn plain_spaces(text: &str) -> String {
    let mend = |line: &str| {
        let is_space = |c| c == ' ' || c == '\u{a0}';
        let rest = line.trim_start_matches(|c| is_space(c) || c == '-');
        let value = rest.split_once(':').map_or(rest, |pair| pair.1.trim_start_matches(is_space));
        line[..line.len() - value.len()].replace('\u{a0}', " ") + value
    };
    text.split_inclusive('\n').map(mend).collect()
}

fn syntax_error(text: &str, file: &Path, error: serde_yaml::Error) -> ConfigError {
    let number = error.location().map(|location| location.line());
    let line = number.and_then(|line| text.lines().nth(line.saturating_sub(1))).unwrap_or("");
    let advice = if line.trim_start_matches(' ').starts_with('\t') {
        "; indent with spaces, not tabs"
    } else if line.starts_with("```") {
        "; remove the Markdown fence"
    } else if line.contains("::") {
        "; put an IPv6 address in quotes"
    } else {
        ""
    };
    ConfigError::new(file, number, format!("not valid YAML: {error}{advice}"))
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Network { host, advertise, discovery, http, http_is_default, insecure, allow_origins } =
            &self.network;
        writeln!(f, "logRoot: {}", quote(self.log_root.display()))?;
        writeln!(f, "host: {}", quote(host))?;
        if let Some(advertise) = advertise {
            writeln!(f, "advertise: {}", quote(advertise))?;
        }
        writeln!(f, "insecure: {insecure}")?;
        writeln!(f, "discovery:\n  listen: {}", quote(discovery))?;
        // A default is left unset, so that the printed file means the same as the one that was read.
        let unset = if *http_is_default { "# " } else { "" };
        writeln!(f, "http:\n  {unset}listen: {}", quote(http))?;
        writeln!(f, "  allowOrigins: {}", json!(allow_origins))?;
        security::show(f, &self.security, &self.sources)?;
        self.jetstream.iter().try_for_each(|it| it.fmt(f))?;
        writeln!(f, "streams:{}", if self.streams.is_empty() { " []" } else { "" })?;
        for stream in &self.streams {
            writeln!(f, "  - name: {}", quote(&stream.name))?;
            if let Some(port) = stream.port {
                writeln!(f, "    port: {port}")?;
            }
            for (key, value) in streams::show(&stream.settings) {
                writeln!(f, "    {key}: {value}")?;
            }
            let bridging::Bridging { capture, republish } = &stream.bridging;
            writeln!(f, "    capture: {}\n    republish: {republish}", json!(capture))?;
            stream.kdb.iter().try_for_each(|it| f.write_str(&kdb::show(it, &self.log_root)))?;
            stream.settings.archive.iter().try_for_each(|it| f.write_str(&archive::show(it)))?;
            if !stream.settings.tables.is_empty() {
                f.write_str(&tables::show(&stream.settings.tables, 4))?;
            }
        }
        let Some(bus) = &self.bus else { return Ok(()) };
        bus::show(f, bus, *host)?;
        routes::show(f, &bus.routes, self.security.tls.is_some())
    }
}
