//! Reads and prints the `jetstream` key of `ems.yaml`: how workers reach the NATS cluster that
//! replicates their streams.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tp_net::HostPort;
use tp_runtime::config::jetstream::{Replication, Secret, SignIn};

use super::files;
use super::section::{Error, Section};
use super::serde_keys::{keys, list, scalar};
use super::values::{self, show_duration};
use super::yaml::quote;

const TLS_KEYS: [&str; 3] = ["ca", "cert", "key"];
const SECRET_KEYS: [&str; 3] = ["credentialsFile", "tokenFile", "passwordFile"];
const EXAMPLE: &str = r#"["tls://a:4222", "tls://b:4222", "tls://c:4222"]"#;
const MONITORS_EXAMPLE: &str = r#"["https://a:8222", "https://b:8222", "https://c:8222"]"#;
const MAX_MONITORS: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct JetStreamConfig {
    pub replication: Replication,
    /// The key that names the secret's file, and that file.
    secret_file: Option<(&'static str, PathBuf)>,
}

keys! {
    mod jetstream_keys for Replication {
        allow_unsynced: bool = scalar(values::flag) => |it| it.to_string();
        prefix: String = scalar(prefix) => quote;
        lease: Duration = scalar(lease) => show_duration;
    }
}

pub fn read(
    top: &Section,
    folder: &Path,
    insecure: bool,
) -> Result<Option<JetStreamConfig>, Error> {
    let Some(entry) = top.entry("jetstream") else { return Ok(None) };
    let problem = |complaint: &str| Error::new(entry.at, format!("\"jetstream\" {complaint}"));
    let section = top.section("jetstream")?;
    files::refuse_inline_token(&section)?;
    let defaults = Replication {
        servers: Vec::new(),
        monitors: Vec::new(),
        allow_unsynced: false,
        prefix: "tpo".into(),
        lease: Duration::from_secs(4),
        sign_in: SignIn::None,
        ca: None,
        identity: None,
    };
    let others = [&["servers", "monitors", "user"][..], &SECRET_KEYS, &TLS_KEYS].concat();
    let plain = jetstream_keys::read(&section, &others, defaults)?;
    let urls = |key, example, check: &dyn Fn(&str) -> Result<(), String>| {
        section.entry(key).map_or(Ok(Vec::new()), |it| list(it, example, usize::MAX, check))
    };
    // Each of these keys makes the client require TLS, whatever a server's URL says.
    let has_tls = section.first_of(&TLS_KEYS).is_some();
    let servers = urls("servers", EXAMPLE, &|it| check_server(it, has_tls || insecure))?;
    if servers.is_empty() {
        return Err(problem(&format!("needs its servers, as in `servers: {EXAMPLE}`")));
    }
    let monitors = urls("monitors", MONITORS_EXAMPLE, &|it| check_monitor(it, insecure))?;
    if monitors.len() > MAX_MONITORS {
        return Err(problem(&format!(
            "has over {MAX_MONITORS} monitors; list only the servers that can keep its streams"
        )));
    }
    let read = |path: &Path| files::text(path).map(|it| Secret::new(&it));
    let file = |key| section.entry(key).map(|it| files::read(it, folder, read)).transpose();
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
    let ca = file("ca")?.map(|(path, _)| path);
    let replication = Replication { servers, monitors, sign_in, ca, identity, ..plain };
    let secret_file = secrets.pop().map(|(key, path, _)| (key, path));
    Ok(Some(JetStreamConfig { replication, secret_file }))
}

/// The error never quotes the URL, as it may hold a password.
fn check_server(text: &str, may_be_remote: bool) -> Result<(), String> {
    if text.contains('@') {
        return Err(
            "a secret does not belong in this file; use user and passwordFile, or tokenFile".into(),
        );
    }
    let rest = ["nats://", "tls://"].iter().find_map(|it| text.strip_prefix(it)).unwrap_or(text);
    let address = parse_address(rest).ok_or_else(|| {
        format!("write each as nats://HOST:PORT or tls://HOST:PORT, as in {EXAMPLE}")
    })?;
    if may_be_remote || text.starts_with("tls://") || address.is_loopback() {
        return Ok(());
    }
    Err("this server is beyond loopback, so the password and every message would go to it in \
         clear; write it as tls://HOST:PORT, or add `insecure: true` at the top level to do without"
        .into())
}

fn check_monitor(text: &str, insecure: bool) -> Result<(), String> {
    let rest = ["http://", "https://"].iter().find_map(|it| text.strip_prefix(it));
    let address = rest.and_then(|it| parse_address(it.strip_suffix('/').unwrap_or(it)));
    let address = address.ok_or_else(|| {
        format!("write each as https://HOST:PORT or http://HOST:PORT, as in {MONITORS_EXAMPLE}")
    })?;
    if insecure || text.starts_with("https://") || address.is_loopback() {
        return Ok(());
    }
    Err("this monitor is beyond loopback, so anyone on the way could answer for it; write it as \
         https://HOST:PORT, or add `insecure: true` at the top level to do without"
        .into())
}

/// Only the host matters to the callers, so any default port will do.
fn parse_address(text: &str) -> Option<HostPort> {
    HostPort::parse(text, Some(1)).ok()
}

/// A prefix has no underscore, because one separates it from a stream's name.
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
        let Replication { servers, monitors, sign_in, ca, identity, .. } = &self.replication;
        writeln!(f, "jetstream:\n  servers: {}", serde_json::json!(servers))?;
        if !monitors.is_empty() {
            writeln!(f, "  monitors: {}", serde_json::json!(monitors))?;
        }
        for (key, value) in jetstream_keys::show(&self.replication) {
            writeln!(f, "  {key}: {value}")?;
        }
        if let SignIn::Password(user, _) = sign_in {
            writeln!(f, "  user: {}", quote(user))?;
        }
        let secret = self.secret_file.iter().map(|(key, path)| (*key, path));
        let identity = ["cert", "key"].into_iter().zip(identity.iter().flatten());
        let mut paths = secret.chain(ca.iter().map(|it| ("ca", it))).chain(identity);
        paths.try_for_each(|(key, path)| writeln!(f, "  {key}: {}", quote(path.display())))
    }
}
