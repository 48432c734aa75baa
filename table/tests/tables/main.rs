//! Small tables, saved in every way that people save them.

mod archives;
mod columnar;
mod export;
mod faults;
mod forms;
mod json_paths;
mod non_data;
mod times;
mod types;

use std::io::{self, Read, Seek, Write};

use tp_proto::fields::{Fields, Value};
use tp_proto::table::{Column, Row, Table};
use tp_proto::time::Timestamp;
use tp_table::import::{Messages, Next, Options, Schema, TableFile, is_binary};

#[derive(Clone, Debug, PartialEq)]
struct Message {
    topic: String,
    id: u64,
    time: Option<Timestamp>,
    fields: Fields,
}

#[derive(Debug, Default)]
struct Outcome {
    messages: Vec<Message>,
    /// Bad rows, and then what ended the table early.
    errors: Vec<String>,
    notes: Vec<String>,
}

/// A pipe that gives a few bytes at a time, and is dry in between.
struct Trickle(io::Cursor<Vec<u8>>, usize);

impl Read for Trickle {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.1 += 1;
        match (self.1 % 8).min(out.len()) {
            0 => Err(io::ErrorKind::WouldBlock.into()),
            length => self.0.read(&mut out[..length]),
        }
    }
}

fn options() -> Options {
    Options { topic: Some("T".parse().unwrap()), ..Options::default() }
}

/// For a table whose columns are given as `name:type name:type`.
fn into_table(columns: &str) -> Options {
    let columns = columns.split(' ').filter_map(|it| it.split_once(':'));
    let columns = columns.map(|(name, kind)| Column::new(name, kind.parse().unwrap(), None));
    Options { table: Some(Table::new("t", None, columns.collect()).unwrap()), ..Options::default() }
}

fn names(list: &str) -> Vec<String> {
    list.split(',').map(String::from).collect()
}

fn saved(bytes: &[u8]) -> std::fs::File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).and_then(|()| file.rewind()).unwrap();
    file
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut out = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    out.write_all(bytes).unwrap();
    out.finish().unwrap()
}

fn read_as(input: &[u8], options: &Options, is_pipe: bool) -> Outcome {
    let mut outcome = Outcome::default();
    let mut read = || {
        let source = || io::Cursor::new(input.to_vec());
        let open =
            || TableFile::open_file(source(), is_binary(input).then(|| saved(input)), options);
        let table = match is_pipe {
            true => TableFile::open(Trickle(source(), 0), options)?,
            false => open()?,
        };
        let schema = match is_pipe {
            true => Schema::from_first_rows(&table, options)?,
            false => Schema::scan(open()?, options)?,
        };
        outcome.notes.extend_from_slice(schema.notes());
        let mut messages = Messages::new(table, schema, options, 1 << 20)?;
        loop {
            match messages.read()? {
                Next::Message => {
                    let tp_table::import::Message { topic, id, time, payload, .. } =
                        messages.message();
                    let fields = match &options.table {
                        Some(table) => {
                            Row::new(table, payload, time.unwrap_or_default()).to_fields()
                        }
                        None => Fields::decode(payload).unwrap(),
                    };
                    outcome.messages.push(Message {
                        topic: topic.clone(),
                        id: *id,
                        time: *time,
                        fields,
                    });
                }
                Next::Bad(row) => outcome.errors.push(row.to_string()),
                Next::Idle => {}
                Next::End => break,
            }
        }
        outcome.notes.extend(messages.notes());
        Ok::<_, tp_table::import::Error>(())
    };
    let failure = read().err();
    outcome.errors.extend(failure.map(|it| it.to_string()));
    outcome
}

fn read(input: impl AsRef<[u8]>, options: &Options) -> Outcome {
    read_as(input.as_ref(), options, false)
}

impl Outcome {
    #[track_caller]
    fn good(self) -> Vec<Message> {
        assert_eq!(self.errors, [""; 0]);
        self.messages
    }

    #[track_caller]
    fn column(self, name: &str) -> Vec<Value> {
        self.good().iter().map(|it| it.fields.get(name).unwrap().clone()).collect()
    }

    #[track_caller]
    fn times(self) -> Vec<Timestamp> {
        self.good().iter().map(|it| it.time.unwrap()).collect()
    }

    #[track_caller]
    fn noting(self, part: &str) -> Self {
        assert!(self.notes.iter().any(|it| it.contains(part)), "wanted {part:?} in {self:?}");
        self
    }

    #[track_caller]
    fn fails(&self, parts: &[&str]) {
        let is_named = |error: &String| parts.iter().all(|it| error.contains(it));
        assert!(self.errors.first().is_some_and(is_named), "wanted {parts:?} in {self:?}");
    }
}

fn time(text: &str) -> Timestamp {
    Timestamp::from_nanos(text.parse::<jiff::Timestamp>().unwrap().as_nanosecond() as i64)
}
