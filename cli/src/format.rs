//! The `--format` options, and the choice of how a message from a stream or the bus is printed.

use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};

use tp_client::{Message, bus};
use tp_table::columnar::Container;
use tp_table::print::{Content, MessageView};
use tp_table::{Exporter, MessageHeader};

use crate::columnar_export::ColumnarExport;
use crate::failure::{Usage, note};
use crate::kdb_export::KdbExport;

const OUTPUT_BYTES: usize = 256 << 10;

pub fn buffered_stdout() -> BufWriter<StdoutLock<'static>> {
    BufWriter::with_capacity(OUTPUT_BYTES, io::stdout().lock())
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    /// Any position, then time, subject and payload, with control characters escaped
    Text,
    /// One object a line, with the whole header
    Json,
    /// The payload's bytes and a newline
    Raw,
    /// A table, with a column for each field
    Csv,
    /// A kdb+ log of a stream's rows, which q replays with -11!
    Kdb,
    /// A Parquet file, with a column for each field
    Parquet,
    /// An Arrow stream, with the same columns
    Arrow,
}

/// The options that say how messages are printed.
#[derive(clap::Args)]
pub struct FormatArgs {
    /// How to print each message
    #[arg(long, value_enum, default_value = "text")]
    format: Format,

    /// The fields that csv, parquet or arrow has columns for [default: those that come first]
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    columns: Vec<String>,

    /// In csv, leave text bare that a spreadsheet would run as a formula
    #[arg(long)]
    no_escape: bool,
}

impl FormatArgs {
    pub fn formatter(&self) -> Result<Formatter, Usage> {
        let container = match self.format {
            Format::Parquet => Some(Container::Parquet),
            Format::Arrow => Some(Container::ArrowStream),
            _ => None,
        };
        if (container.is_some() || matches!(self.format, Format::Kdb)) && io::stdout().is_terminal()
        {
            return Err(Usage::new("that format is not text; send it to a file, with > FILE"));
        }
        let is_chosen = !self.columns.is_empty() && container.is_none();
        if !matches!(self.format, Format::Csv) && (self.no_escape || is_chosen) {
            return Err(Usage::new("--columns and --no-escape need --format csv"));
        }
        let columnar = container.map(|it| ColumnarExport::new(it, &self.columns)).transpose();
        let csv = Exporter::new(self.columns.clone(), !self.no_escape);
        Ok(Formatter { csv, columnar: columnar.map_err(Usage::new)?, ..self.format.into() })
    }

    /// Whether the output is of no use until it has ended.
    pub fn needs_ending(&self) -> bool {
        matches!(self.format, Format::Parquet)
    }
}

pub struct Formatter {
    format: Format,
    csv: Exporter,
    kdb: KdbExport,
    pub columnar: Option<ColumnarExport>,
    line: Vec<u8>,
}

impl From<Format> for Formatter {
    fn from(format: Format) -> Self {
        Self {
            format,
            csv: Exporter::new(Vec::new(), true),
            kdb: KdbExport::new(),
            columnar: None,
            line: Vec::new(),
        }
    }
}

impl Formatter {
    pub fn write(&mut self, out: &mut impl Write, message: &impl Printable) -> io::Result<()> {
        self.line.clear();
        match self.format {
            Format::Text => message.view().write_text(&mut self.line)?,
            Format::Json => message.view().write_json(&mut self.line)?,
            Format::Raw => {
                return out.write_all(message.payload()).and_then(|()| out.write_all(b"\n"));
            }
            Format::Kdb => return self.kdb.write(out, message.stored().and_then(Message::row)),
            Format::Parquet | Format::Arrow => {
                let both = self.columnar.as_mut().zip(message.stored());
                return both.map_or(Ok(()), |(export, message)| export.write(out, message));
            }
            Format::Csv => {
                let notes = message.view().write_csv(&mut self.line, &mut self.csv)?;
                notes.into_iter().for_each(note_on_csv);
            }
        }
        out.write_all(&self.line)
    }

    /// The bus has no tables.
    pub fn for_bus(self) -> Result<Self, Usage> {
        match self.format {
            Format::Kdb | Format::Parquet | Format::Arrow => {
                Err(Usage::new("that format is for a stream's tables; use `tpo sub`"))
            }
            _ => Ok(self),
        }
    }

    /// Writes any messages that it holds back.
    pub fn flush(&mut self, out: &mut impl Write) -> io::Result<()> {
        self.columnar.iter_mut().try_for_each(|it| it.flush(out))?;
        if matches!(self.format, Format::Kdb) { self.kdb.flush(out) } else { Ok(()) }
    }

    pub fn finish(&mut self, out: &mut impl Write) -> io::Result<()> {
        self.kdb.finish();
        self.columnar.iter_mut().try_for_each(|it| it.finish(out))?;
        if matches!(self.format, Format::Csv) {
            self.csv.finish(out)?.into_iter().for_each(note_on_csv);
        }
        Ok(())
    }
}

fn note_on_csv(text: String) {
    note(format_args!("csv: {text}"));
}

/// A message from a stream or from the bus, whose headers differ.
pub trait Printable {
    fn payload(&self) -> &[u8];
    fn view(&self) -> MessageView<'_>;

    /// The message, if it is a stream's.
    fn stored(&self) -> Option<&Message> {
        None
    }
}

impl Printable for Message {
    fn stored(&self) -> Option<&Message> {
        Some(self)
    }

    fn payload(&self) -> &[u8] {
        self.payload()
    }

    fn view(&self) -> MessageView<'_> {
        tp_client::print::view(self)
    }
}

impl Printable for bus::Message {
    fn payload(&self) -> &[u8] {
        self.payload()
    }

    fn view(&self) -> MessageView<'_> {
        MessageView {
            header: MessageHeader { position: None, time: self.time(), topic: self.subject() },
            origin: self.origin(),
            id: self.id(),
            logged: None,
            reply_subject: self.reply_subject(),
            content: Content::Payload(self.encoding(), self.payload()),
        }
    }
}
