//! Small tables, saved in every way that people save them.

mod export;
mod faults;
mod forms;
mod types;

use std::io::{self, Read};

use tp_proto::fields::{Fields, Value};
use tp_proto::time::Timestamp;
use tp_table::{Messages, Next, Options, Schema, TableFile};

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

fn read_as(input: &[u8], options: &Options, is_pipe: bool) -> Outcome {
    let mut outcome = Outcome::default();
    let mut read = || {
        let source = || io::Cursor::new(input.to_vec());
        let table = match is_pipe {
            true => TableFile::open(Trickle(source(), 0), options)?,
            false => TableFile::open(source(), options)?,
        };
        let schema = match is_pipe {
            true => Schema::from_first_rows(&table, options)?,
            false => Schema::scan(TableFile::open(source(), options)?, options)?,
        };
        outcome.notes.extend_from_slice(schema.notes());
        let mut messages = Messages::new(table, schema, options, 1 << 20)?;
        loop {
            match messages.read()? {
                Next::Message => {
                    let tp_table::Message { topic, id, time, payload, .. } = messages.message();
                    let fields = Fields::decode(payload).unwrap();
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
        Ok::<_, tp_table::Error>(())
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
    fn fails(&self, parts: &[&str]) {
        let is_named = |error: &String| parts.iter().all(|it| error.contains(it));
        assert!(self.errors.first().is_some_and(is_named), "wanted {parts:?} in {self:?}");
    }
}

fn time(text: &str) -> Timestamp {
    Timestamp::from_nanos(text.parse::<jiff::Timestamp>().unwrap().as_nanosecond() as i64)
}
