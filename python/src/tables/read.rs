//! Reads a range of a stream into an Arrow table.

use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchOptions};
use arrow_schema::Schema;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tokio::task::yield_now;
use tp_client::{Encoding, Event, Message, SubscriberBuilder, Timestamp, Value};
use tp_proto::fields::{Field, Reader};

use super::columns::{ColumnError, Columns, in_field};
use crate::convert::{Converted, IntoPy};
use crate::error::CallError;

pub const STREAM_CAPSULE: &std::ffi::CStr = c"arrow_array_stream";

/// The columns that hold a message's header, and not its fields.
pub const HEADER: [&str; 6] = ["_position", "_time", "_topic", "_origin", "_id", "_logged"];

/// Yielding lets the caller handle signals, its timeout and its event loop.
const ROWS_PER_YIELD: usize = 8192;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct ReadOptions {
    header: Vec<String>,
    fields: Option<Vec<String>>,
    allow_gaps: bool,
}

#[pyclass(frozen, module = "tpo._native")]
pub struct Table(RecordBatch);

#[pymethods]
impl Table {
    fn stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let batches = RecordBatchIterator::new([Ok(self.0.clone())], self.0.schema());
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(batches)), STREAM_CAPSULE)
    }

    fn rows(&self) -> usize {
        self.0.num_rows()
    }

    fn columns(&self) -> Vec<String> {
        self.0.schema().fields().iter().map(|it| it.name().clone()).collect()
    }
}

/// A table, the losses in its range, and whether the read reached the end in spite of them.
pub struct ReadResult(Table, Vec<Event>, bool);

impl IntoPy for ReadResult {
    fn into_py(self, py: Python<'_>) -> Converted {
        pyo3::IntoPyObjectExt::into_py_any((self.0, self.1.into_py(py)?, self.2), py)
    }
}

pub async fn read(
    builder: SubscriberBuilder,
    options: ReadOptions,
) -> Result<ReadResult, CallError> {
    let (mut rows, mut losses, mut yielded_at) = (TableBuilder::new(&options)?, Vec::new(), 0);
    let (mut subscriber, mut is_complete) = (builder.connect().await?, true);
    while let Some(event) = subscriber.next().await? {
        match event {
            Event::Message(message) => rows.add(&message)?,
            // After a reset, the rows so far may be of a history that has been undone.
            Event::Gap(_) | Event::Reset(_) => {
                is_complete = options.allow_gaps && matches!(event, Event::Gap(_));
                losses.push(event);
                if !is_complete {
                    break;
                }
            }
            _ => {}
        }
        while let Some(message) = subscriber.next_in_batch() {
            rows.add(message)?;
        }
        if rows.count >= yielded_at + ROWS_PER_YIELD {
            yielded_at = rows.count;
            yield_now().await;
        }
    }
    let (fields, arrays) = rows.columns.finish(rows.count).map_err(CallError::invalid)?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows.count));
    let batch = RecordBatch::try_new_with_options(Schema::new(fields).into(), arrays, &options);
    Ok(ReadResult(Table(batch.map_err(CallError::invalid)?), losses, is_complete))
}

type HeaderGetter = for<'a> fn(&'a Message) -> Field<'a>;

struct TableBuilder<'a> {
    header: Vec<(&'static str, HeaderGetter)>,
    fields: Option<&'a [String]>,
    columns: Columns,
    count: usize,
}

impl<'a> TableBuilder<'a> {
    fn new(options: &'a ReadOptions) -> Result<Self, CallError> {
        let (number, time, text) = (Value::Int(0), Timestamp::default().into(), "".into());
        let parts: [(&Value, HeaderGetter); HEADER.len()] = [
            (&number, |it| Field::Other(it.position().get().into())),
            (&time, |it| Field::Other(it.time().into())),
            (&text, |it| Field::Text(it.topic())),
            (&text, |it| Field::Text(it.origin())),
            (&number, |it| Field::Other(it.id().into())),
            (&time, |it| Field::Other(it.logged().into())),
        ];
        let (mut header, mut columns) = (Vec::new(), Columns::default());
        for name in &options.header {
            let known = HEADER.map(|it| &it[1..]);
            let index = known.iter().position(|it| *it == name.trim_start_matches('_'));
            let why = || format!("a header has no {name:?}; choose from {}", known.join(", "));
            let index = index.ok_or_else(|| CallError::invalid(why()))?;
            columns.declare(HEADER[index], parts[index].0).map_err(CallError::invalid)?;
            header.push((HEADER[index], parts[index].1));
        }
        for name in options.fields.iter().flatten() {
            columns.find(name).map_err(CallError::invalid)?;
        }
        Ok(Self { header, fields: options.fields.as_deref(), columns, count: 0 })
    }

    #[inline]
    fn add(&mut self, message: &Message) -> Result<(), CallError> {
        self.fill(message).map_err(|cause| {
            let (position, advice) =
                (message.position(), "leave it out with `fields`, or with a filter");
            CallError::invalid(format_args!(
                "position {position} does not fit in the table: {cause}; {advice}"
            ))
        })?;
        self.count += 1;
        Ok(())
    }

    #[inline]
    fn fill(&mut self, message: &Message) -> Result<(), ColumnError> {
        for index in 0..self.header.len() {
            let (name, part) = self.header[index];
            self.put(name, &part(message))?;
        }
        if message.encoding() != Encoding::FIELDS {
            let payload =
                message.text().map_or_else(|| Field::Other(message.payload().into()), Field::Text);
            return self.put_if_wanted("payload", &payload);
        }
        let mut fields = Reader::new(message.payload()).map_err(|it| it.to_string())?;
        loop {
            self.columns.take_plain(&mut fields, self.count)?;
            match fields.read().map_err(|it| it.to_string())? {
                Some((name, field)) => self.put_if_wanted(&name, &field)?,
                None => return Ok(()),
            }
        }
    }

    #[inline]
    fn put_if_wanted(&mut self, name: &str, field: &Field<'_>) -> Result<(), ColumnError> {
        if self.fields.is_none_or(|all| all.iter().any(|it| it == name)) {
            self.put(name, field)
        } else {
            Ok(())
        }
    }

    #[inline]
    fn put(&mut self, name: &str, field: &Field<'_>) -> Result<(), ColumnError> {
        let pushed = self.columns.at(name, self.count).and_then(|column| match field {
            Field::Text(text) => column.push_text(text),
            Field::Other(value) => column.push(value),
        });
        pushed.map_err(|cause| in_field(name, &cause))
    }
}
