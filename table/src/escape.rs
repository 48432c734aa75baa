//! Decides which CSV cells need escaping, so that a spreadsheet does not run them as formulas.
//!
//! An export puts an apostrophe before such text. It does so even if the text already begins with
//! apostrophes, so that an import can always remove exactly one.

pub(crate) fn is_needed(text: &str) -> bool {
    let text = text.trim_start_matches('\'').trim_start_matches([' ', '\n']);
    text.starts_with(['=', '+', '-', '@', '\t', '\r'])
}

#[inline]
pub(crate) fn is_escaped(cell: &str) -> bool {
    cell.starts_with('\'') && is_needed(cell)
}
