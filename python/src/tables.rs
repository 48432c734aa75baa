//! Publishes and reads whole tables, which pass to and from Python through Arrow's PyCapsule
//! interface.

use std::ffi::CStr;
use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::ffi_stream::{FFI_ArrowArrayStream, RecordBatchStreamReader};
use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tokio::task::yield_now;
use tp_client::arrow::{self, BatchError, BatchPublisher, BatchReader};
use tp_client::blocking::set;
use tp_client::{Admin, Error, ErrorKind, Event, Publisher, SubscriberBuilder};

use crate::convert::{Converted, Direct, IntoPy};
use crate::error::CallError;
use crate::reader::Source;

const STREAM_CAPSULE: &CStr = c"arrow_array_stream";

/// How many misfits an error lists by number.
const LISTED_ROWS: usize = 20;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct PublishOptions {
    topic: Option<String>,
    time: Option<String>,
    id: Option<String>,
}

pub fn import(capsule: &Bound<'_, PyAny>) -> Result<RecordBatchStreamReader, CallError> {
    let capsule = capsule.cast::<PyCapsule>().map_err(PyErr::from)?;
    let pointer = capsule.pointer_checked(Some(STREAM_CAPSULE))?;
    #[expect(unsafe_code)]
    // SAFETY: by the interface, a capsule of this name holds a stream, which its consumer moves out.
    let stream = unsafe { FFI_ArrowArrayStream::from_raw(pointer.as_ptr().cast()) };
    RecordBatchStreamReader::try_new(stream).map_err(CallError::invalid)
}

/// Returns how many rows there were.
pub async fn publish(
    publisher: Arc<Publisher>,
    batches: RecordBatchStreamReader,
    PublishOptions { topic, time, id }: PublishOptions,
) -> Result<Direct<usize>, CallError> {
    let options = set(arrow::PublishOptions::new(), topic, |it, topic| it.topic(&topic));
    let options = set(set(options, time, |it, time| it.time(&time)), id, |it, id| it.id(&id));
    let mut publisher = BatchPublisher::new(&publisher, options);
    let (mut count, mut misfits, mut listed, mut first_reason) = (0, 0, Vec::new(), None);
    // The columns are checked even if there is no batch.
    for batch in [Ok(RecordBatch::new_empty(batches.schema()))].into_iter().chain(batches) {
        let unread = |error| format!("row {count}: {error}; the {count} before it were published");
        let batch = batch.map_err(|error| CallError::invalid(unread(error)))?;
        count += batch.num_rows();
        match publisher.publish(&batch).await {
            Ok(()) => {}
            Err(BatchError::Misfits { rows, reason, .. }) => {
                misfits += rows.len();
                listed.extend(rows.iter().take(LISTED_ROWS - listed.len()).map(u64::to_string));
                first_reason.get_or_insert(reason);
            }
            Err(BatchError::Publish(error)) => return Err(error.into()),
            Err(BatchError::Unencodable(why)) => {
                return Err(CallError::Binding("Unencodable", why));
            }
            Err(other) => return Err(CallError::invalid(other)),
        }
        // The source may be slow.
        yield_now().await;
    }
    let Some(reason) = first_reason else { return Ok(Direct(count)) };
    let (first, more) = (&listed[0], if misfits > listed.len() { ", …" } else { "" });
    Err(CallError::invalid(format_args!(
        "row {first}: {reason}. {} of the {count} rows were published, which is all but {}{more}",
        count - misfits,
        listed.join(", ")
    )))
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct ReadOptions {
    header: Vec<String>,
    fields: Option<Vec<String>>,
    allow_gaps: bool,
    rows: Option<usize>,
    archive: Option<PathBuf>,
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

/// A table, unless a loss has ended the read, and the losses in its range.
pub struct ReadResult(Option<Table>, Vec<Event>);

impl IntoPy for ReadResult {
    fn into_py(self, py: Python<'_>) -> Converted {
        pyo3::IntoPyObjectExt::into_py_any((self.0, self.1.into_py(py)?), py)
    }
}

pub async fn open(
    builder: SubscriberBuilder,
    options: ReadOptions,
) -> Result<BatchReader, CallError> {
    let header: Result<Vec<_>, String> = options.header.iter().map(|it| it.parse()).collect();
    let chosen = arrow::ReadOptions::new().header(header.map_err(CallError::invalid)?);
    let chosen = set(chosen.allow_gaps(options.allow_gaps), options.rows, |it, rows| it.rows(rows));
    let chosen = set(chosen, options.fields, |it, fields| it.fields(fields));
    Ok(BatchReader::new(builder.connect().await?, &chosen)?)
}

pub async fn read(
    builder: SubscriberBuilder,
    admin: Option<Admin>,
    options: ReadOptions,
) -> Result<ReadResult, CallError> {
    let (archive, mut reader) = (options.archive.clone(), open(builder, options).await?);
    if let Some(mut admin) = admin {
        reader.include_archive(&mut admin, archive.as_deref()).await?;
    }
    let batch = reader.read_all().await;
    Ok(with_losses(batch, &reader)?)
}

fn with_losses(
    batch: Result<RecordBatch, Error>,
    reader: &BatchReader,
) -> Result<ReadResult, Error> {
    match batch {
        Err(error) if error.kind() != ErrorKind::Lost || reader.losses().is_empty() => Err(error),
        batch => Ok(ReadResult(batch.ok().map(Table), reader.losses().to_vec())),
    }
}

impl Source for BatchReader {
    type Event = ReadResult;

    async fn next(&mut self) -> Result<Option<ReadResult>, Error> {
        let batch = BatchReader::next(self).await.transpose();
        batch.map(|it| with_losses(it, self)).transpose()
    }
}
