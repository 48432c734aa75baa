//! Writes record batches as a Parquet file or an Arrow stream.

use std::io::Write;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{DataType, Schema, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;

use crate::arrow::HeaderPart;
use crate::spark_schema;

/// A reader passes over a row group by its statistics, so groups are kept fairly small.
const GROUP_ROWS: usize = 1 << 19;
const GROUP_BYTES: usize = 32 << 20;

const ZSTD_LEVEL: i32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Container {
    Parquet,
    ArrowStream,
}

enum Writer<W: Write + Send> {
    Parquet(Box<ArrowWriter<W>>),
    ArrowStream(Box<StreamWriter<W>>),
}

/// Every batch must have the schema that it was made with.
pub struct BatchWriter<W: Write + Send> {
    writer: Writer<W>,
    schema: SchemaRef,
}

impl<W: Write + Send> BatchWriter<W> {
    pub fn new(container: Container, out: W, schema: SchemaRef) -> std::io::Result<Self> {
        let writer = match container {
            Container::Parquet => {
                let properties = Some(properties(&schema).map_err(to_io)?);
                let writer = ArrowWriter::try_new(out, Arc::clone(&schema), properties);
                Writer::Parquet(writer.map_err(to_io)?.into())
            }
            Container::ArrowStream => Writer::ArrowStream(
                StreamWriter::try_new(out, &schema).map_err(std::io::Error::other)?.into(),
            ),
        };
        Ok(Self { writer, schema })
    }

    /// The name of a column of `batch` that the schema lacks, or has with another type.
    pub fn misfit<'a>(&self, batch: &'a RecordBatch) -> Option<&'a str> {
        let mut fields = batch.schema_ref().fields().iter().enumerate();
        fields.find(|&(at, it)| self.schema.fields().get(at) != Some(it)).map(|it| &**it.1.name())
    }

    pub fn write(&mut self, batch: &RecordBatch) -> std::io::Result<()> {
        match &mut self.writer {
            Writer::Parquet(writer) => {
                writer.write(batch).map_err(to_io)?;
                if writer.in_progress_size() >= GROUP_BYTES {
                    writer.flush().map_err(to_io)?;
                }
                Ok(())
            }
            Writer::ArrowStream(writer) => writer.write(batch).map_err(std::io::Error::other),
        }
    }

    /// What has been written to. Bytes may be taken from it, but none added.
    pub fn out(&mut self) -> &mut W {
        match &mut self.writer {
            Writer::Parquet(writer) => writer.inner_mut(),
            Writer::ArrowStream(writer) => writer.get_mut(),
        }
    }

    /// Ends the file or the stream.
    pub fn finish(&mut self) -> std::io::Result<()> {
        match &mut self.writer {
            Writer::Parquet(writer) => writer.finish().map(drop).map_err(to_io),
            Writer::ArrowStream(writer) => writer.finish().map_err(std::io::Error::other),
        }
    }
}

/// Times, positions and ids seldom repeat, and are stored as differences. So is any other whole
/// number, once its column has too many values for a dictionary.
fn properties(schema: &Schema) -> Result<WriterProperties, ParquetError> {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL)?))
        .set_key_value_metadata(Some(vec![spark_schema::footer_entry(schema)]))
        .set_max_row_group_row_count(Some(GROUP_ROWS))
        .set_dictionary_page_size_limit(256 << 10);
    for field in schema.fields() {
        let is_counter =
            [HeaderPart::Position, HeaderPart::Id].iter().any(|it| it.column() == field.name());
        let is_time = matches!(field.data_type(), DataType::Timestamp(..) | DataType::Duration(_));
        let is_small_decimal = matches!(field.data_type(), DataType::Decimal128(..=18, _));
        if is_time || is_small_decimal || field.data_type().is_integer() {
            let path = || field.name().as_str().into();
            properties = properties
                .set_column_encoding(path(), Encoding::DELTA_BINARY_PACKED)
                .set_column_dictionary_enabled(path(), !is_time && !is_counter);
        }
    }
    Ok(properties.build())
}

/// Keeps the kind of an I/O error, such as a full disk.
pub(crate) fn to_io(error: ParquetError) -> std::io::Error {
    match error {
        ParquetError::External(cause) => {
            cause.downcast().map_or_else(std::io::Error::other, |it| *it)
        }
        other => std::io::Error::other(other),
    }
}
