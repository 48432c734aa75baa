//! Reads the certificate, key and token files that `ems.yaml` names.
//!
//! No error quotes a value that may be a secret, pasted where its file's path belongs.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use super::section::{Entry, Error, Section};
use super::values;
use super::yaml::Value;

/// A file's absolute path, which is kept only for `tpo check` to print, and its contents.
pub type FromFile<T> = (PathBuf, T);

/// Reads the file that an entry names. A relative path starts from `folder`.
pub fn read<T, E: Display>(
    entry: Entry,
    folder: &Path,
    read: impl FnOnce(&Path) -> Result<T, E>,
) -> Result<FromFile<T>, Error> {
    let Entry { key, at, node, place } = entry;
    let bad = |reason: String| Error::new(at, format!("bad {key:?} {place}: {reason}"));
    let Value::Text(text) = &node.value else {
        return Err(bad("give the path of one file".into()));
    };
    let path = values::path(text.trim(), folder).map_err(bad)?;
    let path = std::path::absolute(&path).unwrap_or(path);
    Err(bad(match path.metadata() {
        Ok(found) if found.is_file() => match read(&path) {
            Ok(contents) => return Ok((path, contents)),
            Err(error) => error.to_string(),
        },
        // Opening a pipe would hang a reload.
        Ok(_) => format!("{} is not a regular file", path.display()),
        Err(error) if tp_net::may_be_secret(text) => {
            format!("cannot read it: {error}; give the path of a file, not its contents")
        }
        Err(error) => format!(
            "cannot read {}: {error}; a relative path starts from this file's directory",
            path.display()
        ),
    }))
}

pub fn text(path: &Path) -> Result<String, tp_net::CredentialsError> {
    tp_net::read_file(path).map(|it| String::from_utf8_lossy(&it).into_owned())
}

/// Refuses a key such as `token`. Call this before any other check: with no space after its colon,
/// the token is part of the key, which other errors would quote.
pub fn refuse_inline_token(section: &Section) -> Result<(), Error> {
    let is_secret = |entry: &Entry| {
        let word = entry.key.split([':', '=', ' ']).next().unwrap_or("").to_lowercase();
        ["token", "password", "secret"].contains(&word.as_str())
    };
    let message = "a token does not belong in this file; put it in a file of its own, with mode \
                   0600, and give that file's path as \"tokenFile\"";
    section.entries().find(is_secret).map_or(Ok(()), |entry| Err(Error::new(entry.at, message)))
}
