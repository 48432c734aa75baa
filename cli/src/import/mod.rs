//! `tpo import` publishes the rows of a CSV or JSON file as rows of a table, or as messages with
//! typed fields. It also publishes the rows of a kdb+ log.
//!
//! Publishing cannot be undone, so a file is read three times: to infer its types, to check for bad
//! rows, and to publish. A pipe, or a file whose types are all given, is read once.

mod args;
mod dedup_check;
mod dry_run;
mod input;
mod kdb;
mod origin;
mod pace;
mod read_ahead;
mod rows;
mod send;

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{anyhow, bail};
use tp_client::{Publisher, Table};
use tp_log::settings::MAX_MESSAGE_SIZE_RANGE;
use tp_orchestrator::show_tables;
use tp_table::{Messages, Options, Schema, TableFile};

pub use self::args::Args;
use self::input::Input;
use self::kdb::Records;
use self::read_ahead::{Chunk, Chunks};
use self::rows::{OnBadRow, Rejects, Rows, Step};
use self::send::Sender;
use crate::failure::{Usage, note};
use crate::progress::Progress;
use crate::publish::connect;

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (input, options, ids) = (Input::open(&args.file)?, args.options(), &args.ids);
    if ids.dedup.is_some() && ids.id_field.is_none() && input.size.is_none() {
        let why = "since a pipe may begin at another row each time";
        bail!(Usage(format!("--dedup needs --id-field with {}, {why}", input.name)));
    }
    let limit_bytes = *MAX_MESSAGE_SIZE_RANGE.end() as usize;
    let mut import = Import { args: &args, input: &input, options, limit_bytes };
    args.check()?;
    if args.dry_run && args.table.is_none() && !args.is_kdb() {
        return import.dry_run();
    }
    let source = args.file.file_name().unwrap_or_default().to_string_lossy();
    let client = args.stream.feed_client("import", &source)?;
    if let Some(name) = &args.table {
        let tables = client.admin(&args.stream.name).timeout(args.timeout).tables().await?;
        import.options.table = Some(find_table(&tables, name)?);
    }
    if args.dry_run && args.is_kdb() {
        let tables = client.admin(&args.stream.name).timeout(args.timeout).catalog().await?;
        return Records::open(&args, &input, tables, limit_bytes)?.dry_run();
    }
    if args.dry_run {
        return import.dry_run();
    }
    let builder =
        client.publisher(&args.stream.name).timeout(args.timeout).per_topic(ids.per_topic);
    let builder = builder.trust_ids(ids.trust_ids).reset_at_roll(ids.reset_at_roll);
    let publisher = connect(builder, ids.origin.as_deref(), ids.dedup.as_deref()).await?;
    import.limit_bytes = publisher.max_message_size() as usize;
    let progress = Progress::of_rows("importing");
    match import.read_ahead(&publisher, &progress) {
        Ok((chunks, total)) => {
            Sender::new(&args, &input, (&client, &publisher), progress, total).run(chunks).await
        }
        Err(error) => {
            let _ = publisher.close().await;
            let is_usage = error.is::<Usage>();
            Err(if is_usage { error } else { anyhow!("{error:#}. 0 rows were published") })
        }
    }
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

fn warn(input: &Input, text: impl Display) {
    note(format_args!("tpo: note: {}: {text}", input.name));
}

struct Import<'a> {
    args: &'a Args,
    input: &'a Input,
    options: Options,
    limit_bytes: usize,
}

impl Import<'_> {
    fn dry_run(mut self) -> anyhow::Result<()> {
        let progress = Progress::new("checking");
        let (schema, unread) = self.infer_schema(Some(progress.clone()))?;
        writeln!(io::stdout(), "{schema}")?;
        let file = self.args.file.file_name().unwrap_or_default().to_string_lossy();
        let suggested =
            self.options.suggests_table.then(|| schema.suggest(&file, self.options.topic.as_ref()));
        let table = unread.map_or_else(|| self.begin(Some(progress.clone())), Ok)?;
        if let (Some(Ok(suggested)), None, false) =
            (&suggested, &self.options.topic, table.is_export())
        {
            self.options.topic = suggested.topic().parse().ok();
        }
        let rows = self.rows(table, schema, OnBadRow::Count, progress)?;
        let checked = dry_run::check(rows, self.input, &self.options, self.args.rejects.is_some());
        let mut printed = Ok(());
        match suggested {
            Some(Ok(table)) => printed = write!(io::stdout(), "{}", show_tables(&[table], 0)),
            Some(Err(why)) => {
                warn(self.input, format_args!("it cannot be a table as it is: {why}"))
            }
            None => {}
        }
        checked.and(printed.map_err(Into::into))
    }

    /// Starts reading the rows to publish. Also returns their number if they have been counted.
    fn read_ahead(
        &self,
        publisher: &Publisher,
        progress: &Progress,
    ) -> anyhow::Result<(Chunks, Option<u64>)> {
        if self.args.is_kdb() {
            let mut log =
                Records::open(self.args, self.input, publisher.catalog(), self.limit_bytes)?;
            return Ok((read_ahead::spawn(move |memory| log.read(memory))?, None));
        }
        let (schema, unread) = self.infer_schema(None)?;
        let is_checked = unread.is_none() && self.args.rejects.is_none();
        let total = is_checked.then(|| self.count(schema.clone())).transpose()?;
        let table = unread.map_or_else(|| self.begin(None), Ok)?;
        let mut rows = self.rows(table, schema, OnBadRow::Stop, progress.clone())?;
        let table = self.options.table.clone();
        Ok((
            read_ahead::spawn(move |memory| Chunk::read(&mut rows, table.as_ref(), memory))?,
            total,
        ))
    }

    /// Also returns the unread table, if the schema needed no scan.
    fn infer_schema(
        &self,
        progress: Option<Progress>,
    ) -> anyhow::Result<(Schema, Option<TableFile>)> {
        let (table, is_pipe) = (self.begin(progress)?, self.input.size.is_none());
        let is_typed = |schema: &Schema| {
            self.args.table.is_some() || (self.args.has_types() && schema.is_declared())
        };
        let (schema, unread) = match Schema::from_first_rows(&table, &self.options) {
            Ok(schema) if is_pipe || is_typed(&schema) => (schema, Some(table)),
            Err(error) if is_pipe => return Err(self.input.explain(error)),
            // Later rows may resolve what is ambiguous in the first ones.
            _ => {
                let table = self.begin(Some(Progress::new("scanning")))?;
                (Schema::scan(table, &self.options).map_err(|it| self.input.explain(it))?, None)
            }
        };
        schema.notes().iter().for_each(|text| warn(self.input, text));
        Ok((schema, unread))
    }

    fn count(&self, schema: Schema) -> anyhow::Result<u64> {
        let progress = Progress::new("checking");
        let mut rows =
            self.rows(self.begin(Some(progress.clone()))?, schema, OnBadRow::Stop, progress)?;
        while !matches!(rows.next()?, Step::End) {}
        Ok(rows.good)
    }

    fn begin(&self, progress: Option<Progress>) -> anyhow::Result<TableFile> {
        self.input.begin(&self.options, progress)
    }

    /// Bad rows go to the `--rejects` file if there is one. Otherwise `policy` applies.
    fn rows(
        &self,
        table: TableFile,
        schema: Schema,
        policy: OnBadRow,
        progress: Progress,
    ) -> anyhow::Result<Rows> {
        let messages = Messages::new(table, schema, &self.options, self.limit_bytes);
        let messages = messages.map_err(|error| self.input.explain(error))?;
        if self.args.speed.is_some() && !messages.has_times() {
            bail!(Usage::new("--speed needs the rows' times; name their column with --time-field"));
        }
        let path = self.args.rejects.as_ref().filter(|_| !self.args.dry_run);
        let needs_bom = self.options.encoding.is_some();
        let rejects = path.map(|path| Rejects::create(path, self.input, needs_bom));
        let policy = rejects.transpose()?.map_or(policy, OnBadRow::Keep);
        Ok(Rows::new(messages, self.input, policy, progress))
    }
}
