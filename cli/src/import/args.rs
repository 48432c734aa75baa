//! The command-line options of `tpo import`, and the parsers of their values.

use std::path::{Path, PathBuf};
use std::time::Duration;

use encoding_rs::Encoding;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use tp_table::import::{
    ClockChange, DateOrder, DecimalMark, Format, Options, Template, TimeFormat, Types,
};

use crate::args::{StreamArgs, parse_duration};
use crate::failure::Usage;

const MAX_FILES: usize = 4096;

/// Each of these has a thread and buffers of its own.
const MAX_MERGED_FILES: usize = 256;

#[derive(clap::Args)]
#[command(
    after_long_help = "With several files, give each of --table, --topic, --time-field, --time-format, \
    --date, --id-field, --origin, --types, --columns and --row once for all of them, or once for each, in order."
)]
pub struct Args {
    #[command(flatten)]
    pub stream: StreamArgs,

    /// CSV, TSV, JSON, Parquet, Arrow or a kdb+ log. Text may be in gzip, zstd or a zip, and - is
    /// standard input
    #[arg(value_name = "FILE", default_value = "-")]
    files: Vec<PathBuf>,

    /// Publish rows of this table of the stream, which gives the types and the topic
    #[arg(long, value_name = "NAME", conflicts_with_all = ["topic", "types"])]
    table: Vec<String>,

    /// Each row's topic, with columns in braces, such as 'TRADE.{sym}'
    #[arg(long, value_name = "TEMPLATE")]
    topic: Vec<Template>,

    /// The column of each message's time, or DATE+TIME for two [default: the time of publishing]
    #[arg(long, value_name = "COLUMN")]
    time_field: Vec<String>,

    /// The date of times of day [default: for a kdb+ log, the one that ends its name]
    #[arg(long, value_name = "DATE", value_parser = crate::args::parse_civil_date)]
    date: Vec<Date>,

    /// Publish so many rows a second
    #[arg(long, value_name = "N", value_parser = parse_positive)]
    pub rate: Option<f64>,

    /// Publish the rows at their recorded pace, times X. Several files are merged by time
    #[arg(long, value_name = "X", value_parser = parse_positive)]
    #[arg(conflicts_with = "rate")]
    pub speed: Option<f64>,

    /// Publish nothing: show how the file is read, check all of it, and suggest a table for it
    #[arg(long)]
    pub dry_run: bool,

    /// Write bad rows to this file, and go on
    #[arg(long, value_name = "FILE")]
    pub rejects: Option<PathBuf>,

    /// How long to wait for a worker that is absent or cannot write
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    pub timeout: Duration,

    #[command(flatten, next_help_heading = "Importing each row once")]
    pub ids: IdArgs,

    #[command(flatten, next_help_heading = "Overriding a guess")]
    parsing: ParseArgs,
}

#[derive(clap::Args)]
pub struct IdArgs {
    /// Publish in this dedup group, so that another run adds only what is missing
    #[arg(long, value_name = "GROUP")]
    pub dedup: Option<String>,

    /// The column of each message's id [default: the row's number]
    #[arg(long, value_name = "COLUMN")]
    id_field: Vec<String>,

    /// The ids count within each topic
    #[arg(long, requires = "dedup")]
    pub per_topic: bool,

    /// Whose ids they are [default: the table's own for row numbers, or else the dedup group]
    #[arg(long, value_name = "NAME")]
    origin: Vec<String>,

    /// Drop a row whose id is stored, without comparing it with the stored message
    #[arg(long, requires = "dedup")]
    pub trust_ids: bool,

    /// Each roll of the stream clears the group's ids
    #[arg(long, requires = "dedup")]
    pub reset_at_roll: bool,
}

#[derive(clap::Args)]
struct ParseArgs {
    /// Such as 'sym=text,price=decimal(18,4)', from text, int, float, bool, time, json and the types
    /// of a table's columns. With every column typed, the file is not scanned first
    #[arg(long, value_name = "COLUMN=TYPE,…")]
    types: Vec<Types>,

    /// A cell that means null, such as N/A, besides the empty one. It may be given again
    #[arg(long = "null", value_name = "TEXT", allow_hyphen_values = true)]
    nulls: Vec<String>,

    /// The file's format: csv, json, parquet, arrow or kdb
    #[arg(long, value_name = "FORMAT", value_parser = parse_format)]
    format: Option<FileFormat>,

    /// For a file with no byte-order mark, such as windows-1250, utf-16le or shift_jis [default: utf-8]
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    encoding: Option<&'static Encoding>,

    /// The character between cells, or tab
    #[arg(long, visible_alias = "delimiter", value_name = "CHARACTER", value_parser = parse_separator)]
    separator: Option<u8>,

    /// The header's line, counting from 1
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=1000))]
    header_line: Option<u64>,

    /// Name the columns of a table with no header, or with --header-line rename them. For JSON, choose
    /// the fields, as in 'sym=data.s,price=data.p'
    #[arg(long, value_name = "NAME,…")]
    columns: Vec<String>,

    /// In JSON, the path of the object that is the row, or of an array of rows, such as data
    #[arg(long, value_name = "PATH")]
    row: Vec<String>,

    /// The mark before a number's decimals
    #[arg(long, value_name = "point|comma")]
    decimal: Option<DecimalMark>,

    /// How to read a date such as 01/02/2026
    #[arg(long, value_name = "dmy|mdy")]
    date_order: Option<DateOrder>,

    /// For --time-field and columns typed as time: s, ms, us or ns since 1970 or since the midnight of
    /// --date, excel, or a pattern such as '%d/%m/%y %H:%M'
    #[arg(long, value_name = "UNIT|PATTERN")]
    time_format: Vec<TimeFormat>,

    /// The zone of times that give none, such as America/New_York or -05:00 [default: UTC, or for a kdb+ log that of the stream's roll]
    #[arg(long, value_name = "ZONE", value_parser = parse_zone, allow_hyphen_values = true)]
    zone: Option<TimeZone>,

    /// Which moment is meant by a time that a clock change repeats or skips
    #[arg(long, value_name = "earlier|later", requires = "zone")]
    clock_change: Option<ClockChange>,

    /// Quotes are ordinary characters
    #[arg(long)]
    no_quotes: bool,

    /// The last lines are rows, even if they look like a trailer
    #[arg(long)]
    no_trailer: bool,

    /// Keep the apostrophe in a cell such as '=A1, which an export puts there
    #[arg(long)]
    no_escape: bool,
}

#[derive(Clone, Copy)]
enum FileFormat {
    Table(Format),
    Kdb,
}

/// What the command line says of one file.
pub struct FileArgs<'a> {
    pub path: &'a Path,
    pub table: Option<String>,
    pub origin: Option<String>,
    pub options: Options,
}

impl Args {
    pub fn is_kdb(&self) -> bool {
        matches!(self.parsing.format, Some(FileFormat::Kdb))
    }

    pub fn is_merged(&self) -> bool {
        self.speed.is_some() && self.files.len() > 1
    }

    pub fn files(&self) -> Result<Vec<FileArgs<'_>>, Usage> {
        self.check_kdb()?;
        let (count, ids) = (self.files.len(), &self.ids);
        if count > if self.is_merged() { MAX_MERGED_FILES } else { MAX_FILES } {
            return Err(Usage(format!(
                "{count} files are too many; import up to {MAX_FILES} at a time, or {MAX_MERGED_FILES} with --speed"
            )));
        }
        if count > 1 && ids.dedup.is_some() && ids.id_field.is_empty() && ids.origin.len() == 1 {
            return Err(Usage::new(
                "each file numbers its rows from 1, so give each an --origin of its own, or none",
            ));
        }
        (0..count).map(|index| self.file(index)).collect()
    }

    fn file(&self, index: usize) -> Result<FileArgs<'_>, Usage> {
        let (Self { ids, parsing, .. }, place) = (self, (index, self.files.len()));
        // An empty value lets one file do without an option that another needs.
        let text =
            |flag, values| Ok(pick(flag, values, place)?.filter(|it: &String| !it.is_empty()));
        let table = text("--table", &self.table)?;
        let columns = text("--columns", &parsing.columns)?;
        let options = Options {
            format: if let Some(FileFormat::Table(format)) = parsing.format {
                Some(format)
            } else {
                None
            },
            encoding: parsing.encoding,
            separator: parsing.separator,
            no_quotes: parsing.no_quotes,
            no_trailer: parsing.no_trailer,
            no_escape: parsing.no_escape,
            header_line: parsing.header_line,
            columns: columns
                .iter()
                .flat_map(|it| it.split(','))
                .map(|it| it.trim().to_owned())
                .collect(),
            row: text("--row", &parsing.row)?,
            is_growing: false,
            types: pick("--types", &parsing.types, place)?.unwrap_or_default(),
            nulls: parsing.nulls.clone(),
            decimal: parsing.decimal,
            date_order: parsing.date_order,
            time_format: pick("--time-format", &parsing.time_format, place)?,
            date: pick("--date", &self.date, place)?,
            zone: parsing.zone.clone(),
            clock_change: parsing.clock_change,
            topic: pick("--topic", &self.topic, place)?,
            table: None,
            suggests_table: self.dry_run && table.is_none(),
            time_field: text("--time-field", &self.time_field)?,
            id_field: text("--id-field", &ids.id_field)?,
            dedup: ids.dedup.is_some(),
            per_topic: ids.per_topic,
        };
        let origin = pick("--origin", &ids.origin, place)?;
        Ok(FileArgs { path: &self.files[index], table, origin, options })
    }

    /// Refuses the options that a kdb+ log has no use for.
    fn check_kdb(&self) -> Result<(), Usage> {
        let parsing = &self.parsing;
        let for_tables = [
            ("--topic", !self.topic.is_empty()),
            ("--time-field", !self.time_field.is_empty()),
            ("--id-field", !self.ids.id_field.is_empty()),
            ("--rejects", self.rejects.is_some()),
            ("--types", !parsing.types.is_empty()),
            ("--null", !parsing.nulls.is_empty()),
            ("--encoding", parsing.encoding.is_some()),
            ("--separator", parsing.separator.is_some()),
            ("--header-line", parsing.header_line.is_some()),
            ("--columns", !parsing.columns.is_empty()),
            ("--row", !parsing.row.is_empty()),
            ("--decimal", parsing.decimal.is_some()),
            ("--date-order", parsing.date_order.is_some()),
            ("--time-format", !parsing.time_format.is_empty()),
            ("--clock-change", parsing.clock_change.is_some()),
            ("--no-quotes", parsing.no_quotes),
            ("--no-trailer", parsing.no_trailer),
            ("--no-escape", parsing.no_escape),
        ];
        match for_tables.iter().find(|it| it.1 && self.is_kdb()) {
            Some((option, _)) => {
                Err(Usage(format!("{option} does not apply to a kdb+ log; leave it out")))
            }
            None => Ok(()),
        }
    }
}

/// The value for one file, of an option that is given once for all the files or once for each.
fn pick<T: Clone>(
    flag: &str,
    values: &[T],
    (index, files): (usize, usize),
) -> Result<Option<T>, Usage> {
    match values.len() {
        0 | 1 => Ok(values.first().cloned()),
        count if count == files => Ok(values.get(index).cloned()),
        count => Err(Usage(format!(
            "{flag} is given {count} times; give it once, or once for each file"
        ))),
    }
}

fn parse_format(text: &str) -> Result<FileFormat, &'static str> {
    if text == "kdb" { Ok(FileFormat::Kdb) } else { text.parse().map(FileFormat::Table) }
}

fn parse_positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|it: &f64| it.is_normal() && *it > 0.0).ok_or("write a number above 0")
}

fn parse_encoding(text: &str) -> Result<&'static Encoding, &'static str> {
    let label = text.to_lowercase().replace("latin-1", "latin1");
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("write a name such as utf-8, utf-16, windows-1252, gbk or shift_jis")
}

fn parse_separator(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | br"\t" => Ok(b'\t'),
        &[byte] if !matches!(byte, b'"' | b'\r' | b'\n') => Ok(byte),
        _ => Err("write one ASCII character, such as ';', or tab"),
    }
}

fn parse_zone(text: &str) -> Result<TimeZone, &'static str> {
    (jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(text))
        .map_err(|_| "write a zone's name, such as America/New_York, or an offset, such as -05:00")
}
