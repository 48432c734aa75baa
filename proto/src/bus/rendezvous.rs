//! Defines how the subjects of Rendezvous programs fit among the bus's [reserved ones](super::Scope).
//!
//! Such a program's message travels as its whole envelope, with [`Encoding::RENDEZVOUS`]. Its origin
//! is the name of the program's *session*, and its bus batch always has an inbox for replies, from
//! which every daemon that receives it learns where that session is.
//!
//! [`Encoding::RENDEZVOUS`]: crate::batch::Encoding::RENDEZVOUS

use super::scope::INBOX_PREFIX;
use crate::subject::Filter;

/// How the subjects begin of the protocols that run in Rendezvous programs' own libraries, such as
/// fault tolerance and certified messaging. The bus carries them as it does ordinary subjects.
pub const LIBRARY_PREFIXES: [&str; 7] =
    ["_RVFT.", "_RVCM.", "_RVCMQ.", "_SASS.", "_TIC.", "_SNAP.", "_HAWK."];

/// How *announcements* begin: the advisories about sessions and listens, which go to every host.
/// They need a prefix of their own, since `_RV.` never leaves a daemon.
pub const ANNOUNCEMENT_PREFIX: &str = "_RVD.";

/// The announcement that only tells other daemons where a session is.
pub const PRESENCE_SUBJECT: &str = "_RVD.PRESENT";

/// What [`ANNOUNCEMENT_PREFIX`] stands for.
const ANNOUNCED_PREFIX: &str = "_RV.INFO.SYSTEM.";
const ANNOUNCED_KINDS: [&str; 3] = ["SESSION", "LISTEN", "UNREACHABLE"];

pub fn is_library_subject(subject: &[u8]) -> bool {
    LIBRARY_PREFIXES.iter().any(|it| subject.starts_with(it.as_bytes()))
}

pub fn is_announcement(subject: &[u8]) -> bool {
    subject.starts_with(ANNOUNCEMENT_PREFIX.as_bytes())
}

/// Whether a subject or a filter is reserved for Rendezvous programs, and goes to every host.
pub fn is_carried(subject: &[u8]) -> bool {
    is_library_subject(subject) || is_announcement(subject)
}

/// The session that owns an inbox, `_INBOX.SESSION.…`. A session's name has two elements, of which
/// the first has 8 hexadecimal digits where a native inbox has 16.
pub fn session_of(subject: &[u8]) -> Option<&[u8]> {
    let rest = subject.strip_prefix(INBOX_PREFIX.as_bytes())?;
    let (host, unique) = rest.split_at_checked(8)?;
    let length = unique.strip_prefix(b".")?.iter().position(|&it| it == b'.')?;
    host.iter().all(u8::is_ascii_hexdigit).then(|| &rest[..host.len() + 1 + length])
}

/// The subject on which an advisory is announced, if it is of a kind that is. That of a listen may
/// have wildcards, each of which becomes `_`.
pub fn announcement_subject(advisory: &[u8]) -> Option<Vec<u8>> {
    let name = advisory.strip_prefix(ANNOUNCED_PREFIX.as_bytes())?;
    let name = name.iter().map(|&it| if it == b'*' || it == b'>' { b'_' } else { it });
    Some(ANNOUNCEMENT_PREFIX.bytes().chain(name).collect())
}

/// The filters for the announcements of the advisories that a filter matches.
pub fn announcement_filters(filter: &Filter) -> impl Iterator<Item = Filter> {
    let kinds = ANNOUNCED_KINDS.iter().filter(|_| super::is_reserved(filter.as_str().as_bytes()));
    kinds.filter_map(|kind| {
        let part = filter.intersect(&format!("{ANNOUNCED_PREFIX}{kind}.>").parse().ok()?)?;
        part.as_str().replacen(ANNOUNCED_PREFIX, ANNOUNCEMENT_PREFIX, 1).parse().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bus::Inbox;

    #[test]
    fn only_a_sessions_inbox_names_a_session() {
        assert_eq!(session_of(b"_INBOX.7F000001.663C.1.x"), Some(&b"7F000001.663C"[..]));
        let native = Inbox::default().to_string();
        for other in [&native, "_INBOX.7F000001.663C", "_INBOX.7F00000G.A.1", "A.7F000001.A.1"] {
            assert_eq!(session_of(other.as_bytes()), None, "{other}");
        }
    }

    #[test]
    fn a_filter_for_advisories_has_one_for_their_announcements() {
        let filters = |text: &str| {
            Vec::from_iter(announcement_filters(&text.parse().unwrap()).map(|it| it.to_string()))
        };
        assert_eq!(filters("_RV.>"), ["_RVD.SESSION.>", "_RVD.LISTEN.>", "_RVD.UNREACHABLE.>"]);
        assert_eq!(filters("_RV.*.SYSTEM.LISTEN.*.FX.>"), ["_RVD.LISTEN.*.FX.>"]);
        assert!(filters(">").is_empty() && filters("_RV.ERROR.>").is_empty());
        let subject = announcement_subject(b"_RV.INFO.SYSTEM.LISTEN.START.FX.*.>");
        assert_eq!(subject.unwrap(), b"_RVD.LISTEN.START.FX._._");
    }
}
