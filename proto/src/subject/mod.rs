//! Validates subjects, and provides the filters that match them.
//!
//! A subject is case-sensitive UTF-8 of at most 255 bytes: elements joined by dots. No element is
//! empty or holds `*`, `>`, white space or a control character. In a filter, `*` stands for one
//! whole element and a final `>` for one or more.

mod filter;
mod match_cache;
mod trie;

use std::fmt;
use std::str::FromStr;

pub use self::filter::{Filter, Filters, FiltersError};
pub use self::trie::SubjectTrie;

/// The longest subject, filter or name.
pub const MAX_SUBJECT_BYTES: usize = 255;

/// The most filters in one subscription.
pub const MAX_FILTERS: usize = 16_384;

/// Why some text is not a subject, a filter or a name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad {what} {text:?}: {fault}")]
pub struct SubjectError {
    what: &'static str,
    text: String,
    fault: Fault,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
enum Fault {
    #[error("it is empty")]
    Empty,
    #[error("it has {0} bytes; shorten it to at most {MAX_SUBJECT_BYTES}")]
    TooLong(usize),
    #[error("it is not UTF-8")]
    NotUtf8,
    #[error("an element is empty; join elements with single dots, as in STOCK.NYSE.IBM")]
    EmptyElement,
    #[error("it holds {0:?}; remove or replace that character")]
    Forbidden(char),
    #[error("* and > belong in filters; publish to a whole subject, such as STOCK.NYSE.IBM")]
    Wildcard,
    #[error("a wildcard must be a whole element, as in STOCK.*.IBM or STOCK.>")]
    PartialWildcard,
    #[error("> must be the last element; use * to stand for one element")]
    EarlyTail,
}

fn check<'a>(
    what: &'static str,
    bytes: &'a [u8],
    rule: impl FnOnce(&str) -> Result<(), Fault>,
) -> Result<&'a str, SubjectError> {
    let checked = match std::str::from_utf8(bytes) {
        _ if bytes.is_empty() => Err(Fault::Empty),
        _ if bytes.len() > MAX_SUBJECT_BYTES => Err(Fault::TooLong(bytes.len())),
        Err(_) => Err(Fault::NotUtf8),
        Ok(text) => rule(text).map(|()| text),
    };
    checked.map_err(|fault| {
        let shown = &bytes[..bytes.len().min(MAX_SUBJECT_BYTES)];
        SubjectError { what, text: String::from_utf8_lossy(shown).into_owned(), fault }
    })
}

/// Whether `bytes` are a subject in ASCII. This runs for every topic of every batch, so it looks
/// at eight bytes at a time. The words overlap, so that two dots in a row always share one.
#[inline]
fn is_ascii_subject(bytes: &[u8]) -> bool {
    let (Some(&first), Some(&last)) = (bytes.first(), bytes.last()) else { return false };
    let tail = bytes.last_chunk().copied().unwrap_or_else(|| {
        let mut padded = [b'A'; 8];
        padded[..bytes.len()].copy_from_slice(bytes);
        padded
    });
    let (mut faults, mut rest) = (faults_in(tail), bytes);
    while let Some(&word) = rest.first_chunk().filter(|_| rest.len() > 8) {
        (faults, rest) = (faults | faults_in(word), &rest[7..]);
    }
    faults == 0 && first != b'.' && last != b'.' && bytes.len() <= MAX_SUBJECT_BYTES
}

/// Returns 0 if all are printable ASCII, none is a wildcard, and no dot follows another.
#[inline]
fn faults_in(bytes: [u8; 8]) -> u64 {
    let each = |byte: u8| u64::from_le_bytes([byte; 8]);
    let word = u64::from_le_bytes(bytes);
    // Only the top bit of each byte counts. No sum carries out of a byte that is ASCII.
    let at_least = |word: u64, least: u8| word.wrapping_add(each(0x80 - least));
    let is = |byte| !at_least(word ^ each(byte), 1);
    let unprintable = word | !at_least(word, b'!') | at_least(word, 0x7f);
    (unprintable | is(b'*') | is(b'>') | (is(b'.') & (is(b'.') >> 8))) & each(0x80)
}

fn check_elements(text: &str, on_wildcard: Fault) -> Result<(), Fault> {
    let mut previous = '.';
    for c in text.chars() {
        match c {
            '.' if previous == '.' => return Err(Fault::EmptyElement),
            '*' | '>' => return Err(on_wildcard),
            '!'..='~' => {}
            _ if c.is_whitespace() || c.is_control() => return Err(Fault::Forbidden(c)),
            _ => {}
        }
        previous = c;
    }
    if previous == '.' { Err(Fault::EmptyElement) } else { Ok(()) }
}

/// Checks a name, such as an origin: 1 to 255 bytes of UTF-8 with no control character.
/// `what` says in the error what it names.
pub fn check_name<'a>(what: &'static str, name: &'a [u8]) -> Result<&'a str, SubjectError> {
    check(what, name, |text| match text.chars().find(|c| c.is_control()) {
        Some(c) => Err(Fault::Forbidden(c)),
        None => Ok(()),
    })
}

/// A valid subject, such as `STOCK.NYSE.IBM`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Subject(Box<str>);

impl Subject {
    /// Checks that `bytes` are a subject, without copying them.
    #[inline]
    pub fn check(bytes: &[u8]) -> Result<(), SubjectError> {
        if is_ascii_subject(bytes) {
            return Ok(());
        }
        check("subject", bytes, |text| check_elements(text, Fault::Wildcard)).map(drop)
    }

    /// The subject as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Subject {
    type Err = SubjectError;

    fn from_str(text: &str) -> Result<Self, SubjectError> {
        Self::check(text.as_bytes()).map(|()| Self(text.into()))
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filters_match_whole_elements() {
        let cases = [
            ("A", "A", true),
            ("A", "A.B", false),
            ("A.B", "A", false),
            ("A", "a", false),
            ("A.>", "A", false),
            ("A.>", "A.B.C", true),
            ("A.>", "AB.C", false),
            ("*", "A.B", false),
            ("*.B", "É.B", true),
            ("A.*.C", "A.C", false),
            (">", "A", true),
        ];
        for (filter, subject, expected) in cases {
            let alone: Filter = filter.parse().unwrap();
            assert_eq!(alone.matches(subject.as_bytes()), expected, "{filter} {subject}");
            let set = Filters::parse([filter, "Z.*"]).unwrap();
            assert_eq!(set.matches(subject.as_bytes()), expected, "{filter} {subject}");
        }
    }

    #[test]
    fn bad_subjects_and_filters_name_their_fault() {
        let long = "x".repeat(256);
        for (text, fault) in [
            ("", Fault::Empty),
            (&long, Fault::TooLong(256)),
            (".A", Fault::EmptyElement),
            ("A..B", Fault::EmptyElement),
            ("A.", Fault::EmptyElement),
            ("A B", Fault::Forbidden(' ')),
            ("A\u{a0}B", Fault::Forbidden('\u{a0}')),
            ("A\x7f", Fault::Forbidden('\x7f')),
        ] {
            assert_eq!(text.parse::<Subject>().unwrap_err().fault, fault);
            assert_eq!(text.parse::<Filter>().unwrap_err().fault, fault);
        }
        assert_eq!("A.*".parse::<Subject>().unwrap_err().fault, Fault::Wildcard);
        assert_eq!("A*".parse::<Filter>().unwrap_err().fault, Fault::PartialWildcard);
        assert_eq!(">.A".parse::<Filter>().unwrap_err().fault, Fault::EarlyTail);
        assert!(long[1..].parse::<Subject>().is_ok());
    }

    #[test]
    fn an_intersection_matches_just_what_both_filters_do() {
        let longer = |texts: &[String], ends: &[&str]| -> Vec<String> {
            texts
                .iter()
                .flat_map(|text| ends.iter().map(move |end| format!("{text}.{end}")))
                .collect()
        };
        let all = |elements: &[&str]| {
            let one: Vec<_> = elements.iter().map(|it| it.to_string()).collect();
            let two = longer(&one, elements);
            [longer(&two, elements), two, one].concat()
        };
        let filters: Vec<Filter> =
            all(&["A", "B", "*", ">"]).iter().flat_map(|it| it.parse()).collect();
        let subjects = [all(&["A", "B", "C"]), vec!["A.A.A.A".into()]].concat();
        for (one, other) in filters.iter().flat_map(|one| filters.iter().map(move |it| (one, it))) {
            let both = one.intersect(other);
            for subject in subjects.iter().map(String::as_bytes) {
                let matches = both.as_ref().is_some_and(|both| both.matches(subject));
                assert_eq!(
                    matches,
                    one.matches(subject) && other.matches(subject),
                    "{one} {other}"
                );
            }
        }
    }

    #[test]
    fn the_quick_check_finds_a_fault_at_any_place_in_any_length() {
        for (length, at) in (2..40).flat_map(|length| (0..length - 1).map(move |at| (length, at))) {
            assert!(is_ascii_subject(&vec![b'A'; length]));
            for fault in [b"..", b"A*", b">A", b"A ", b"\x7fA", b"A\xff"] {
                let mut bytes = vec![b'A'; length];
                bytes[at..at + 2].copy_from_slice(fault);
                assert!(!is_ascii_subject(&bytes), "{bytes:?}");
            }
        }
    }

    #[test]
    fn the_quick_check_agrees_with_the_full_one_on_ascii() {
        for (first, second) in (0..=255).flat_map(|it| (0..=u8::MAX).map(move |other| (it, other)))
        {
            // Over the values, the pair comes at every place in a word and across each join.
            let (at, mut long) = (usize::from(first ^ second.rotate_left(3)) % 22, [b'A'; 23]);
            long[at..at + 2].copy_from_slice(&[first, second]);
            for bytes in [&[first, second][..], &[b'A', first, second, b'B'], &long] {
                let full = check("", bytes, |text| check_elements(text, Fault::Wildcard));
                assert_eq!(is_ascii_subject(bytes), full.is_ok() && bytes.is_ascii(), "{bytes:?}");
            }
        }
    }

    #[test]
    fn too_many_filters_are_refused() {
        assert!(Filters::parse(vec!["A"; MAX_FILTERS]).is_ok());
        assert_eq!(Filters::parse(vec!["A"; MAX_FILTERS + 1]).unwrap_err(), FiltersError::TooMany);
    }
}
