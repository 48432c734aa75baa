//! `tpo import --dry-run` shows how a file is read and checks every row.

use std::io::{self, Write};

use anyhow::ensure;
use tp_client::{Encoding, Row};
use tp_table::print::Content;
use tp_table::{Message, Options};

use super::input::Input;
use super::rows::{Rows, Step};
use crate::render::write_escaped;

const SHOWN: u64 = 5;

pub fn check(
    mut rows: Rows,
    input: &Input,
    options: &Options,
    has_rejects: bool,
) -> anyhow::Result<()> {
    let mut out = io::stdout();
    writeln!(out, "first messages:")?;
    loop {
        match rows.next()? {
            Step::Message if rows.good <= SHOWN => {
                let Message { topic, id, time, payload, .. } = rows.messages.message();
                let content = match &options.table {
                    Some(table) => Content::Row(Row::new(table, payload, time.unwrap_or_default())),
                    None => Content::Payload(Encoding::FIELDS, payload),
                };
                let time = time.map(|it| format!("{it} ")).unwrap_or_default();
                write!(out, "  {id} {time}{topic} ")?;
                write_escaped(&mut out, &serde_json::to_string(&content.object())?)?;
                writeln!(out)?;
            }
            Step::End => break,
            _ => {}
        }
    }
    let (good, bad, notes) = (rows.good, rows.bad, rows.notes());
    drop(rows);
    notes.into_iter().for_each(|text| super::warn(input, text));
    let written = writeln!(out, "rows: {good} good, {bad} bad");
    ensure!(
        bad == 0 || has_rejects,
        "the first bad row would stop the import; mend them, or pass --rejects FILE"
    );
    Ok(written?)
}
