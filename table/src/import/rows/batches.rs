//! Reads the rows of a Parquet or Arrow file, a record batch at a time.
//!
//! A usual row is taken straight from the arrays. Any other is also spelled out as an export would
//! write it, so that the flags for text, and the words of its errors, apply to it too.

use std::fs::File;
use std::io::BufReader;
use std::sync::Arc;

use arrow_array::{RecordBatchReader, new_empty_array};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::{DataType, Field, SchemaRef};
use tp_proto::decimal::Decimal;
use tp_proto::fields::{Json, Value};
use tp_proto::table::{Cell, CellSource, ColumnType};

use super::parquet::ParquetBatches;
use super::{CellForm, MAX_COLUMNS, Row, Step};
use crate::arrow::array_cells::ArrayCells;
use crate::arrow::encoder::OUT_OF_RANGE;
use crate::arrow::types::{JSON_EXTENSION, UUID_EXTENSION};
use crate::cell::quote;
use crate::import::decompress::{Blocking, Source};
use crate::import::error::RowError;
use crate::import::guard::guard;
use crate::import::{Error, Options, names};
use crate::time::TimeParser;

pub(crate) struct Batches {
    reader: Box<dyn RecordBatchReader + Send>,
    schema: SchemaRef,
    pub format: &'static str,
    pub names: Vec<String>,
    pub total: Option<u64>,
    nulls: Vec<String>,
    /// For each column, whether it has times with no zone to which `--zone` applies.
    is_local: Vec<bool>,
    time_parser: TimeParser,
    columns: Vec<ArrayCells>,
    /// The index of the next row in this batch, and how many it has.
    next: usize,
    length: usize,
    /// The number of the next row in the file, from 1.
    pub number: u64,
    pub row: Row,
}

impl Batches {
    pub fn parquet(file: File, options: &Options) -> Result<Self, Error> {
        let reader = ParquetBatches::open(file)?;
        Ok(Self { total: reader.rows, ..Self::new("Parquet", Box::new(reader), options)? })
    }

    pub fn arrow_file(file: File, options: &Options) -> Result<Self, Error> {
        let reader = guard(|| FileReader::try_new(BufReader::new(file), None))?;
        Self::new("Arrow", Box::new(reader), options)
    }

    pub fn arrow_stream(source: Source, options: &Options) -> Result<Self, Error> {
        let reader = guard(|| StreamReader::try_new(Blocking(source), None))?;
        Self::new("an Arrow stream", Box::new(reader), options)
    }

    fn new(
        format: &'static str,
        reader: Box<dyn RecordBatchReader + Send>,
        options: &Options,
    ) -> Result<Self, Error> {
        let schema = reader.schema();
        if !(1..=MAX_COLUMNS).contains(&schema.fields().len()) {
            return Err(Error::Content(format!("it has no column, or over {MAX_COLUMNS}")));
        }
        let mut names = Vec::from_iter(schema.fields().iter().map(|it| it.name().clone()));
        if !options.columns.is_empty() {
            if options.columns.len() != names.len() {
                let count = options.columns.len();
                return Err(Error::Usage(format!(
                    "--columns has {count} names; {}",
                    names::list(&names)
                )));
            }
            names.clone_from(&options.columns);
        }
        if let Some(name) = names::complete(&mut names) {
            return Err(Error::Content(format!(
                "two columns are named {name}; rename them all with --columns"
            )));
        }
        for field in schema.fields() {
            cells(field, &guard(|| Ok::<_, Error>(new_empty_array(field.data_type())))?)?;
        }
        let is_local = |it: &Arc<Field>| {
            options.zone.is_some() && matches!(it.data_type(), DataType::Timestamp(_, None))
        };
        Ok(Self {
            is_local: schema.fields().iter().map(is_local).collect(),
            reader,
            schema,
            format,
            names,
            total: None,
            nulls: options.nulls.clone(),
            time_parser: options.time_parser(),
            columns: Vec::new(),
            next: 0,
            length: 0,
            number: 1,
            row: Row::default(),
        })
    }

    /// The type of a table that matches each column's own.
    pub fn types(&self) -> Vec<ColumnType> {
        self.schema.fields().iter().map(|it| column_type(it)).collect()
    }

    /// Whether every string stands for itself, so that [`Self::cell`] can be used.
    pub fn allows_fast_path(&self) -> bool {
        self.nulls.is_empty() && !self.schema.fields().iter().any(|it| is_json(it))
    }

    #[inline]
    pub fn has_row(&self) -> bool {
        self.next < self.length
    }

    /// A cell of the next row, unless it is nested or faulty.
    #[inline(always)]
    pub fn cell(&self, column: usize) -> Option<Cell<'_>> {
        match self.columns.get(column)?.borrow(self.next)? {
            Cell::Timestamp(time) if self.is_local[column] => {
                self.time_parser.in_zone(time).ok().map(Cell::from)
            }
            cell => Some(cell),
        }
    }

    /// Consumes the next row, and returns its number.
    #[inline]
    pub fn pass_row(&mut self) -> u64 {
        (self.next, self.number) = (self.next + 1, self.number + 1);
        self.number - 1
    }

    /// It is idle between batches, since a pipe's next one may be far off.
    pub fn next(&mut self) -> Result<Step, Error> {
        if self.has_row() {
            let result = self.spell_row();
            self.row.line = self.pass_row();
            return Ok(Step::Row(result));
        }
        if !self.columns.is_empty() && self.total.is_none() {
            self.columns.clear();
            return Ok(Step::Idle);
        }
        self.columns.clear();
        while !self.has_row() {
            let Some(batch) = guard(|| self.reader.next().transpose())? else {
                return Ok(Step::End);
            };
            let arrays = self.schema.fields().iter().zip(batch.columns());
            self.columns =
                arrays.map(|(field, array)| cells(field, array)).collect::<Result<_, _>>()?;
            (self.next, self.length) = (0, batch.num_rows());
        }
        self.next()
    }

    fn spell_row(&mut self) -> Result<(), RowError> {
        self.row.clear();
        for (column, (cells, field)) in self.columns.iter().zip(self.schema.fields()).enumerate() {
            let value = cells.value(self.next);
            let value = match value
                .ok_or_else(|| RowError::at(column, format_args!("it {OUT_OF_RANGE}")))?
            {
                Value::Timestamp(time) if self.is_local[column] => {
                    let local = time.to_string();
                    let error = |error| {
                        RowError::at(
                            column,
                            format_args!("{} {error}", local.trim_end_matches('Z')),
                        )
                    };
                    self.time_parser.in_zone(time).map_err(error)?.into()
                }
                value => value,
            };
            let (text, form) = match &value {
                Value::Null => (String::new(), CellForm::Null),
                Value::Text(text) if is_json(field) => (text.clone(), CellForm::Nested),
                Value::Text(text) => (text.clone(), CellForm::String),
                Value::List(_) | Value::Fields(_) => (to_json(&value), CellForm::Nested),
                _ => (to_json(&value).trim_matches('"').into(), CellForm::Literal),
            };
            let form = if self.nulls.contains(&text) { CellForm::Null } else { form };
            self.row.push(column, &text, form, true);
            self.row.values.push(Some(value).filter(|it| it.as_str().is_none()));
        }
        Ok(())
    }

    /// The last row that was read.
    pub fn to_json(&self) -> Vec<u8> {
        let value = |cells: &ArrayCells| cells.value(self.next.checked_sub(1)?);
        let values = self.columns.iter().map(|it| value(it).unwrap_or(Value::Null));
        to_json(&Value::Fields(self.names.iter().cloned().zip(values).collect())).into()
    }
}

/// The next row of the batches, in the order of a table's columns.
pub(crate) struct BatchCells<'a> {
    batches: &'a Batches,
    sources: &'a [Option<usize>],
    cell: Cell<'a>,
}

impl<'a> BatchCells<'a> {
    #[inline(always)]
    pub fn new(batches: &'a Batches, sources: &'a [Option<usize>]) -> Self {
        Self { batches, sources, cell: Cell::Null }
    }
}

impl CellSource for BatchCells<'_> {
    #[inline(always)]
    fn is_null(&mut self, column: usize) -> Option<bool> {
        let Some(source) = *self.sources.get(column)? else { return Some(true) };
        self.cell = self.batches.cell(source)?;
        Some(matches!(self.cell, Cell::Null))
    }

    #[inline(always)]
    fn cell(&mut self, _: usize) -> Option<Cell<'_>> {
        Some(self.cell)
    }
}

fn to_json(value: &Value) -> String {
    serde_json::to_string(&Json(value)).unwrap_or_default()
}

fn cells(field: &Field, array: &arrow_array::ArrayRef) -> Result<ArrayCells, Error> {
    ArrayCells::new(field, array).map_err(|kind| {
        Error::Content(format!(
            "no field can hold the type of column {}, {kind}; save it as a number, text, a time, a \
             list or a struct",
            quote(field.name())
        ))
    })
}

fn is_json(field: &Field) -> bool {
    field.extension_type_name() == Some(JSON_EXTENSION)
}

fn column_type(field: &Field) -> ColumnType {
    use {ColumnType as To, DataType as From};
    match *field.data_type() {
        _ if is_json(field) => To::Any,
        _ if field.extension_type_name() == Some(UUID_EXTENSION) => To::Uuid,
        From::Boolean => To::Bool,
        From::Int8 => To::Int8,
        From::Int16 => To::Int16,
        From::Int32 => To::Int32,
        From::Int64 => To::Int64,
        From::UInt8 => To::UInt8,
        From::UInt16 => To::UInt16,
        From::UInt32 => To::UInt32,
        From::UInt64 => To::UInt64,
        From::Float16 | From::Float32 => To::Float32,
        From::Float64 => To::Float64,
        From::Decimal32(digits, scale @ 0..)
        | From::Decimal64(digits, scale @ 0..)
        | From::Decimal128(digits, scale @ 0..)
        | From::Decimal256(digits, scale @ 0..)
            if (scale as u8..=Decimal::MAX_DIGITS).contains(&digits) =>
        {
            To::Decimal(digits, scale as u8)
        }
        From::Null | From::Utf8 | From::LargeUtf8 | From::Utf8View => To::Text,
        From::Binary | From::LargeBinary | From::BinaryView | From::FixedSizeBinary(_) => To::Bytes,
        From::Timestamp(..) => To::Timestamp,
        From::Duration(_) | From::Time32(_) | From::Time64(_) | From::Interval(_) => To::Timespan,
        From::Date32 | From::Date64 => To::Date,
        From::Dictionary(_, ref kind) => match column_type(&Field::new("", (**kind).clone(), true))
        {
            To::Text => To::Symbol,
            other => other,
        },
        From::List(ref item) | From::LargeList(ref item) | From::FixedSizeList(ref item, _) => {
            match column_type(item) {
                To::Any | To::List(_) => To::Any,
                item => To::List(item.into()),
            }
        }
        _ => To::Any,
    }
}
