//! `tpo import --dry-run` shows how a file is read and checks every row.

use std::io::{self, Write};

use anyhow::ensure;
use tp_client::{Encoding, Row};
use tp_orchestrator::show_tables;
use tp_table::import::Message;
use tp_table::print::Content;

use super::file::FileImport;
use super::pace::TimeOrder;
use super::rows::{OnBadRow, Rows, Step};
use crate::progress::Progress;
use crate::render::write_escaped;

const SHOWN: u64 = 5;

pub fn run(mut file: FileImport<'_>) -> anyhow::Result<()> {
    let progress = Progress::new("checking");
    let (schema, unread) = file.infer_schema(Some(progress.clone()))?;
    writeln!(io::stdout(), "{schema}")?;
    let suggest = || schema.suggest(&file.input.file_name(), file.options.topic.as_ref());
    let suggested = file.options.suggests_table.then(suggest);
    let table = unread.map_or_else(|| file.begin(Some(progress.clone())), Ok)?;
    if let (Some(Ok(suggested)), None, false) = (&suggested, &file.options.topic, table.is_export())
    {
        file.options.topic = suggested.topic().parse().ok();
    }
    let checked = check(file.rows(table, schema, OnBadRow::Count, progress)?, &file);
    let mut printed = Ok(());
    match suggested {
        Some(Ok(table)) => printed = write!(io::stdout(), "{}", show_tables(&[table], 0)),
        Some(Err(why)) => file.input.warn(format_args!("it cannot be a table as it is: {why}")),
        None => {}
    }
    checked.and(printed.map_err(Into::into))
}

fn check(mut rows: Rows, file: &FileImport<'_>) -> anyhow::Result<()> {
    let FileImport { args, input, options, .. } = file;
    let (mut out, mut order) = (io::stdout(), TimeOrder::default());
    writeln!(out, "first messages:")?;
    loop {
        let step = rows.next()?;
        let Message { line, topic, id, time, payload } = rows.messages.message();
        if let (Step::Message, Some(_)) = (&step, args.speed) {
            order
                .check(*time, rows.messages.unit(), *line)
                .into_iter()
                .for_each(|it| input.warn(it));
        }
        match step {
            Step::Message if rows.good <= SHOWN => {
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
    notes.into_iter().for_each(|text| input.warn(text));
    let written = writeln!(out, "rows: {good} good, {bad} bad");
    ensure!(
        bad == 0 || args.rejects.is_some(),
        "the first bad row would stop the import; mend them, or pass --rejects FILE"
    );
    Ok(written?)
}
