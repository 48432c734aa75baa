//! The command-line options of `tpo import`, and the parsers of their values.

use std::path::PathBuf;
use std::time::Duration;

use encoding_rs::Encoding;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use tp_table::{ClockChange, DateOrder, DecimalMark, Format, Options, Template, TimeFormat, Types};

use crate::args::{StreamArgs, parse_duration};
use crate::failure::Usage;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub stream: StreamArgs,

    /// CSV, TSV, JSON Lines, a JSON array or a kdb+ log, plain or gzipped; - is standard input
    #[arg(default_value = "-")]
    pub file: PathBuf,

    /// Publish rows of this table of the stream, which gives the types and the topic
    #[arg(long, value_name = "NAME", conflicts_with_all = ["topic", "types"])]
    pub table: Option<String>,

    /// Each row's topic, with columns in braces, such as 'TRADE.{sym}'
    #[arg(long, value_name = "TEMPLATE")]
    topic: Option<Template>,

    /// The column of each message's time, or DATE+TIME for two [default: the time of publishing]
    #[arg(long, value_name = "COLUMN")]
    time_field: Option<String>,

    /// For a kdb+ log, the date of its times of day [default: the one that ends its name]
    #[arg(long, value_name = "DATE", value_parser = parse_date)]
    pub date: Option<Date>,

    /// Publish so many rows a second
    #[arg(long, value_name = "N", value_parser = parse_positive)]
    pub rate: Option<f64>,

    /// Publish the rows at their recorded pace, times X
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
    pub id_field: Option<String>,

    /// The ids count within each topic
    #[arg(long, requires = "dedup")]
    pub per_topic: bool,

    /// Whose ids they are [default: the table's own for row numbers, or else the dedup group]
    #[arg(long, value_name = "NAME")]
    pub origin: Option<String>,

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
    types: Option<Types>,

    /// A cell that means null, such as N/A, besides the empty one. It may be given again
    #[arg(long = "null", value_name = "TEXT", allow_hyphen_values = true)]
    nulls: Vec<String>,

    /// The file's syntax
    #[arg(long, value_name = "csv|json|kdb", value_parser = parse_format)]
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

    /// Name the columns of a table with no header, or with --header-line rename them
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    columns: Vec<String>,

    /// The mark before a number's decimals
    #[arg(long, value_name = "point|comma")]
    decimal: Option<DecimalMark>,

    /// How to read a date such as 01/02/2026
    #[arg(long, value_name = "dmy|mdy")]
    date_order: Option<DateOrder>,

    /// For --time-field and columns typed as time: s, ms, us or ns since 1970, excel, or a pattern
    /// such as '%d/%m/%y %H:%M'
    #[arg(long, value_name = "UNIT|PATTERN")]
    time_format: Option<TimeFormat>,

    /// The zone of times that give none, such as America/New_York or -05:00 [default: UTC]
    #[arg(long, value_name = "ZONE", value_parser = parse_zone, allow_hyphen_values = true)]
    zone: Option<TimeZone>,

    /// Which moment is meant by a time that a clock change repeats or skips
    #[arg(long, value_name = "earlier|later", requires = "zone")]
    clock_change: Option<ClockChange>,

    /// Quotes are ordinary characters
    #[arg(long)]
    no_quotes: bool,

    /// Keep the apostrophe in a cell such as '=A1, which an export puts there
    #[arg(long)]
    no_escape: bool,
}

#[derive(Clone, Copy)]
enum FileFormat {
    Text(Format),
    Kdb,
}

impl Args {
    pub fn is_kdb(&self) -> bool {
        matches!(self.parsing.format, Some(FileFormat::Kdb))
    }

    /// Refuses the options that the file's format has no use for.
    pub fn check(&self) -> Result<(), Usage> {
        let ParseArgs { types, nulls, encoding, separator, header_line, columns, .. } =
            &self.parsing;
        let ParseArgs {
            decimal, date_order, time_format, clock_change, no_quotes, no_escape, ..
        } = &self.parsing;
        let for_text = [
            ("--topic", self.topic.is_some()),
            ("--time-field", self.time_field.is_some()),
            ("--id-field", self.ids.id_field.is_some()),
            ("--rejects", self.rejects.is_some()),
            ("--types", types.is_some()),
            ("--null", !nulls.is_empty()),
            ("--encoding", encoding.is_some()),
            ("--separator", separator.is_some()),
            ("--header-line", header_line.is_some()),
            ("--columns", !columns.is_empty()),
            ("--decimal", decimal.is_some()),
            ("--date-order", date_order.is_some()),
            ("--time-format", time_format.is_some()),
            ("--clock-change", clock_change.is_some()),
            ("--no-quotes", *no_quotes),
            ("--no-escape", *no_escape),
        ];
        match for_text.iter().find(|it| it.1) {
            Some((option, _)) if self.is_kdb() => {
                Err(Usage(format!("{option} does not apply to a kdb+ log; leave it out")))
            }
            _ if self.date.is_some() && !self.is_kdb() => {
                Err(Usage::new("--date needs --format kdb"))
            }
            _ => Ok(()),
        }
    }

    pub fn options(&self) -> Options {
        let Self { ids, parsing, .. } = self;
        Options {
            format: if let Some(FileFormat::Text(format)) = parsing.format {
                Some(format)
            } else {
                None
            },
            encoding: parsing.encoding,
            separator: parsing.separator,
            no_quotes: parsing.no_quotes,
            no_escape: parsing.no_escape,
            header_line: parsing.header_line,
            columns: parsing.columns.iter().map(|it| it.trim().to_owned()).collect(),
            types: parsing.types.clone().unwrap_or_default(),
            nulls: parsing.nulls.clone(),
            decimal: parsing.decimal,
            date_order: parsing.date_order,
            time_format: parsing.time_format.clone(),
            zone: parsing.zone.clone(),
            clock_change: parsing.clock_change,
            topic: self.topic.clone(),
            table: None,
            suggests_table: self.dry_run && self.table.is_none(),
            time_field: self.time_field.clone(),
            id_field: ids.id_field.clone(),
            dedup: ids.dedup.is_some(),
            per_topic: ids.per_topic,
        }
    }

    pub fn has_types(&self) -> bool {
        self.parsing.types.is_some()
    }
}

fn parse_format(text: &str) -> Result<FileFormat, &'static str> {
    if text == "kdb" { Ok(FileFormat::Kdb) } else { text.parse().map(FileFormat::Text) }
}

fn parse_date(text: &str) -> Result<Date, &'static str> {
    Date::strptime("%Y-%m-%d", text.replace('.', "-"))
        .map_err(|_| "write a date, such as 2026-01-15")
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
