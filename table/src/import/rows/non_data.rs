//! Recognises the lines of a CSV file that are not data: a header that joined files repeat, and a
//! trailer such as `END|20260115|3` or `Total,,1200`.
//!
//! A row that is taken for a trailer is not published, so the rules lean towards data. A line must
//! differ from the table's own rows in ways that a row with a mistake in it does not.

use super::Row;
use crate::cell::{looks_typed, means_missing, quote};

pub(crate) const MAX_TRAILER_LINES: usize = 20;

/// What a trailer often begins with. The first two are no tickers.
const KEYWORDS: [&str; 9] =
    ["total", "grand total", "end", "eof", "sum", "count", "trailer", "trl", "footer"];

#[derive(Clone)]
pub(crate) struct NonData {
    /// The header and the lines around it, each as its cells' text run together.
    repeats: Vec<String>,
    /// The header's cells, sorted, and their total length.
    header: Vec<String>,
    header_bytes: usize,
    width: usize,
    /// Whether rows begin with a number or a time.
    is_digit_led: bool,
    /// The fewest cells that one of the first rows has filled.
    fewest_filled: usize,
    /// How such lines can begin, and the first bytes of those beginnings.
    prefixes: Vec<String>,
    first_bytes: [bool; 256],
}

impl NonData {
    /// `above` has the lines before the data, and `head` the first rows.
    pub fn new(
        (header, above): (&[String], &[Vec<String>]),
        head: &[Vec<String>],
        (width, separator): (usize, u8),
    ) -> Self {
        let repeats =
            Vec::from_iter(above.iter().map(|it| it.concat()).filter(|it| !it.is_empty()));
        let rows = head.iter().filter(|it| !it.is_empty() && !repeats.contains(&it.concat()));
        let with_digit = rows.clone().filter(|it| is_digit_led(&it[0]));
        let is_digit_led = rows.clone().next().is_some_and(|it| is_digit_led(&it[0]))
            && 2 * with_digit.clone().count()
                >= rows.clone().filter(|it| !is_prose(&it[0])).count();
        let filled = |row: &Vec<String>| row.iter().filter(|it| !it.is_empty()).count();
        let fewest_filled = match is_digit_led {
            true => with_digit.filter(|it| !is_prose(&it[0])).map(filled).min(),
            false => rows
                .filter(|it| keyword(&it[0]).is_none() && !(is_prose(&it[0]) && filled(it) == 1))
                .map(filled)
                .min(),
        };
        let firsts = above.iter().filter_map(|it| it.first());
        let firsts =
            firsts.map(|it| if it.is_empty() { char::from(separator).into() } else { it.clone() });
        let prefixes = Vec::from_iter(firsts.chain(KEYWORDS.map(String::from)));
        let first_bytes = std::array::from_fn(|byte| {
            let byte = byte as u8;
            byte == b'"'
                || (is_digit_led && !byte.is_ascii_digit() && byte != separator)
                || prefixes.iter().any(|it| it.as_bytes()[0].eq_ignore_ascii_case(&byte))
        });
        let mut header = header.to_vec();
        header.sort_unstable();
        let (header_bytes, fewest_filled) = (header.concat().len(), fewest_filled.unwrap_or(0));
        Self {
            repeats,
            header,
            header_bytes,
            width,
            is_digit_led,
            fewest_filled,
            prefixes,
            first_bytes,
        }
    }

    /// A quick test of a line's start. A line that fails it is data, unless only its first cell is
    /// filled.
    #[inline(always)]
    pub fn may_begin(&self, line: &[u8]) -> bool {
        line.first().is_some_and(|it| self.first_bytes[usize::from(*it)]) && self.begins(line)
    }

    fn begins(&self, line: &[u8]) -> bool {
        let line = line.strip_prefix(b"\"").unwrap_or(line);
        let has = |it: &String| {
            line.get(..it.len()).is_some_and(|start| start.eq_ignore_ascii_case(it.as_bytes()))
        };
        (self.is_digit_led && !matches!(line.first(), Some(b'0'..=b'9' | b'-')))
            || self.prefixes.iter().any(has)
    }

    pub fn is_repeat(&self, row: &Row) -> bool {
        self.repeats.contains(&row.text)
    }

    pub fn is_reordered_header(&self, row: &Row) -> bool {
        row.text.len() == self.header_bytes
            && self.header.binary_search_by(|it| it.as_str().cmp(row.cell(0).text)).is_ok()
            && {
                let mut cells = Vec::from_iter(row.cells().map(|it| it.text));
                cells.sort_unstable();
                cells == self.header
            }
    }

    /// `is_valid` says whether the row has the right number of cells.
    pub fn may_be_trailer(&self, raw: &[u8], row: &Row, is_valid: bool) -> bool {
        let is_filled = |it: &super::Cell<'_>| !it.text.trim_ascii().is_empty();
        let first = row.cell(0).text.trim_ascii();
        if !row.cells().skip(1).any(|it| is_filled(&it))
            && self.fewest_filled > 1
            && is_prose(first)
        {
            return true;
        }
        if !self.may_begin(raw.trim_ascii_start()) {
            return false;
        }
        let filled = row.cells().filter(is_filled).count();
        let is_sparse = filled < self.fewest_filled;
        let is_mostly_empty = is_sparse && 2 * filled <= self.width;
        match (keyword(first), self.is_digit_led) {
            (Some(_), true) => true,
            (Some(index), false) => is_mostly_empty || (is_sparse && index < 2),
            (None, true) => {
                let is_word = !first.is_empty()
                    && !is_digit_led(first)
                    && !means_missing(first)
                    && !looks_typed(first);
                let has_counts =
                    row.cells().skip(1).filter(is_filled).all(|it| is_digit_led(it.text));
                is_word && ((is_mostly_empty && has_counts) || (is_prose(first) && !is_valid))
            }
            (None, false) => false,
        }
    }
}

fn is_digit_led(cell: &str) -> bool {
    cell.strip_prefix('-').unwrap_or(cell).starts_with(|it: char| it.is_ascii_digit())
}

fn keyword(cell: &str) -> Option<usize> {
    let cell = cell.trim_end_matches([':', 's', 'S']);
    KEYWORDS.iter().position(|it| it.eq_ignore_ascii_case(cell))
}

/// Such as `(3 rows)`, `Source: the exchange`, or `Prices are delayed.`
fn is_prose(cell: &str) -> bool {
    let words = cell.split_whitespace().count();
    let is_count =
        ["row", "rows", "records"].iter().any(|it| cell.trim_end_matches([')', '.']).ends_with(it));
    (words > 2 || (words == 2 && (is_count || cell.contains(": "))) || cell.starts_with("# "))
        && cell.contains(char::is_alphabetic)
        && !looks_typed(cell)
}

/// The lines that were not published, and were no bad rows.
#[derive(Default)]
pub(crate) struct LeftOut {
    pub repeats: Lines,
    pub trailers: Lines,
    pub without_row: Lines,
    pub unfinished: Lines,
}

#[derive(Default)]
pub(crate) struct Lines {
    pub count: u64,
    first: String,
}

impl Lines {
    #[cold]
    pub fn add(&mut self, line: u64, raw: &[u8]) {
        if self.count == 0 {
            self.first = format!("line {line}, {},", quote(String::from_utf8_lossy(raw).trim()));
        }
        self.count += 1;
    }
}

impl LeftOut {
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let kinds = [
            (&self.repeats, "repeats the header"),
            (&self.trailers, "is a trailer"),
            (&self.without_row, "has no object at --row"),
            (&self.unfinished, "has no end yet, in a file that is still being written"),
        ];
        kinds.into_iter().filter(|it| it.0.count > 0).map(|(Lines { count, first }, why)| {
            let others = if *count > 1 {
                format!(", with {} more like it", count - 1)
            } else {
                String::new()
            };
            format!("{first} {why}, and is left out{others}")
        })
    }
}
