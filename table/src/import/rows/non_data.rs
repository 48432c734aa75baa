//! Recognises the lines of a CSV file that are not data: a header that joined files repeat, and a
//! trailer such as `END|20260115|3` or `Total,,1200`.
//!
//! A row that is taken for a trailer is not published, so the rules lean towards data. A word at the
//! start of a line says little, unless the rows begin with times.

use super::{Cell, Row};
use crate::cell::{looks_typed, means_missing, quote};

pub(crate) const MAX_TRAILER_LINES: usize = 20;

/// What a trailer often begins with. The first two are no tickers.
const KEYWORDS: [&str; 7] = ["total", "grand total", "end", "eof", "trailer", "trl", "footer"];

#[derive(Clone)]
pub(crate) struct NonData {
    /// The header and the lines around it, each with the total length of its cells.
    repeats: Vec<(usize, Vec<String>)>,
    /// The header's cells, sorted, and their total length.
    header: Vec<String>,
    header_bytes: usize,
    width: usize,
    pub allows_trailers: bool,
    begins_with_time: bool,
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
        let above = above
            .iter()
            .map(|it| filled_part(it))
            .filter(|it| *it == header || it.concat().contains(char::is_alphabetic));
        let repeats = Vec::from_iter(
            above.filter(|it| !it.is_empty()).map(|it| (it.concat().len(), it.to_vec())),
        );
        let rows = head.iter().map(|it| filled_part(it));
        let rows = rows.filter(|row| !row.is_empty() && repeats.iter().all(|it| it.1 != *row));
        let timed = rows.clone().filter(|it| may_be_time(&it[0]));
        let begins_with_time = rows.clone().next().is_some_and(|it| may_be_time(&it[0]))
            && 2 * timed.clone().count() >= rows.clone().filter(|it| !is_prose(&it[0])).count();
        let filled = |row: &[String]| row.iter().filter(|it| !it.is_empty()).count();
        let is_row =
            |it: &&[String]| keyword(&it[0]).is_none() && (it.len() > 1 || !is_prose(&it[0]));
        let fewest_filled = match begins_with_time {
            true => timed.map(filled).min(),
            false => rows.filter(is_row).map(filled).min(),
        };
        let firsts = repeats.iter().map(|it| it.1[0].clone());
        let firsts = firsts.map(|it| if it.is_empty() { char::from(separator).into() } else { it });
        let prefixes = Vec::from_iter(firsts.chain(KEYWORDS.map(String::from)));
        let first_bytes = std::array::from_fn(|byte| {
            let byte = byte as u8;
            byte == b'"'
                || (begins_with_time && !byte.is_ascii_digit() && byte != separator)
                || prefixes.iter().any(|it| it.as_bytes()[0].eq_ignore_ascii_case(&byte))
        });
        let mut header = header.to_vec();
        header.sort_unstable();
        Self {
            header_bytes: header.concat().len(),
            fewest_filled: fewest_filled.unwrap_or(0),
            allows_trailers: true,
            repeats,
            header,
            width,
            begins_with_time,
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
        (self.begins_with_time && !line.first().is_some_and(u8::is_ascii_digit))
            || self.prefixes.iter().any(has)
    }

    pub fn is_repeat(&self, row: &Row) -> bool {
        let has = |cells: &[String]| row.cells().take(cells.len()).map(|it| it.text).eq(cells);
        self.repeats.iter().any(|(bytes, cells)| *bytes == row.text.len() && has(cells))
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
        let is_filled = |it: &Cell<'_>| !it.text.trim_ascii().is_empty();
        let (first, rest) = (row.cell(0).text.trim_ascii(), row.cells().skip(1).filter(is_filled));
        if !self.allows_trailers {
            return false;
        }
        if rest.clone().next().is_none() && self.fewest_filled > 1 && is_prose(first) {
            return true;
        }
        if !self.may_begin(raw.trim_ascii_start()) {
            return false;
        }
        let filled = 1 + rest.clone().count();
        let is_sparse = filled < self.fewest_filled;
        let is_mostly_empty = is_sparse && 2 * filled <= self.width;
        match (keyword(first), self.begins_with_time) {
            (Some(_), true) => true,
            (Some(index), false) => is_mostly_empty || (is_sparse && index < 2),
            (None, true) => {
                let is_word = !first.is_empty()
                    && !begins_with_digit(first)
                    && !means_missing(first)
                    && !looks_typed(first);
                let has_counts = rest.into_iter().all(|it| begins_with_digit(it.text));
                let is_sentence = first.split_whitespace().count() > 2 && !is_valid;
                is_word && ((is_mostly_empty && has_counts) || is_sentence)
            }
            (None, false) => false,
        }
    }
}

/// The cells up to the last that is not empty.
fn filled_part(cells: &[String]) -> &[String] {
    &cells[..cells.iter().rposition(|it| !it.is_empty()).map_or(0, |last| last + 1)]
}

fn begins_with_digit(cell: &str) -> bool {
    cell.strip_prefix('-').unwrap_or(cell).starts_with(|it: char| it.is_ascii_digit())
}

/// Tickers that are numbers have up to six digits.
fn may_be_time(cell: &str) -> bool {
    let marks = cell.bytes().take_while(|it| it.is_ascii_digit() || b"-/.:D".contains(it)).count();
    cell.starts_with(|it: char| it.is_ascii_digit()) && marks > 7
}

fn keyword(cell: &str) -> Option<usize> {
    let cell = cell.trim_end_matches([':', 's', 'S']);
    KEYWORDS.iter().position(|it| it.eq_ignore_ascii_case(cell))
}

/// Such as `(3 rows)`, `Source: the exchange` or `Prices are delayed.`, but not `Bank of America Corp.`
fn is_prose(cell: &str) -> bool {
    let words = cell.split_whitespace();
    let is_count = words
        .clone()
        .skip(1)
        .any(|it| ["row", "rows", "records"].contains(&it.trim_end_matches([')', '.'])));
    let is_sentence =
        words.filter(|it| it.starts_with(char::is_lowercase)).count() > 1 && cell.ends_with('.');
    (is_count || is_sentence || cell.contains(": ") || cell.starts_with("# ")) && !looks_typed(cell)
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
            (&self.trailers, "is a trailer, unless you pass --no-trailer"),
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
