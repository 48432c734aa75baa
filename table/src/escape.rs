//! Decides which CSV cells need escaping, so that a spreadsheet does not run them as formulas.
//!
//! An export puts an apostrophe before such text. It also does so before text that would be taken
//! for an escaped cell, so that an import can always remove exactly one.

const SIGNS: [char; 4] = ['=', '+', '-', '@'];

pub(crate) fn is_needed(text: &str) -> bool {
    is_escaped(text) || (begins_formula(text) && !is_harmless(text.trim_matches(' ')))
}

#[inline]
pub(crate) fn is_escaped(cell: &str) -> bool {
    cell.starts_with('\'') && begins_formula(cell.trim_start_matches('\''))
}

fn begins_formula(text: &str) -> bool {
    let text = text.trim_start_matches([' ', '\n']);
    text.starts_with(SIGNS) || text.starts_with(['\t', '\r'])
}

/// Signs with no operand, or a sale condition such as `@F I`, neither call nor refer to anything.
fn is_harmless(text: &str) -> bool {
    let is_condition = |rest: &[u8]| {
        let names_cell =
            rest.windows(2).any(|it| it[0].is_ascii_uppercase() && it[1].is_ascii_digit());
        rest.len() <= 3
            && rest.iter().all(|it| matches!(it, b'A'..=b'Z' | b'0'..=b'9' | b' '))
            && !names_cell
    };
    text.trim_matches(SIGNS).is_empty()
        || text.as_bytes().strip_prefix(b"@").is_some_and(is_condition)
}
