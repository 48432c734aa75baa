//! Reads a Parquet file as record batches of a bounded size.

use std::fs::File;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{TimestampMicrosecondType, TimestampNanosecondType};
use arrow_array::{ArrayRef, RecordBatch, RecordBatchReader};
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::basic::{Compression, Type};

use crate::import::Error;
use crate::import::guard::guard;

const BATCH_ROWS: u64 = 8192;
const BATCH_BYTES: u64 = 8 << 20;

pub(super) struct ParquetBatches {
    pub rows: Option<u64>,
    reader: ParquetRecordBatchReader,
    /// Spark's timestamps, INT96, wrap around if they do not fit in nanoseconds, as the year 9999 does
    /// not. So their columns are read in microseconds too.
    int96: Option<(Vec<usize>, ParquetRecordBatchReader)>,
}

impl ParquetBatches {
    pub fn open(file: File) -> Result<Self, Error> {
        let stored = guard(|| ArrowReaderMetadata::load(&file, ArrowReaderOptions::new()))?;
        let (groups, fields) = (stored.metadata().row_groups(), stored.schema().fields());
        let mut codecs = groups.iter().flat_map(|it| it.columns()).map(|it| it.compression());
        if codecs.any(|it| matches!(it, Compression::BROTLI(_) | Compression::LZO)) {
            let advice = "save it with snappy, zstd, gzip or LZ4";
            return Err(Error::Content(format!("it is compressed with Brotli or LZO; {advice}")));
        }
        let row_bytes =
            groups.iter().map(|it| (it.total_byte_size() / it.num_rows().max(1)).unsigned_abs());
        let row_bytes = row_bytes.max().unwrap_or(0).max(16 * fields.len() as u64).max(1);
        let open = |columns: ProjectionMask, retype: &dyn Fn(usize, &DataType) -> DataType| {
            let fields = fields.iter().enumerate();
            let fields =
                fields.map(|(at, it)| Field::clone(it).with_data_type(retype(at, it.data_type())));
            let options =
                ArrowReaderOptions::new().with_schema(Schema::new(Vec::from_iter(fields)).into());
            guard(|| {
                let metadata =
                    ArrowReaderMetadata::try_new(Arc::clone(stored.metadata()), options)?;
                ParquetRecordBatchReaderBuilder::new_with_metadata(file.try_clone()?, metadata)
                    .with_projection(columns)
                    .with_batch_size((BATCH_BYTES / row_bytes).clamp(1, BATCH_ROWS) as usize)
                    .build()
            })
        };
        let roots =
            stored.parquet_schema().root_schema().get_fields().iter().zip(fields).enumerate();
        let int96 = roots.filter(|(_, (root, field))| {
            root.is_primitive()
                && root.get_physical_type() == Type::INT96
                && matches!(field.data_type(), DataType::Timestamp(TimeUnit::Nanosecond, _))
        });
        let int96 = Vec::from_iter(int96.map(|it| it.0));
        let in_micros = |at, kind: &DataType| match kind {
            DataType::Timestamp(_, zone) if int96.contains(&at) => {
                DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
            }
            other => other.clone(),
        };
        let coarse = (!int96.is_empty()).then(|| {
            open(ProjectionMask::roots(stored.parquet_schema(), int96.clone()), &in_micros)
        });
        Ok(Self {
            rows: stored.metadata().file_metadata().num_rows().try_into().ok(),
            int96: coarse.transpose()?.map(|it| (int96, it)),
            reader: open(ProjectionMask::all(), &|_, kind| as_view(kind))?,
        })
    }

    /// A column that has a value out of range is given in microseconds, where that shows.
    fn check_int96(&mut self, batch: RecordBatch) -> Result<RecordBatch, ArrowError> {
        let Some((columns, coarse)) = &mut self.int96 else { return Ok(batch) };
        let mut arrays = batch.columns().to_vec();
        for (column, micros) in
            columns.iter().zip(coarse.next().transpose()?.iter().flat_map(|it| it.columns()))
        {
            if has_wrapped(&arrays[*column], micros)? {
                arrays[*column] = Arc::clone(micros);
            }
        }
        RecordBatch::try_from_iter(
            batch.schema_ref().fields().iter().map(|it| it.name()).zip(arrays),
        )
    }
}

fn has_wrapped(nanos: &ArrayRef, micros: &ArrayRef) -> Result<bool, ArrowError> {
    let pairs = nanos
        .as_primitive::<TimestampNanosecondType>()
        .iter()
        .zip(micros.as_primitive::<TimestampMicrosecondType>());
    let (mut has_wrapped, mut has_nanos) = (false, false);
    for (nanos, micros) in pairs.filter_map(|(nanos, micros)| nanos.zip(micros)) {
        match micros.checked_mul(1000) {
            Some(whole) => has_nanos |= whole != nanos,
            None => has_wrapped = true,
        }
    }
    if has_wrapped && has_nanos {
        return Err(ArrowError::CastError("it has a time outside the years 1677 to 2262".into()));
    }
    Ok(has_wrapped)
}

/// A view shares its bytes with the page, so a long value that a dictionary repeats is held once.
fn as_view(kind: &DataType) -> DataType {
    match kind {
        DataType::Utf8 | DataType::LargeUtf8 => DataType::Utf8View,
        DataType::Binary | DataType::LargeBinary => DataType::BinaryView,
        other => other.clone(),
    }
}

impl Iterator for ParquetBatches {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.reader.next()?.and_then(|batch| self.check_int96(batch)))
    }
}

impl RecordBatchReader for ParquetBatches {
    fn schema(&self) -> SchemaRef {
        self.reader.schema()
    }
}
