//! Helpers for terminal output, which escape untrusted text and lay out tables.

use std::fmt::Display;

use comfy_table::{Table, presets};
pub use tp_table::print::{is_unsafe, write_escaped, write_escaped_json};

/// Replaces unsafe characters. Clients choose their own names, and must not control the operator's
/// terminal with them.
pub fn printable(text: &str) -> String {
    text.replace(is_unsafe, "\u{fffd}")
}

/// Lays out left-aligned columns, two spaces apart, with unsafe characters replaced. `columns` is
/// a comma-separated list of their headings.
pub fn table<const N: usize>(columns: &str, rows: impl Iterator<Item = [String; N]>) -> String {
    debug_assert_eq!(columns.split(", ").count(), N);
    layout(columns, &mut rows.map(Vec::from))
}

/// Like [`table`], but returns `None` if there are no rows.
pub fn table_if_any<const N: usize>(
    columns: &str,
    rows: impl IntoIterator<Item = [String; N]>,
) -> Option<String> {
    let mut rows = rows.into_iter().peekable();
    rows.peek().is_some().then(|| table(columns, rows))
}

/// The body of [`table`], kept apart so that it is compiled only once.
fn layout(columns: &str, rows: &mut dyn Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(columns.split(", "));
    for row in rows {
        table.add_row(row.iter().map(|cell| printable(cell)));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt() + "\n"
}

/// Makes a row for [`table`] from values that implement `Display`.
macro_rules! cells {
    ($($cell:expr),* $(,)?) => { [$($cell.to_string()),*] };
}
pub(crate) use cells;

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |it| it.to_string())
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[test]
fn wide_characters_line_up() {
    let rows = [cells!["東京", 1], cells![" a", ""]];
    assert_eq!(table("A, B", rows.into_iter()), "A     B\n東京  1\n a\n");
}

pub fn clip(text: &str, max_chars: usize) -> String {
    if text.chars().count() <= max_chars {
        return text.to_owned();
    }
    text.chars().take(max_chars.saturating_sub(1)).chain(['…']).collect()
}
