//! Reads the `tls` and `logGroup` keys of `ems.yaml`, and joins them with `users` into the
//! node's security settings.

use std::fmt;
use std::path::{Path, PathBuf};

use nix::unistd::Group;
use tp_net::access::{Identity, Security};
use tp_net::{Authenticator, TlsError};

use super::section::{Entry, Error, Section};
use super::streams::StreamConfig;
use super::yaml::quote;
use super::{files, users};

/// The paths and the group name as the file gave them. They are kept only for `tpo check` to print.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sources {
    /// The certificate and the key.
    tls: Option<[PathBuf; 2]>,
    /// In the order of the users.
    tokens: Vec<PathBuf>,
    log_group: Option<String>,
}

/// Also gives the id of `logGroup`.
pub fn read(
    top: &Section,
    folder: &Path,
    streams: &[StreamConfig],
) -> Result<(Security, Option<u32>, Sources), Error> {
    let tls = top.entry("tls").map(|entry| identity(entry, folder)).transpose()?;
    let (tls, tls_files) = tls.unzip();
    let users = top.entry("users").map(|entry| users::read(entry, folder, streams)).transpose()?;
    let (users, tokens) = users.unzip();
    let (group_id, log_group) = top.get("logGroup", unix_group)?.unzip();
    let sources = Sources { tls: tls_files, tokens: tokens.unwrap_or_default(), log_group };
    Ok((Security { tls, users }, group_id, sources))
}

fn identity(entry: Entry, folder: &Path) -> Result<(Identity, [PathBuf; 2]), Error> {
    let message = "\"tls\" needs two files, as in `tls: {cert: node.pem, key: node.key}`; \
                   `tpo init --secure` makes them";
    let incomplete = || Error::new(entry.at, message);
    let section = Section::mapping(entry.node, "in \"tls\"", incomplete())?;
    section.allow(&["cert", "key"])?;
    let (cert, key) = section.entry("cert").zip(section.entry("key")).ok_or_else(incomplete)?;
    let (cert_path, chain) = files::read(cert, folder, files::text)?;
    let (key_path, private) = files::read(key, folder, files::text)?;
    let identity = Identity { chain, key: private };
    let Err(error) = Authenticator::new(&Security { tls: Some(identity.clone()), users: None })
    else {
        return Ok((identity, [cert_path, key_path]));
    };
    let (at, files) = match error {
        TlsError::NoCertificate => (cert.at, cert_path.display().to_string()),
        TlsError::NoKey => (key.at, key_path.display().to_string()),
        _ => (entry.at, format!("{} with {}", cert_path.display(), key_path.display())),
    };
    Err(Error::new(at, format!("cannot use {files} for \"tls\": {error}")))
}

fn unix_group(text: &str) -> Result<(u32, String), String> {
    // To `chown`, the largest id means no change.
    let number = || text.parse().ok().filter(|id| *id != u32::MAX);
    let id = Group::from_name(text).ok().flatten().map(|group| group.gid.as_raw()).or_else(number);
    id.map(|id| (id, text.to_owned())).ok_or_else(|| {
        "this machine has no such Unix group; `getent group` lists them, and `groupadd` makes one"
            .to_owned()
    })
}

pub fn show(f: &mut fmt::Formatter<'_>, security: &Security, sources: &Sources) -> fmt::Result {
    if let Some(group) = &sources.log_group {
        writeln!(f, "logGroup: {}", quote(group))?;
    }
    if let Some([cert, key]) = &sources.tls {
        writeln!(f, "tls:\n  cert: {}\n  key: {}", quote(cert.display()), quote(key.display()))?;
    }
    security.users.as_ref().map_or(Ok(()), |all| users::show(f, all, &sources.tokens))
}
