//! Suggests a table for a file, which `tpo import --dry-run` prints for `ems.yaml`.

use tp_proto::table::{Column, ColumnType, Table};

use super::names::find;
use super::{Schema, Template};

impl Schema {
    /// A table that every row fits. It has `topic` if that is given, and is named after that or else
    /// after the file.
    pub fn suggest(&self, file: &str, topic: Option<&Template>) -> Result<Table, String> {
        let fields = self.columns.iter().filter(|it| it.is_field);
        let names = Vec::from_iter(fields.clone().map(|it| it.name.clone()));
        let own_name = |name: &String| {
            find(&names, name, "--topic").map_or(name.clone(), |it| names[it].clone())
        };
        let holes = Vec::from_iter(
            topic.iter().flat_map(|it| &it.holes).map(|it| (&it.0, own_name(&it.1))),
        );
        let columns = fields.map(|it| {
            let is_symbol = it.suggested == ColumnType::Text && it.is_in_topic;
            Column::new(
                &it.name,
                if is_symbol { ColumnType::Symbol } else { it.suggested.clone() },
                None,
            )
        });
        let topic = topic.map(|it| {
            holes.iter().map(|(before, name)| format!("{before}{{{name}}}")).collect::<String>()
                + &it.tail
        });
        let name = topic.as_deref().and_then(first_word).or(first_word(file)).unwrap_or("rows");
        Table::new(name, topic.as_deref(), columns.collect())
    }
}

fn first_word(text: &str) -> Option<&str> {
    let word = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_').next();
    word.filter(|it| it.starts_with(char::is_alphanumeric) && it.len() <= 128)
}
