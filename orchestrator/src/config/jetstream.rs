//! The `jetstream` key.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tp_runtime::config::jetstream::{MAX_REPLICAS, Replication, Secret, SignIn};

use super::section::{Problem, Section};
use super::values::{self, show_duration};
use super::{lists, network, scalar, security};

const KEYS: [&str; 12] = [
    "servers",
    "monitors",
    "allowUnsynced",
    "prefix",
    "lease",
    "credentialsFile",
    "tokenFile",
    "user",
    "passwordFile",
    "ca",
    "cert",
    "key",
];
const SECRET_KEYS: [&str; 3] = ["credentialsFile", "tokenFile", "passwordFile"];
const EXAMPLE: &str = r#"["tls://a:4222", "tls://b:4222", "tls://c:4222"]"#;
const MONITORS_EXAMPLE: &str = r#"["https://a:8222", "https://b:8222", "https://c:8222"]"#;
const MAX_MONITORS: usize = 64;
const DEFAULT_LEASE: Duration = Duration::from_secs(4);

#[derive(Clone, Debug, PartialEq)]
pub struct JetStreamConfig {
    pub replication: Replication,
    /// The key that names the secret's file, and that file.
    secret_file: Option<(&'static str, PathBuf)>,
}

pub fn read(
    top: &Section,
    folder: &Path,
    insecure: bool,
) -> Result<Option<JetStreamConfig>, Problem> {
    let Some(entry) = top.entry("jetstream") else { return Ok(None) };
    let (section, problem) = (top.section("jetstream")?, |message: &str| Problem {
        at: entry.at,
        message: format!("\"jetstream\" {message}"),
    });
    security::refuse_written_token(&section)?;
    section.allow(&KEYS)?;
    // Each of these keys makes the client require TLS, whatever a server's URL says.
    let has_tls = ["ca", "cert", "key"].iter().any(|key| section.entry(key).is_some());
    let check = |text: &str| check_server(text, has_tls || insecure);
    let servers = section.entry("servers").map(|it| lists::read(&section, it, EXAMPLE, check));
    let servers = servers.transpose()?.filter(|it| !it.is_empty());
    let servers = servers
        .ok_or_else(|| problem(&format!("needs its servers, as in `servers: {EXAMPLE}`")))?;
    let check = |text: &str| check_monitor(text, insecure);
    let monitors = section.entry("monitors");
    let monitors = monitors.map(|it| lists::read(&section, it, MONITORS_EXAMPLE, check));
    let monitors = monitors.transpose()?.unwrap_or_default();
    if monitors.len() > MAX_MONITORS {
        return Err(problem(&format!(
            "has over {MAX_MONITORS} monitors; list only the servers that can keep its streams"
        )));
    }
    let file = |key| {
        let read = |path: &Path| {
            tp_net::read_file(path).map(|it| Secret::new(&String::from_utf8_lossy(&it)))
        };
        section.entry(key).map(|it| security::file(&section, it, folder, read)).transpose()
    };
    let mut secrets = Vec::new();
    for key in SECRET_KEYS {
        secrets.extend(file(key)?.map(|(path, secret)| (key, path, secret)));
    }
    let sign_in = match (&secrets[..], section.get("user", |text| Ok(text.to_owned()))?) {
        ([], None) => SignIn::None,
        ([("credentialsFile", _, secret)], None) => SignIn::Credentials(secret.clone()),
        ([("tokenFile", _, secret)], None) => SignIn::Token(secret.clone()),
        ([("passwordFile", _, secret)], Some(user)) => SignIn::Password(user, secret.clone()),
        _ => {
            return Err(problem(
                "signs in with one of: credentialsFile, tokenFile, or user and passwordFile",
            ));
        }
    };
    let identity = match (file("cert")?, file("key")?) {
        (Some((cert, _)), Some((key, _))) => Some([cert, key]),
        (None, None) => None,
        _ => return Err(problem("needs both cert and key, or neither")),
    };
    let replication = Replication {
        servers,
        monitors,
        allow_unsynced: section.get("allowUnsynced", values::flag)?.unwrap_or(false),
        prefix: section.get("prefix", prefix)?.unwrap_or("tpo".into()),
        lease: section.get("lease", lease)?.unwrap_or(DEFAULT_LEASE),
        sign_in,
        ca: file("ca")?.map(|(path, _)| path),
        identity,
    };
    Ok(Some(JetStreamConfig {
        replication,
        secret_file: secrets.pop().map(|(key, path, _)| (key, path)),
    }))
}

/// Zero turns replication off.
pub fn replicas(text: &str) -> Result<u8, String> {
    let count = text.parse().ok().filter(|it| *it <= MAX_REPLICAS);
    count.ok_or_else(|| format!("write how many NATS servers keep a copy, usually 3 and at most {MAX_REPLICAS}, or 0 for none"))
}

/// The error never quotes it, as it may hold a password.
fn check_server(text: &str, may_be_remote: bool) -> Result<(), String> {
    if text.contains('@') {
        return Err(
            "a secret does not belong in this file; use user and passwordFile, or tokenFile".into(),
        );
    }
    let rest = ["nats://", "tls://"].iter().find_map(|it| text.strip_prefix(it)).unwrap_or(text);
    let host = host(rest).ok_or_else(|| {
        format!("write each as nats://HOST:PORT or tls://HOST:PORT, as in {EXAMPLE}")
    })?;
    if may_be_remote || text.starts_with("tls://") || is_loopback(host) {
        return Ok(());
    }
    Err("this server is beyond loopback, so the password and every message would go to it in \
         clear; write it as tls://HOST:PORT, or add `insecure: true` at the top level to do without"
        .into())
}

fn check_monitor(text: &str, insecure: bool) -> Result<(), String> {
    let rest = ["http://", "https://"].iter().find_map(|it| text.strip_prefix(it));
    let host = rest.and_then(|it| host(it.strip_suffix('/').unwrap_or(it))).ok_or_else(|| {
        format!("write each as https://HOST:PORT or http://HOST:PORT, as in {MONITORS_EXAMPLE}")
    })?;
    if insecure || text.starts_with("https://") || is_loopback(host) {
        return Ok(());
    }
    Err("this monitor is beyond loopback, so anyone on the way could answer for it; write it as \
         https://HOST:PORT, or add `insecure: true` at the top level to do without"
        .into())
}

/// The host of a sound `HOST:PORT`, or of a host alone.
fn host(address: &str) -> Option<&str> {
    let split = address.rsplit_once(':').filter(|_| !address.ends_with(']'));
    let host = match split {
        Some((host, port)) => port.parse::<u16>().is_ok_and(|it| it > 0).then_some(host)?,
        None => address,
    };
    (!host.is_empty() && !host.contains(['/', ',', ' ', '@'])).then_some(host)
}

fn is_loopback(host: &str) -> bool {
    network::ip(host).is_ok_and(|ip| ip.to_canonical().is_loopback())
}

/// An underscore comes between it and a stream's name.
fn prefix(text: &str) -> Result<String, String> {
    let prefix = values::name(text).ok().filter(|it| !it.contains('_'));
    prefix.ok_or_else(|| "write a short name of letters, digits and -".into())
}

fn lease(text: &str) -> Result<Duration, String> {
    let lease = Some(values::duration(text)?).filter(|it| (1..=600).contains(&it.as_secs()));
    lease.ok_or_else(|| "write a time from 1s to 10m".into())
}

impl fmt::Display for JetStreamConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Replication { servers, monitors, allow_unsynced, prefix, lease, sign_in, ca, identity } =
            &self.replication;
        writeln!(f, "jetstream:\n  servers: {}", serde_json::json!(servers))?;
        if !monitors.is_empty() {
            writeln!(f, "  monitors: {}", serde_json::json!(monitors))?;
        }
        writeln!(f, "  allowUnsynced: {allow_unsynced}")?;
        writeln!(f, "  prefix: {}\n  lease: {}", scalar(prefix), show_duration(*lease))?;
        if let SignIn::Password(user, _) = sign_in {
            writeln!(f, "  user: {}", scalar(user))?;
        }
        let secret = self.secret_file.iter().map(|(key, path)| (*key, path));
        let tls = ca
            .iter()
            .map(|it| ("ca", it))
            .chain(["cert", "key"].into_iter().zip(identity.iter().flatten()));
        secret
            .chain(tls)
            .try_for_each(|(key, path)| writeln!(f, "  {key}: {}", scalar(path.display())))
    }
}
