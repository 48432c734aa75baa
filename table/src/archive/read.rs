//! Reads the messages of an archive that lie between two header times, and that a log does not give.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, TimestampNanosecondType, UInt8Type, UInt64Type};
use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::{ArrowError, Field};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowPredicateFn, ParquetRecordBatchReaderBuilder, RowFilter};
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::statistics::Statistics;
use tp_proto::batch::Encoding;
use tp_proto::days::{Between, History};
use tp_proto::fields::Value;
use tp_proto::position::Position;
use tp_proto::subject::Filters;
use tp_proto::table::Cell;
use tp_proto::time::Timestamp;

use super::{ArchivedMessage, InTable, Part, PartFile};
use crate::any_json;
use crate::arrow::array_cells::ArrayCells;
use crate::arrow::types::JSON_EXTENSION;
use crate::arrow::{BatchCollector, HeaderPart};
use crate::columnar::to_io;

const BATCH_ROWS: usize = 8192;

/// Where the parts of the header are among a file's columns.
const POSITION: usize = HeaderPart::Position as usize;
const TIME: usize = HeaderPart::Time as usize;
const TOPIC: usize = HeaderPart::Topic as usize;
const ORIGIN: usize = HeaderPart::Origin as usize;
const ID: usize = HeaderPart::Id as usize;

pub struct Query {
    pub times: Between,
    /// The filters as they were asked for, and as the user's grants have narrowed them.
    pub asked: Vec<String>,
    pub filters: Filters,
    /// The log that gives its own messages from the position `start` on.
    pub history: History,
    pub start: Position,
}

#[derive(Default)]
pub struct Found {
    /// The log's positions, in order, whose parts have been read or have nothing that is wanted.
    pub covered: Vec<Range<Position>>,
    /// The positions in the parts that were read which a repair had lost.
    pub holes: Vec<Range<Position>>,
    /// Why some part could not be read.
    pub problem: Option<String>,
}

/// Adds the wanted messages to `collector`, a part at a time, each in position order.
///
/// A part of this log that cannot be read is only left out of what is covered. One of another log is
/// an error, since nothing else knows of it.
pub fn read_between(
    root: &Path,
    query: &Query,
    collector: &mut BatchCollector,
) -> Result<Found, String> {
    let unreadable = |path: &Path, error| format!("{} cannot be read ({error})", path.display());
    let mut found = Found::default();
    let parts = Part::list(root).map_err(|error| found.problem = Some(unreadable(root, error)));
    for part in parts.unwrap_or_default() {
        let shared = Vec::from_iter(part.shared(&query.history));
        let in_log =
            Vec::from_iter(shared.iter().map(|it| it.start.max(query.start).get()..it.end.get()));
        let all: u64 = part.spans.iter().map(|it| it.positions.end.since(it.positions.start)).sum();
        let is_wanted = query.times.overlaps(part.earliest, part.latest)
            && in_log.iter().map(|it| it.end.saturating_sub(it.start)).sum::<u64>() < all;
        let holes = part.holes.iter().filter(|it| is_wanted && it.start < query.start);
        found.holes.extend(holes.cloned());
        let has_topics = |file: &&PartFile| {
            file.table.as_ref().is_none_or(|table| query.asked.iter().any(|it| table.overlaps(it)))
        };
        let read = |file| {
            let path = part.file_path(root, file);
            let batches = read_file(&path, query, in_log.clone());
            batches.map(|it| (file, it)).map_err(|error| unreadable(&path, error))
        };
        let files = part.files.iter().filter(|_| is_wanted).filter(has_topics);
        match files.map(read).collect::<Result<Vec<_>, _>>() {
            Ok(files) => add_in_order(&files, collector).map(|()| found.covered.extend(shared))?,
            Err(problem) if shared.is_empty() => return Err(problem),
            Err(problem) => found.problem = Some(problem),
        }
    }
    found.covered.sort_by_key(|it| it.start);
    Ok(found)
}

fn read_file(path: &Path, query: &Query, in_log: Vec<Range<u64>>) -> io::Result<Vec<RecordBatch>> {
    let builder = ParquetRecordBatchReaderBuilder::try_new(File::open(path)?).map_err(to_io)?;
    let groups = builder.metadata().row_groups().iter().enumerate();
    let groups = groups.filter(|it| may_match(it.1, query)).map(|it| it.0).collect();
    let (times, filters) = (query.times, query.filters.clone());
    let is_wanted = move |batch: RecordBatch| {
        let changed = || ArrowError::SchemaError("its columns are not as tpo wrote them".into());
        let column = |at| batch.columns().get(at).ok_or_else(changed);
        let positions = column(POSITION)?.as_primitive_opt::<Int64Type>().ok_or_else(changed)?;
        let stamps =
            column(TIME)?.as_primitive_opt::<TimestampNanosecondType>().ok_or_else(changed)?;
        let topics = column(TOPIC)?.as_string_opt::<i64>().ok_or_else(changed)?;
        Ok(BooleanArray::from_iter((0..batch.num_rows()).map(|row| {
            times.contains(Timestamp::from_nanos(stamps.value(row)))
                && filters.matches(topics.value(row).as_bytes())
                && !in_log.iter().any(|it| it.contains(&positions.value(row).cast_unsigned()))
        })))
    };
    let columns = builder.parquet_schema().root_schema().get_fields().len();
    let needed = ProjectionMask::roots(builder.parquet_schema(), 0..columns.min(TOPIC + 1));
    let filter = RowFilter::new(vec![Box::new(ArrowPredicateFn::new(needed, is_wanted))]);
    let builder = builder.with_row_groups(groups).with_row_filter(filter);
    let batches = builder.with_batch_size(BATCH_ROWS).build().map_err(to_io)?;
    batches.collect::<Result<_, _>>().map_err(io::Error::other)
}

/// Whether a row group's ranges of times and topics leave room for a wanted row.
fn may_match(group: &RowGroupMetaData, query: &Query) -> bool {
    let statistics = |at: usize| group.columns().get(at)?.statistics();
    let has_times = match statistics(TIME) {
        Some(Statistics::Int64(it)) if let Some((least, most)) = it.min_opt().zip(it.max_opt()) => {
            query.times.overlaps(Timestamp::from_nanos(*least), Timestamp::from_nanos(*most))
        }
        _ => true,
    };
    let topics = statistics(TOPIC).and_then(|it| it.min_bytes_opt().zip(it.max_bytes_opt()));
    let is_within = |(least, most): (&[u8], &[u8]), filter: &str| {
        let prefix = filter.split(['*', '>']).next().unwrap_or_default().as_bytes();
        prefix <= most && &least[..least.len().min(prefix.len())] <= prefix
    };
    has_times && topics.is_none_or(|range| query.asked.iter().any(|it| is_within(range, it)))
}

/// One batch of a file.
struct Rows<'a> {
    batch: &'a RecordBatch,
    /// The cells of a table's columns. The messages that are in no table have none.
    cells: Option<Vec<(&'a Field, ArrayCells)>>,
}

impl<'a> Rows<'a> {
    fn new(file: &PartFile, batch: &'a RecordBatch) -> Result<Self, String> {
        let own = batch
            .schema_ref()
            .fields()
            .iter()
            .zip(batch.columns())
            .skip(HeaderPart::IN_FILES.len());
        let cells = own.map(|(field, array)| Ok((&**field, ArrayCells::new(field, array)?)));
        let cells =
            file.table.is_some().then(|| cells.collect::<Result<_, String>>()).transpose()?;
        Ok(Self { batch, cells })
    }

    fn message(&self, row: usize) -> Option<ArchivedMessage<'a>> {
        let column = |at: usize| self.batch.columns().get(at);
        let (encoding, payload) = match self.cells {
            Some(_) => (Encoding::FIELDS, &[][..]),
            None => (
                Encoding(
                    column(HeaderPart::IN_FILES.len())?.as_primitive_opt::<UInt8Type>()?.value(row),
                ),
                column(HeaderPart::IN_FILES.len() + 1)?.as_binary_opt::<i64>()?.value(row),
            ),
        };
        let time = column(TIME)?.as_primitive_opt::<TimestampNanosecondType>()?.value(row);
        Some(ArchivedMessage {
            position: column(POSITION)?.as_primitive_opt::<Int64Type>()?.value(row).cast_unsigned(),
            time: Timestamp::from_nanos(time),
            topic: column(TOPIC)?.as_string_opt::<i64>()?.value(row),
            origin: column(ORIGIN)?.as_string_opt::<i64>()?.value(row),
            id: column(ID)?.as_primitive_opt::<UInt64Type>()?.value(row),
            encoding,
            payload,
        })
    }
}

fn add_in_order(
    files: &[(&PartFile, Vec<RecordBatch>)],
    collector: &mut BatchCollector,
) -> Result<(), String> {
    let changed = || "a file of the archive does not have the columns that tpo wrote".to_owned();
    let (mut all, mut order) = (Vec::new(), Vec::new());
    for (file, batch) in files.iter().flat_map(|it| it.1.iter().map(|batch| (it.0, batch))) {
        file.table.iter().try_for_each(|table| collector.declare(table).map(drop))?;
        let rows = Rows::new(file, batch)?;
        for row in 0..batch.num_rows() {
            order.push((
                rows.message(row).ok_or_else(changed)?.position,
                all.len() as u32,
                row as u32,
            ));
        }
        all.push(rows);
    }
    order.sort_unstable();
    let mut copies = Vec::new();
    for (_, batch, row) in order {
        let (rows, row) = (&all[batch as usize], row as usize);
        let message = rows.message(row).ok_or_else(changed)?;
        let Some(columns) = &rows.cells else {
            collector.add(&InTable(&message, None))?;
            continue;
        };
        copies.resize(columns.len(), Value::Null);
        let cells = columns.iter().zip(&mut copies).map(|((field, cells), copy)| {
            let is_json = field.extension_type_name() == Some(JSON_EXTENSION);
            if is_json && let Cell::Text(json) = cells.get(row, copy)? {
                *copy = any_json::parse(json).ok()?;
                return Some((field.name().as_str(), Cell::from(&*copy)));
            }
            Some((field.name().as_str(), cells.get(row, copy)?))
        });
        let cells = cells.collect::<Option<Vec<_>>>().ok_or_else(changed)?;
        collector.add_cells(&InTable(&message, None), cells)?;
    }
    Ok(())
}
