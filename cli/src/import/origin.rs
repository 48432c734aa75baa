//! Chooses the dedup origin for an imported file whose message ids are its row numbers.
//!
//! Row 1 of one table is not a duplicate of row 1 of another, so each table has its own origin: the
//! file's name, `#`, and a fingerprint of its first message. A later run looks for the fingerprint
//! among the group's origins, so it recognises a table that has been renamed or has grown. If the
//! table begins with bad rows, fixing them changes the fingerprint. Such an origin ends in `+`, and
//! matches by name alone. The dedup check catches a wrong match.

use tp_client::Watermark;
use tp_proto::packed::PackedMessage;
use tp_proto::record::checksum;

const NAME_CHARS: usize = 48;

/// Follows the origin of a row whose line had no end, and so may have been cut short. Its id is then
/// still free for the whole row.
pub const OPEN_MARK: char = '~';

/// A match of either checksum is enough. `message` survives saving the table in another format, and
/// `text` survives a change of its column types.
#[derive(Clone, Copy)]
pub struct Fingerprint {
    message: u32,
    text: u32,
    follows_bad_rows: bool,
}

impl Fingerprint {
    pub fn new(message: PackedMessage<'_>, row: &[u8]) -> Self {
        let PackedMessage { topic, payload, meta } = message;
        let time = meta.time.unwrap_or_default().as_nanos().to_le_bytes();
        let message = checksum(&[topic, payload, &time].concat());
        Self { message, text: checksum(row), follows_bad_rows: meta.id > Some(1) }
    }

    fn is_in(self, origin: &str) -> bool {
        let digits = origin.trim_end_matches('+').rsplit_once('#').filter(|it| it.1.len() == 16);
        let both = digits.and_then(|it| u64::from_str_radix(it.1, 16).ok());
        both.is_some_and(|both| (both >> 32) as u32 == self.message || both as u32 == self.text)
    }

    /// Returns the origin, and whether the group has a different table with this file name.
    pub fn origin(self, name: &str, known: &[Watermark]) -> (String, bool) {
        let name =
            String::from_iter(name.chars().filter(|it| !it.is_control()).take(NAME_CHARS)) + "#";
        let origins = || known.iter().map(|it| it.origin.trim_end_matches(OPEN_MARK));
        let mut same_name = origins().filter(|it| it.starts_with(&name));
        let provisional = same_name.clone().filter(|it| it.ends_with('+')).min();
        if let Some(origin) = origins()
            .filter(|it| self.is_in(it))
            .min_by_key(|it| (!it.starts_with(&name), *it))
            .or(provisional)
        {
            return (origin.into(), false);
        }
        let end = if self.follows_bad_rows { "+" } else { "" };
        (format!("{name}{:08x}{:08x}{end}", self.message, self.text), same_name.next().is_some())
    }
}
