//! Judges a CSV file's header by the rows below it: whether it goes on for more lines, whether it has
//! too few names, and whether a single column is really several.

use super::names::{self, for_shell};
use crate::cell::{looks_typed, means_missing};

const MAX_STACKED_LINES: usize = 4;

/// The first rows below the header, with their cells trimmed.
#[derive(Default)]
pub(crate) struct Head {
    pub lines: Vec<u64>,
    pub rows: Vec<Vec<String>>,
}

impl Head {
    /// pandas writes columns of several levels as a line for each, and then a line with only the
    /// index's name. Returns the columns' names, and how many rows belong to the header.
    pub fn pandas_levels(&self, header: &[String]) -> Option<(Vec<String>, usize)> {
        let has_index = |row: &Vec<String>| row.first().is_some_and(|it| looks_typed(it));
        let count = self.rows.iter().take(MAX_STACKED_LINES + 1).position(has_index)?;
        let (index, levels) = self.rows[..count].split_last()?;
        let (name, rest) = index.split_first()?;
        let is_full = |row: &Vec<String>| {
            row.len() >= header.len() && row[1..header.len()].iter().all(|it| !it.is_empty())
        };
        let is_stacked = header.len() > 1
            && !name.is_empty()
            && rest.iter().all(String::is_empty)
            && !levels.is_empty()
            && levels.iter().all(is_full);
        is_stacked.then_some(())?;
        let levels = [header].into_iter().chain(levels.iter().map(|it| &it[..header.len()]));
        let levels = Vec::from_iter(levels.map(|it| &it[1..]));
        let joined =
            |column: usize| Vec::from_iter(levels.iter().map(|it| it[column].as_str())).join("_");
        let names = match levels.iter().find(|it| names::repeated(it).is_none()) {
            Some(level) => level.to_vec(),
            None => (0..header.len() - 1).map(joined).collect(),
        };
        Some(([vec![name.clone()], names].concat(), count))
    }

    /// The line of the last of the leading rows that have no value, but have a word in a column of
    /// values. Such a row holds names or units.
    pub fn last_line_of_names(&self, header: &[String]) -> Option<u64> {
        let has_values = |row: &Vec<String>| row.iter().any(|it| looks_typed(it));
        let count = self.rows.iter().take(MAX_STACKED_LINES + 1).position(has_values)?;
        let is_of_values = |column: usize| {
            let cells = self.rows[count..].iter().filter_map(|it| it.get(column));
            let cells = cells.filter(|it| !it.is_empty());
            2 * cells.clone().filter(|it| looks_typed(it)).count() > cells.count()
        };
        let is_word = |cell: &str| {
            !cell.is_empty()
                && !means_missing(cell)
                && !cell.contains(|it: char| it.is_ascii_digit())
        };
        let has_names = |row: &Vec<String>| {
            row != header && row.iter().enumerate().any(|(at, it)| is_word(it) && is_of_values(at))
        };
        self.rows[..count].iter().rposition(has_names).map(|it| self.lines[it])
    }

    /// If most rows have more cells than the header has names, the flags that name them all.
    pub fn advice_if_wider(&self, names: &[String], header_line: Option<u64>) -> Option<String> {
        let width =
            |row: &Vec<String>| row.iter().rposition(|it| !it.is_empty()).map_or(0, |it| it + 1);
        let wider = Vec::from_iter(self.rows.iter().map(width).filter(|it| *it > names.len()));
        let widest = wider.iter().max().filter(|_| 2 * wider.len() > self.rows.len())?;
        let mut all = names.to_vec();
        all.resize(*widest, String::new());
        names::complete(&mut all);
        let header = header_line.map(|it| format!("--header-line {it} ")).unwrap_or_default();
        Some(format!(
            "most rows are as wide, so name every column, in order. If the last has no name, pass \
             {header}--columns {}",
            for_shell(&all.join(","))
        ))
    }

    /// Whether the one cell of each row is several values: in fixed widths, or between spaces or a
    /// separator that was not tried.
    pub fn hides_columns(&self, name: &str) -> bool {
        let cells = Vec::from_iter(self.rows.iter().filter_map(|it| it.first()));
        let most = |test: &dyn Fn(&str) -> bool| {
            2 * cells.iter().filter(|it| !looks_typed(it) && test(it)).count() > cells.len()
        };
        let has_digit = |text: &str| text.contains(|it: char| it.is_ascii_digit());
        let words = name.split_whitespace().count();
        let is_no_name = name.starts_with(|it: char| it.is_ascii_digit())
            || name.contains("  ")
            || name.contains(|it: char| it.is_control() || ":~^=!".contains(it));
        let is_spaced = |cell: &str| {
            words > 1
                && cell.split_whitespace().count() >= words
                && cell.split_whitespace().any(looks_typed)
                && (cell.split_whitespace().count() == words
                    || cell
                        .split_whitespace()
                        .all(|it| has_digit(it) || it.len() <= 5 && it == it.to_uppercase()))
        };
        // An option's symbol has 21 characters, and spaces to pad its root.
        let is_fixed_width = |cell: &str| {
            cell.len() > 24
                && cell.len() == cells[0].len()
                && cell.contains("  ")
                && has_digit(cell)
        };
        most(&|it| (is_no_name && has_digit(it)) || it.starts_with("{\""))
            || most(&is_spaced)
            || most(&is_fixed_width)
    }
}
