//! The `tls` and `logGroup` keys, and the files that security is read from.
//!
//! No error quotes a value that may be a secret, pasted where its file's path belongs.

use std::fmt;
use std::path::{Path, PathBuf};

use nix::unistd::Group;
use tp_net::access::{Identity, Security};
use tp_net::{Authenticator, TlsError};

use super::section::{Entry, Problem, Section};
use super::yaml::Value;
use super::{StreamConfig, scalar, users, values};

/// What the file says where [`Security`] holds the outcome. It is kept only to be shown.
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
) -> Result<(Security, Option<u32>, Sources), Problem> {
    let tls = top.entry("tls").map(|entry| identity(entry, folder)).transpose()?;
    let (tls, tls_files) = tls.unzip();
    let users = top.entry("users").map(|entry| users::read(entry, folder, streams)).transpose()?;
    let (users, tokens) = users.unzip();
    let (group_id, log_group) = top.get("logGroup", unix_group)?.unzip();
    let sources = Sources { tls: tls_files, tokens: tokens.unwrap_or_default(), log_group };
    Ok((Security { tls, users }, group_id, sources))
}

fn identity(entry: Entry, folder: &Path) -> Result<(Identity, [PathBuf; 2]), Problem> {
    let incomplete = || Problem {
        at: entry.at,
        message: "\"tls\" needs two files, as in `tls: {cert: node.pem, key: node.key}`; \
                  `tpo init --secure` makes them"
            .to_owned(),
    };
    if !matches!(entry.node.value, Value::Map(_)) {
        return Err(incomplete());
    }
    let section = Section::new(Some(entry.node), "in \"tls\"")?;
    section.allow(&["cert", "key"])?;
    let (cert, key) = section.entry("cert").zip(section.entry("key")).ok_or_else(incomplete)?;
    let pem = |path: &Path| tp_net::read_file(path).map(|it| String::from_utf8_lossy(&it).into());
    let (cert_path, chain) = file(&section, cert, folder, pem)?;
    let (key_path, private) = file(&section, key, folder, pem)?;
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
    Err(Problem { at, message: format!("cannot use {files} for \"tls\": {error}") })
}

/// Reads the file that an entry names, and gives its absolute path too.
pub fn file<T, E: fmt::Display>(
    section: &Section,
    entry: Entry,
    folder: &Path,
    read: impl FnOnce(&Path) -> Result<T, E>,
) -> Result<(PathBuf, T), Problem> {
    let problem = |reason: String| Problem {
        at: entry.at,
        message: format!("bad {:?} {}: {reason}", entry.key, section.place),
    };
    let Value::Text(text) = &entry.node.value else {
        return Err(problem("give the path of one file".to_owned()));
    };
    let path = values::path(text.trim(), folder).map_err(problem)?;
    let path = std::path::absolute(&path).unwrap_or(path);
    let reason = match path.metadata() {
        Ok(found) if found.is_file() => match read(&path) {
            Ok(contents) => return Ok((path, contents)),
            Err(error) => error.to_string(),
        },
        // Opening a pipe would hang a reload.
        Ok(_) => format!("{} is not a regular file", path.display()),
        Err(error) if tp_net::may_be_secret(text) => {
            format!("cannot read it: {error}; give the path of a file, not its contents")
        }
        Err(error) => {
            format!(
                "cannot read {}: {error}; a relative path starts from this file's directory",
                path.display()
            )
        }
    };
    Err(problem(reason))
}

/// With no space after its colon, a token is part of the key, which other errors would quote.
pub fn refuse_written_token(section: &Section) -> Result<(), Problem> {
    let is_secret = |entry: &Entry| {
        let word = entry.key.split([':', '=', ' ']).next().unwrap_or("").to_lowercase();
        ["token", "password", "secret"].contains(&word.as_str())
    };
    let Some(Entry { at, .. }) = section.entries().find(is_secret) else { return Ok(()) };
    let message = "a token does not belong in this file; put it in a file of its own, with mode \
                   0600, and give that file's path as \"tokenFile\"";
    Err(Problem { at, message: message.to_owned() })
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
        writeln!(f, "logGroup: {}", scalar(group))?;
    }
    if let Some([cert, key]) = &sources.tls {
        writeln!(f, "tls:\n  cert: {}\n  key: {}", scalar(cert.display()), scalar(key.display()))?;
    }
    security.users.as_ref().map_or(Ok(()), |all| users::show(f, all, &sources.tokens))
}
