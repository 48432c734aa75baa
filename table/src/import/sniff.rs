//! Detects a CSV file's separator and header row, by trying each separator on its first rows.

use std::cmp::Reverse;

use super::Error;
use super::rows::Row;
use crate::cell::looks_typed;

pub(crate) const SEPARATORS: [u8; 4] = *b",;\t|";

/// How one row looks when it is split at some separator.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    line: u64,
    cells: usize,
    /// Its cells, up to the last that holds something.
    width: usize,
    /// Empty cells within the width. An empty first one is not counted: it may head an index.
    empty_cells: usize,
    /// Whether it holds a number, a time or a boolean, as headers seldom do.
    has_values: bool,
}

impl Shape {
    pub fn of(row: &Row) -> Self {
        let cells: Vec<_> = row.cells().map(|it| it.text.trim()).collect();
        let width = cells.iter().rposition(|it| !it.is_empty()).map_or(0, |last| last + 1);
        let empty_cells = cells[..width].iter().skip(1).filter(|it| it.is_empty()).count();
        let has_values = cells.iter().any(|it| looks_typed(it));
        Self { line: row.line, cells: cells.len(), width, empty_cells, has_values }
    }

    pub fn is_title(&self) -> bool {
        self.width == 1
    }

    fn is_names(&self) -> bool {
        !self.has_values && 2 * self.empty_cells < self.width
    }
}

/// Returns the separator and the header's line. If `is_placed`, the first row is the header, or
/// there is no header.
pub(crate) fn choose(trials: &[(u8, Vec<Shape>)], is_placed: bool) -> Result<(u8, u64), Error> {
    let mut found = Vec::new();
    for (separator, shapes) in trials {
        let (index, problem) = if is_placed { (0, None) } else { find_header(shapes) };
        let Some(header) = shapes.get(index) else { continue };
        let alike = shapes[index..].iter().filter(|it| it.cells == header.cells).count();
        let is_even = 2 * alike > shapes.len() - index;
        let is_table = header.cells > 1 && (index == 0 || is_even);
        let score = (is_table, is_even, problem.is_none(), alike, header.width);
        found.push((score, *separator, header.line, problem));
    }
    found.sort_by_key(|it| Reverse(it.0));
    match found[..] {
        [] => Err(Error::Content(
            "it has no header that can be read; check its quotes and --header-line".into(),
        )),
        [(_, _, line, Some(problem)), ..] => Err(Error::Content(format!(
            "line {line}: {problem}; give the header's line with --header-line, or name the \
             columns of a table that has none with --columns, or see --separator"
        ))),
        [(best, first, ..), (next, second, ..), ..] if best == next && best.0 => {
            let [first, second] = [first, second].map(char::from);
            Err(Error::Content(format!(
                "{first:?} and {second:?} both split it evenly; pass --separator"
            )))
        }
        [(_, separator, line, None), ..] => Ok((separator, line)),
    }
}

/// The header is the first row of names that is as wide as the data. What is above it is a title.
/// Returns its index, and any reason to doubt it.
fn find_header(shapes: &[Shape]) -> (usize, Option<&'static str>) {
    let later = &shapes[shapes.len() / 2..];
    let frequency = |cells| later.iter().filter(|it| it.cells == cells).count();
    let cells = later.iter().map(|it| it.cells).max_by_key(|&it| (frequency(it), it));
    // The data may end in empty cells where the header does not, and both may where neither has a name.
    let mut widths: Vec<_> =
        later.iter().filter(|it| Some(it.cells) == cells).map(|it| it.width).collect();
    widths.sort_unstable();
    let names = shapes.iter().filter(|it| Some(it.cells) == cells && it.is_names());
    let usual =
        names.map(|it| it.width).chain(widths.get(widths.len() / 2).copied()).max().unwrap_or(0);
    let Some(index) = shapes.iter().position(|it| it.width >= usual) else { return (0, None) };
    let (wide, above) = (shapes[index], index.checked_sub(1).map(|it| shapes[it]));
    let is_under_names =
        above.is_some_and(|it| it.width > 1 && it.is_names() && it.line + 1 == wide.line);
    let is_over_names =
        shapes.get(index + 1).is_some_and(|it| it.is_names() && it.empty_cells == 0);
    let has_data = shapes[index + 1..].iter().any(|it| it.has_values);
    let is_rival = |it: &Shape| {
        it.width > 1
            && it.is_names()
            && 2 * it.width > wide.width
            && (it.cells == wide.cells || !has_data)
    };
    match () {
        // The rows are wider than their header, and each will be reported as bad.
        () if wide.has_values && is_under_names => (index - 1, None),
        () if wide.has_values => (index, Some("the first row holds values, and not names")),
        () if shapes[..index].iter().any(is_rival) => {
            (index, Some("this or a line above it may be the header"))
        }
        () if wide.empty_cells > 0 && is_over_names && has_data => {
            (index, Some("this or the next line may be the header"))
        }
        () => (index, None),
    }
}
