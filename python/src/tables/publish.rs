//! Publishes each row of an Arrow table as one message.

use std::sync::Arc;

use arrow_array::ffi_stream::{FFI_ArrowArrayStream, RecordBatchStreamReader};
use arrow_array::{RecordBatch, RecordBatchReader};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tokio::task::yield_now;
use tp_client::{Encoding, ErrorKind, Header, Payload, Publisher, Value};
use tp_proto::fields::Writer;
use tp_proto::subject::Subject;
use tp_proto::template::{self, Template};

use super::cells::{Cells, cells};
use super::read::{HEADER, STREAM_CAPSULE};
use crate::convert::Direct;
use crate::error::CallError;
use crate::payload::header;

/// Yielding lets the caller handle signals, its timeout and its event loop.
const ROWS_PER_YIELD: u64 = 4096;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct PublishOptions {
    topic: Option<String>,
    time: Option<String>,
    id: Option<String>,
}

pub struct Rows {
    batches: RecordBatchStreamReader,
    names: Vec<String>,
    /// The columns that are fields.
    fields: Vec<usize>,
    /// Each column of the topic, and the text before it.
    holes: Vec<(String, usize)>,
    tail: String,
    time: Option<usize>,
    id: Option<usize>,
    topic: String,
    payload: Vec<u8>,
}

impl Rows {
    pub fn new(capsule: &Bound<'_, PyAny>, options: PublishOptions) -> Result<Self, CallError> {
        let capsule = capsule.cast::<PyCapsule>().map_err(PyErr::from)?;
        let pointer = capsule.pointer_checked(Some(STREAM_CAPSULE))?;
        #[expect(unsafe_code)]
        // SAFETY: by the interface, a capsule of this name holds a stream, which its consumer moves out.
        let stream = unsafe { FFI_ArrowArrayStream::from_raw(pointer.as_ptr().cast()) };
        let batches = RecordBatchStreamReader::try_new(stream).map_err(CallError::invalid)?;
        let names: Vec<_> = batches.schema().fields().iter().map(|it| it.name().clone()).collect();
        for (index, field) in batches.schema().fields().iter().enumerate() {
            let (name, kind) = (field.name(), field.extension_type_name());
            if names[..index].contains(name) {
                let why = format!("two columns are named '{name}'; rename one");
                return Err(CallError::invalid(why));
            }
            // Its storage would pass for something else, as a period's does for an integer.
            if let Some(kind) = kind.filter(|it| *it != "arrow.json") {
                return Err(unencodable(name, kind));
            }
        }
        let place = |name: &str| names.iter().position(|it| it == name);
        let find = |name: &str| {
            let why = || format!("the table has no column {name:?}; it has {names:?}");
            place(name).ok_or_else(|| CallError::invalid(why()))
        };
        let topic = options.topic.or(place("_topic").map(|_| "{_topic}".into()));
        let topic = topic
            .ok_or_else(|| CallError::invalid("give the rows a topic, such as 'TRADE.{sym}'"))?;
        let Template { holes, tail } = topic.parse().map_err(CallError::invalid)?;
        let holes = holes.into_iter().map(|(before, name)| Ok((before, find(&name)?)));
        Ok(Self {
            holes: holes.collect::<Result<_, CallError>>()?,
            tail,
            time: options.time.as_deref().map(find).transpose()?.or(place("_time")),
            id: options.id.as_deref().map(find).transpose()?,
            fields: (0..names.len()).filter(|&it| !HEADER.contains(&&*names[it])).collect(),
            names,
            batches,
            topic: String::new(),
            payload: Vec::new(),
        })
    }

    /// Returns how many rows there were.
    pub async fn publish(mut self, publisher: Arc<Publisher>) -> Result<Direct<u64>, CallError> {
        let mut count = 0;
        let at = |row: u64, kind, cause: String| {
            let why = format!("row {row}: {cause}; the {row} before it were published");
            CallError::Binding(kind, why)
        };
        while let Some(batch) = self.batches.next() {
            let batch = batch.map_err(|error| at(count, "Invalid", error.to_string()))?;
            let columns = self.columns(&batch)?;
            for row in 0..batch.num_rows() {
                let header = self
                    .encode_row(&columns, row)
                    .map_err(|cause| at(count, "Unencodable", cause))?;
                let payload = Payload::encoded(Encoding::FIELDS, &self.payload);
                match publisher.publish_with(&self.topic, payload, header).await {
                    Err(it) if matches!(it.kind(), ErrorKind::Invalid | ErrorKind::TooLarge) => {
                        return Err(at(count, "Invalid", it.cause().to_string()));
                    }
                    result => result?,
                }
                count += 1;
                if count % ROWS_PER_YIELD == 0 {
                    yield_now().await;
                }
            }
            // The source may be slow.
            yield_now().await;
        }
        Ok(Direct(count))
    }

    fn columns(&self, batch: &RecordBatch) -> Result<Vec<Cells>, CallError> {
        let column =
            |(name, array): (&String, _)| cells(array).map_err(|kind| unencodable(name, kind));
        self.names.iter().zip(batch.columns()).map(column).collect()
    }

    fn encode_row(&mut self, columns: &[Cells], row: usize) -> Result<Header<'static>, String> {
        let names = &self.names;
        let fault = |column: usize, cause: &str| format!("column '{}' {cause}", names[column]);
        let value = |column: usize| {
            columns[column](row)
                .ok_or_else(|| fault(column, "has a time outside the years 1677 to 2262"))
        };
        self.topic.clear();
        for (before, column) in &self.holes {
            self.topic.push_str(before);
            match value(*column)? {
                Value::Text(whole) if names[*column] == "_topic" => self.topic.push_str(&whole),
                value if template::push_value(&mut self.topic, &value) => {}
                _ => return Err(fault(*column, "has no value that a topic can hold")),
            }
        }
        self.topic.push_str(&self.tail);
        Subject::check(self.topic.as_bytes()).map_err(|error| error.to_string())?;
        self.payload.clear();
        let mut out = Writer::new(&mut self.payload, self.fields.len());
        for &column in &self.fields {
            out.text(&names[column]);
            out.value(&value(column)?)
                .map_err(|error| fault(column, &format!("is unfit: {error}")))?;
        }
        let time = self
            .time
            .map(|it| value(it)?.as_timestamp().ok_or_else(|| fault(it, "has no timestamp")));
        let id = self.id.map(|it| {
            value(it)?.as_u64().ok_or_else(|| fault(it, "has no whole number from 0, as an id is"))
        });
        Ok(header(None, id.transpose()?, time.transpose()?))
    }
}

fn unencodable(column: &str, kind: impl std::fmt::Display) -> CallError {
    let advice = "cast it to an integer, a float, text or a timestamp";
    let why = format!("cannot encode column '{column}': no field can hold {kind}; {advice}");
    CallError::Binding("Unencodable", why)
}
