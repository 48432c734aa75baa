//! Publishing and reading Arrow record batches, through Arrow's C data interface.

use std::ffi::c_char;

use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi};
use arrow_array::{Array, RecordBatch, StructArray};
use tp_client::arrow::schema::DataType;
use tp_client::arrow::{BatchError, BatchPublisher, BatchReader, PublishOptions, ReadOptions};
use tp_client::blocking::set;

use crate::client::tpo_client;
use crate::input::{self, check_flags, nonzero, optional_text, output, required, texts};
use crate::publisher::{ROOM, tpo_publisher};
use crate::reader::{state, tpo_reader};
use crate::source::{Received, Source};
use crate::status::{Failure, Outcome, guard, invalid, tpo_status};
use crate::subscriber::{self, Opened, tpo_subscribe_options};
use crate::wait::wait;

/// Reads on past messages that are no longer in the log, where that would be `TPO_LOST`.
pub const TPO_ALLOW_GAPS: u64 = 0x1000;

#[repr(C)]
pub struct tpo_publish_batch_options {
    pub size: usize,
    /// The rows' topic, in which `{COLUMN}` stands for a value. By default, the column `_topic`.
    pub topic: *const c_char,
    /// The columns that hold each row's time and its id.
    pub time: *const c_char,
    pub id: *const c_char,
}

#[repr(C)]
pub struct tpo_read_batches_options {
    pub size: usize,
    /// The only fields that have columns. With none, all have.
    pub fields: *const *const c_char,
    pub field_count: usize,
    /// The parts of the header that have columns: "position", "time" and "topic", which are the
    /// default, and "origin", "id" and "logged".
    pub header: *const *const c_char,
    pub header_count: usize,
    /// The most rows in a batch. By default, 65,536.
    pub rows: usize,
    /// `TPO_ALLOW_GAPS`.
    pub flags: u64,
}

impl From<BatchError> for Failure {
    fn from(error: BatchError) -> Self {
        match error {
            BatchError::Publish(error) => error.into(),
            other => invalid(other),
        }
    }
}

unsafe fn import(array: FFI_ArrowArray, schema: &FFI_ArrowSchema) -> Outcome<RecordBatch> {
    if array.is_released() || schema.release().is_none() {
        return Err(invalid("the array or its schema has been released"));
    }
    let data = from_ffi(array, schema).map_err(invalid)?;
    // Arrow trusts what it imports, even that text is UTF-8.
    data.validate_full().map_err(invalid)?;
    if !matches!(data.data_type(), DataType::Struct(_)) || data.null_count() > 0 {
        return Err(invalid(
            "a batch is an array of structs with no nulls, with a child for each column",
        ));
    }
    Ok(StructArray::from(data).into())
}

/// Publishes each row of an Arrow record batch. If some do not fit their table, the others are still
/// published. After `TPO_TIMEOUT`, the publisher's totals say how many were.
///
/// It takes `array` and releases it, whatever the status. You still own `schema`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_publish_batch(
    publisher: *const tpo_publisher,
    array: *mut FFI_ArrowArray,
    schema: *const FFI_ArrowSchema,
    options: *const tpo_publish_batch_options,
    timeout_ms: i64,
) -> tpo_status {
    guard(|| {
        let array = FFI_ArrowArray::from_raw(output(array, "array")?.as_mut_ptr());
        let (handle, options) = (&required(publisher, "publisher")?.0, input::options(options)?);
        let it = set(
            PublishOptions::new(),
            optional_text(options.topic, "topic")?,
            PublishOptions::topic,
        );
        let it = set(it, optional_text(options.time, "time")?, PublishOptions::time);
        let it = set(it, optional_text(options.id, "id")?, PublishOptions::id);
        let mut publisher = BatchPublisher::new(handle.get()?, it);
        let batch = import(array, required(schema, "schema")?)?;
        wait(handle.runtime, (ROOM, timeout_ms), publisher.publish(&batch))
    })
}

/// As `tpo_subscribe`, but each event is a `TPO_EVENT_BATCH`. A table's columns have their declared
/// types. Any other field has the type of its values, so a later batch may have more columns.
/// A range of times that reaches days which only the archive still has gives `TPO_LOST`.
///
/// End it with `tpo_reader_close`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_read_batches(
    client: *const tpo_client,
    stream: *const c_char,
    range: *const tpo_subscribe_options,
    options: *const tpo_read_batches_options,
    timeout_ms: i64,
    out: *mut *mut tpo_reader,
) -> tpo_status {
    input::open(out, || {
        let options = input::options(options)?;
        check_flags(options.flags, TPO_ALLOW_GAPS)?;
        let header =
            texts(options.header, options.header_count, "header")?.into_iter().map(str::parse);
        let header = header.collect::<Result<Vec<_>, String>>().map_err(invalid)?;
        let fields = texts(options.fields, options.field_count, "fields")?;
        let it = ReadOptions::new().allow_gaps(options.flags != 0);
        let it = set(it, nonzero(header), |it, parts| it.header(parts));
        let it = set(it, nonzero(fields), |it, names| it.fields(names));
        let it = set(it, nonzero(options.rows), ReadOptions::rows);
        let source = async |Opened { subscriber, admin }| {
            let mut reader = BatchReader::new(subscriber, &it)?;
            if let Some(mut admin) = admin {
                reader.check_archive(&mut admin).await?;
            }
            Ok(Source::Batches(reader))
        };
        subscriber::open((client, stream), range, timeout_ms, source)
    })
}

/// Exports the current event's batch, as an array of structs, without copying it.
///
/// You own `array` and `schema`, and must call the `release` of each. They outlive the reader. One thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_take_batch(
    reader: *mut tpo_reader,
    array: *mut FFI_ArrowArray,
    schema: *mut FFI_ArrowSchema,
) -> tpo_status {
    guard(|| {
        let (array, schema) = (output(array, "array")?, output(schema, "schema")?);
        let Some(Received::Batch(batch, _)) = &state(reader)?.0.received else {
            return Err(invalid("the reader's current event is no batch"));
        };
        schema.write(FFI_ArrowSchema::try_from(&*batch.schema()).map_err(invalid)?);
        array.write(FFI_ArrowArray::new(&StructArray::from(batch.clone()).into_data()));
        Ok(())
    })
}
