//! `tpo import` publishes the rows of CSV, JSON, Parquet or Arrow files as rows of a table, or as
//! messages with typed fields. It also publishes the rows of kdb+ logs.

mod args;
mod dedup_check;
mod difference;
mod dry_run;
mod file;
mod growing;
mod input;
mod kdb;
mod origin;
mod pace;
mod read_ahead;
mod recheck;
mod rejects;
mod rows;
mod send;
mod source;

use std::io::{self, Write};

use anyhow::anyhow;
use foldhash::HashMap;
use jiff::tz::TimeZone;
use tp_client::{Client, Publisher, Table};

pub use self::args::Args;
use self::file::FileImport;
use self::input::Input;
use self::rejects::Rejects;
use self::send::{Sender, SoFar};
use self::source::Source;
use crate::failure::{Usage, note};
use crate::progress::Progress;
use crate::publish::{connect, summary};
use crate::stop::watch_for_signal;

pub async fn run(args: Args) -> anyhow::Result<()> {
    tp_runtime::process::raise_open_file_limit();
    let files = args.files()?;
    let inputs = Input::open_all(files.iter().map(|it| it.path))?;
    let files =
        files.into_iter().zip(inputs).map(|(file, input)| FileImport::new(&args, file, input));
    let mut files = files.collect::<Result<Vec<_>, _>>()?;
    let has_tables = files.iter().any(|it| it.table.is_some());
    if args.dry_run && !has_tables && !args.is_kdb() {
        return dry_run(&args, None, files).await;
    }
    let client = args.stream.feed_client("import", &files[0].input.file_name())?;
    if has_tables {
        let tables = client.admin(&args.stream.name).timeout(args.timeout).tables().await?;
        for file in &mut files {
            file.options.table =
                file.table.as_ref().map(|it| find_table(&tables, it)).transpose()?;
        }
    }
    if args.is_kdb() && files.iter().any(|it| it.options.zone.is_none()) {
        // A log's times of day are read as the stream's gateway would read them.
        let zone = client.admin(&args.stream.name).timeout(args.timeout).roll_zone().await?;
        let zone = zone.as_deref().map(TimeZone::get).transpose()?;
        for file in &mut files {
            file.options.zone = file.options.zone.take().or(zone.clone());
        }
    }
    if args.dry_run {
        return dry_run(&args, Some(&client), files).await;
    }
    publish(&args, &client, files).await
}

async fn publish(args: &Args, client: &Client, files: Vec<FileImport<'_>>) -> anyhow::Result<()> {
    let (ids, first_origin) = (&args.ids, files[0].origin.clone());
    let connect = async || {
        let builder =
            client.publisher(&args.stream.name).timeout(args.timeout).per_topic(ids.per_topic);
        let builder = builder.trust_ids(ids.trust_ids).reset_at_roll(ids.reset_at_roll);
        connect(builder, first_origin.as_deref(), ids.dedup.as_deref()).await
    };
    // One publisher's ids must rise, so files whose ids may overlap each need their own.
    let may_overlap = files.iter().any(|it| it.options.dedup && it.options.id_field.is_some());
    let at_once = if may_overlap && !args.is_merged() { 1 } else { files.len() };
    let (mut publisher, progress) = (connect().await?, Progress::of_rows("importing"));
    let mut sources = match prepare(args, files, &publisher, &progress) {
        Ok(sources) => sources,
        Err(error) => {
            let _ = publisher.close().await;
            let is_usage = error.is::<Usage>();
            return Err(if is_usage { error } else { anyhow!("{error:#}. 0 rows were published") });
        }
    };
    let (mut so_far, mut stop) = (SoFar::default(), watch_for_signal(args.timeout)?);
    for (turn, sources) in sources.chunks_mut(at_once).enumerate() {
        if turn > 0 {
            publisher = connect().await.map_err(|it| so_far.failed(&it, &publisher))?;
        }
        Sender::new(args, (client, &publisher), &progress, sources, &mut so_far)
            .run(&mut stop)
            .await?;
    }
    progress.clear();
    note(summary(&so_far.totals, publisher.acknowledges()));
    Ok(())
}

async fn dry_run(
    args: &Args,
    client: Option<&Client>,
    files: Vec<FileImport<'_>>,
) -> anyhow::Result<()> {
    let is_one = files.len() == 1;
    for file in files {
        if !is_one {
            writeln!(io::stdout(), "file: {}", file.input.name)?;
        }
        match client.filter(|_| args.is_kdb()) {
            Some(client) => {
                let tables =
                    client.admin(&args.stream.name).timeout(args.timeout).catalog().await?;
                kdb::Records::open(&file, tables)?.dry_run()?
            }
            None => dry_run::run(file)?,
        }
    }
    Ok(())
}

/// Checks every file as far as it can be checked, before any row of the first is published.
fn prepare<'a>(
    args: &Args,
    files: Vec<FileImport<'a>>,
    publisher: &Publisher,
    progress: &Progress,
) -> anyhow::Result<Vec<Source<'a>>> {
    let (mut plans, mut types) = (Vec::new(), HashMap::default());
    for mut file in files {
        file.limit_bytes = publisher.max_message_size() as usize;
        let plan = file.plan()?;
        for (name, kind) in
            plan.schema.iter().flat_map(|it| it.types()).filter(|_| file.table.is_none())
        {
            let first = *types.entry(name.to_owned()).or_insert(kind);
            if first != kind {
                file.input.warn(format_args!("column {name:?} is {kind}, and in an earlier file {first}; --types gives it one type"));
            }
        }
        plans.push((file, plan));
    }
    let inputs = plans.iter().map(|it| &it.0.input);
    let rejects = args
        .rejects
        .as_ref()
        .map(|path| Rejects::create(path, inputs, plans[0].0.options.encoding.is_some()));
    let rejects = rejects.transpose()?;
    let source = |(file, plan): (FileImport<'a>, _)| {
        let origin = file.origin.clone().unwrap_or_else(|| publisher.origin().into());
        Source::new(file, plan, origin, (rejects.clone(), progress.clone()))
    };
    Ok(plans.into_iter().map(source).collect())
}

fn find_table(tables: &[Table], name: &str) -> Result<Table, Usage> {
    tables.iter().find(|it| it.name() == name).cloned().ok_or_else(|| {
        let advice = match Vec::from_iter(tables.iter().map(Table::name)).join(", ") {
            none if none.is_empty() => "--dry-run without --table prints one for ems.yaml".into(),
            names => format!("its tables are {names}"),
        };
        Usage(format!("the stream has no table {name:?}; {advice}"))
    })
}
