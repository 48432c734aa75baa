//! Parses subject filters such as `STOCK.*.IBM`, and matches subjects against one filter or a set.

use std::fmt;
use std::str::FromStr;

use foldhash::HashSet;

use super::{Fault, MAX_FILTERS, MAX_SUBJECT_BYTES, SubjectError, check, check_elements};

/// A valid filter, such as `STOCK.*.IBM` or `STOCK.>`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Filter(Box<str>);

impl Filter {
    /// The filter as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether `subject` is one that this filter stands for.
    #[inline]
    pub fn matches(&self, subject: &[u8]) -> bool {
        let mut elements = subject.split(|&byte| byte == b'.');
        for wanted in self.0.as_bytes().split(|&byte| byte == b'.') {
            match (wanted, elements.next()) {
                (_, None) => return false,
                (b">", _) => return true,
                (b"*", _) => {}
                (_, Some(element)) if element == wanted => {}
                _ => return false,
            }
        }
        elements.next().is_none()
    }

    /// The filter that matches just what both of these do, unless no subject can.
    pub fn intersect(&self, other: &Self) -> Option<Self> {
        let (mut ours, mut theirs, mut both) = (self.0.split('.'), other.0.split('.'), Vec::new());
        loop {
            match (ours.next(), theirs.next()) {
                (None, None) => break,
                (Some(">"), Some(element)) => {
                    break both.extend([element].into_iter().chain(theirs));
                }
                (Some(element), Some(">")) => break both.extend([element].into_iter().chain(ours)),
                (Some("*"), Some(element)) | (Some(element), Some("*")) => both.push(element),
                (Some(one), Some(other)) if one == other => both.push(one),
                _ => return None,
            }
        }
        // No subject is shorter than a filter that matches it.
        Some(both.join(".")).filter(|it| it.len() <= MAX_SUBJECT_BYTES).map(|it| Self(it.into()))
    }

    /// Whether it has no wildcard.
    pub fn is_literal(&self) -> bool {
        !self.0.contains(['*', '>'])
    }
}

impl FromStr for Filter {
    type Err = SubjectError;

    fn from_str(text: &str) -> Result<Self, SubjectError> {
        let rule = |text: &str| {
            let mut elements = text.split('.').peekable();
            while let Some(element) = elements.next() {
                match element {
                    ">" if elements.peek().is_some() => return Err(Fault::EarlyTail),
                    "*" | ">" => {}
                    _ => check_elements(element, Fault::PartialWildcard)?,
                }
            }
            Ok(())
        };
        check("filter", text.as_bytes(), rule).map(|text| Self(text.into()))
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Why a list of filters was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FiltersError {
    #[error(transparent)]
    Bad(#[from] SubjectError),
    #[error(
        "a subscription takes at most {MAX_FILTERS} filters; use wildcards, or subscribe twice"
    )]
    TooMany,
}

/// A set of filters. A subject matches if any of them does, so an empty set matches nothing.
#[derive(Clone, Debug, Default)]
pub struct Filters {
    everything: bool,
    literals: HashSet<Box<[u8]>>,
    wildcards: Vec<Filter>,
}

impl Filters {
    /// Checks and collects filters.
    pub fn parse<T: AsRef<str>>(texts: impl IntoIterator<Item = T>) -> Result<Self, FiltersError> {
        let mut filters = Self::default();
        for (index, text) in texts.into_iter().enumerate() {
            if index == MAX_FILTERS {
                return Err(FiltersError::TooMany);
            }
            let filter: Filter = text.as_ref().parse()?;
            if filter.as_str() == ">" {
                filters.everything = true;
            } else if filter.is_literal() {
                filters.literals.insert(filter.0.into_boxed_bytes());
            } else {
                filters.wildcards.push(filter);
            }
        }
        Ok(filters)
    }

    /// Whether `>` is among them.
    #[inline]
    pub fn match_everything(&self) -> bool {
        self.everything
    }

    /// Whether any filter matches `subject`.
    #[inline]
    pub fn matches(&self, subject: &[u8]) -> bool {
        self.everything
            || self.literals.contains(subject)
            || self.wildcards.iter().any(|filter| filter.matches(subject))
    }
}
