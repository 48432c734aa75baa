//! Reads a stream's `tables` key, which is a mapping of tables or the path of a q schema file.

use std::path::Path;

use tp_proto::table::{Catalog, Column, ColumnType, Table, of_q_type, read_q_schema};

use super::files;
use super::section::{Entry, Error, Section};
use super::yaml::{Value, quote};

const MAX_Q_FILE_BYTES: u64 = 1 << 20;
const EXAMPLE: &str = "`trade: {columns: {time: timestamp, sym: symbol, price: float64}}`";

pub fn read(entry: Entry, folder: &Path) -> Result<Vec<Table>, Error> {
    match &entry.node.value {
        Value::Text(_) => Ok(files::read(entry, folder, read_q_file)?.1),
        Value::Map(_) => read_mapping(entry),
        _ => Err(entry.error(format!("takes the path of a q file, or tables such as {EXAMPLE}"))),
    }
}

fn read_q_file(path: &Path) -> Result<Vec<Table>, String> {
    if path.metadata().is_ok_and(|it| it.len() > MAX_Q_FILE_BYTES) {
        return Err(format!("{} is over 1 MiB; is this the right file?", path.display()));
    }
    // A comment may be in any encoding. Outside one, only ASCII is accepted.
    let text = files::text(path).map_err(|error| error.to_string())?;
    read_q_schema(&text)
        .map_err(|it| format!("{}, line {}: {}", path.display(), it.line, it.reason))
}

fn read_mapping(entry: Entry) -> Result<Vec<Table>, Error> {
    let (section, mut tables) = (Section::new(Some(entry.node), entry.place)?, Vec::new());
    for Entry { key: name, at, node, .. } in section.distinct_entries() {
        let place = format!("in table {name:?}");
        let fault = |reason: String| Error::new(at, format!("bad table {name:?}: {reason}"));
        let no_columns = || fault(format!("give it \"columns\", as in {EXAMPLE}"));
        let keys = Section::mapping(node, &place, no_columns())?;
        keys.allow(&["topic", "columns", "qTypes"])?;
        let columns = keys.entry("columns").ok_or_else(no_columns)?;
        let columns = Section::mapping(columns.node, &place, no_columns())?;
        let q_types = keys.section("qTypes")?;
        q_types.allow(&Vec::from_iter(columns.entries().map(|it| it.key)))?;
        let columns = columns.distinct_entries().map(|it| read_column(it, &q_types));
        let columns = columns.collect::<Result<_, _>>()?;
        let topic = keys.get("topic", |it| Ok(it.to_owned()))?;
        let table = Table::new(name, topic.as_deref(), columns).map_err(fault)?;
        Catalog::check_next(&tables, &table).map_err(fault)?;
        tables.push(table);
    }
    Ok(tables)
}

fn read_column(entry: Entry, q_types: &Section) -> Result<Column, Error> {
    let kind: ColumnType = entry.parse(str::parse)?;
    let q_type = q_types.get(entry.key, |text| {
        let letter = text.parse().ok().filter(|it| of_q_type(*it) == Some(kind.clone()));
        letter.ok_or_else(|| format!("write the letter of a q type that is stored as {kind}"))
    })?;
    Ok(Column::new(entry.key, kind, q_type))
}

/// The `tables` key as lines of YAML, which read back as the same tables.
pub fn show(tables: &[Table], indent: usize) -> String {
    let mut lines = vec!["tables:".to_owned()];
    for table in tables {
        lines.push(format!("  {}:", quote(table.name())));
        lines.push(format!("    topic: {}", serde_json::Value::from(table.topic())));
        lines.push("    columns:".into());
        let column = |it: &Column| format!("      {}: {}", quote(it.name()), it.kind());
        lines.extend(table.columns().iter().map(column));
        let q_type = |it: &Column| Some(format!("      {}: {}", quote(it.name()), it.q_type()?));
        if table.columns().iter().any(|it| it.q_type().is_some()) {
            lines.push("    qTypes:".into());
            lines.extend(table.columns().iter().filter_map(q_type));
        }
    }
    lines.iter().map(|line| format!("{:indent$}{line}\n", "")).collect()
}
