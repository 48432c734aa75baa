//! Suggests what a user meant by a topic or a filter that reaches none of a stream's tables.

use tp_client::Table;

/// Suggests the filter that was meant, for one that has a value with a dot where a table's topic has
/// one element.
pub fn escaped_filter(filter: &str, tables: &[Table]) -> Option<String> {
    if tables.iter().any(|table| table.overlaps(filter)) {
        return None;
    }
    tables.iter().find_map(|table| {
        let (before, after) = table.filter().split_once('*')?;
        let value = filter.strip_prefix(before)?;
        let value = value.rsplitn(after.matches('.').count() + 1, '.').last()?;
        let mut meant = before.to_owned();
        tp_proto::template::push_text(&mut meant, value);
        meant += &filter[before.len() + value.len()..];
        (!value.contains(['*', '>']) && table.overlaps(&meant)).then_some(meant)
    })
}
