//! Collects statistics on a column's cells, to infer its type, its decimal mark and its order of
//! day and month.

use std::hash::BuildHasher;

use foldhash::HashSet;
use tp_proto::table::ColumnType;

use crate::error::quote;
use crate::number::{DecimalMark, Number};
use crate::rows::{Cell, CellForm};
use crate::time::{DateOrder, TimeError, TimeParser};
use crate::{CellType, cell};

/// Text that has more distinct values than this is no symbol.
const MAX_SYMBOLS: usize = 16_384;

/// The first cell seen of some kind, formatted for an error message.
#[derive(Clone, Debug, Default)]
pub(crate) struct Example(pub Option<String>);

impl Example {
    fn offer(&mut self, text: &str, line: u64) {
        self.0.get_or_insert_with(|| format!("{} on line {line}", quote(text)));
    }
}

/// How well one type suits a column.
#[derive(Clone, Debug, Default)]
struct TypeFit {
    count: u64,
    mismatch: Example,
}

impl TypeFit {
    fn add(&mut self, fits: bool, text: &str, line: u64) {
        if fits { self.count += 1 } else { self.mismatch.offer(text, line) }
    }
}

/// How a column reads as numbers with one particular decimal mark.
#[derive(Clone, Debug, Default)]
pub(crate) struct Numbers {
    fit: TypeFit,
    has_floats: bool,
    has_huge: bool,
    inexact: Example,
    /// A number that cannot be read with the other mark.
    pub proof: Example,
}

impl Numbers {
    fn add(&mut self, number: Option<Number>, text: &str, line: u64) {
        let number = number.filter(|it| !it.is_code);
        self.fit.add(number.is_some(), text, line);
        self.has_floats |= number.is_some_and(|it| it.int.is_none());
        self.has_huge |= number.is_some_and(|it| it.int > Some(i64::MAX.into()));
        if number.is_some_and(|it| !it.is_exact) {
            self.inexact.offer(text, line);
        }
    }

    pub fn is_whole_column(&self) -> bool {
        self.fit.mismatch.0.is_none()
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ColumnStats {
    values: u64,
    has_nested: bool,
    has_literals: bool,
    booleans: TypeFit,
    pub with_point: Numbers,
    pub with_comma: Numbers,
    /// Numbers such as `1.234` and `1,234`, whose value depends on the decimal mark.
    pub ambiguous_point: Example,
    pub ambiguous_comma: Example,
    times: TypeFit,
    pub day_first: Example,
    pub month_first: Example,
    pub ambiguous_date: Example,
    /// Hashes of its values, unless it holds numbers or times.
    distinct: HashSet<u64>,
}

impl ColumnStats {
    pub fn add(
        &mut self,
        cell: Cell<'_>,
        line: u64,
        time_parser: &TimeParser,
        declared: Option<CellType>,
    ) {
        let Cell { text, form, .. } = cell;
        if form == CellForm::Null {
            return;
        }
        self.values += 1;
        self.has_literals |= form == CellForm::Literal;
        self.has_nested |= form == CellForm::Nested;
        let may_parse = matches!(form, CellForm::Any | CellForm::Literal) || declared.is_some();
        self.booleans.add(may_parse && cell::boolean(text).is_some(), text, line);
        self.add_number(cell, line, may_parse);

        let may_be_time = matches!(form, CellForm::Any | CellForm::String) || declared.is_some();
        let time = may_be_time.then(|| time_parser.read(text, declared == Some(CellType::Time)));
        match time {
            Some(Ok((_, Some(DateOrder::DayFirst)))) => self.day_first.offer(text, line),
            Some(Ok((_, Some(DateOrder::MonthFirst)))) => self.month_first.offer(text, line),
            Some(Err(TimeError::NeedsOrder)) => self.ambiguous_date.offer(text, line),
            _ => {}
        }
        let is_other = matches!(time, None | Some(Err(TimeError::Unknown | TimeError::OutOfRange)));
        self.times.add(!is_other, text, line);
    }

    fn add_number(&mut self, cell: Cell<'_>, line: u64, may_parse: bool) {
        let text = cell.text;
        let read = |decimal| cell::number(cell, decimal).filter(|_| may_parse);
        let point = read(DecimalMark::Point);
        let has_mark =
            cell.form != CellForm::Literal && text.bytes().any(|it| matches!(it, b'.' | b','));
        // A mark is a thousands separator only if exactly three digits follow it.
        let is_plainly_point = point.is_some()
            && text.len().checked_sub(4).is_none_or(|at| text.as_bytes()[at] != b'.')
            && !text.contains(',');
        let comma = if !has_mark {
            point
        } else if is_plainly_point {
            None
        } else {
            read(DecimalMark::Comma)
        };
        self.with_point.add(point, text, line);
        self.with_comma.add(comma, text, line);
        match (point, comma) {
            _ if !has_mark => {}
            (Some(_), None) => self.with_point.proof.offer(text, line),
            // An address such as 192.168.100.200 is no evidence of a decimal comma.
            (None, Some(_)) if DecimalMark::Comma.is_in(text) => {
                self.with_comma.proof.offer(text, line)
            }
            (Some(_), Some(_)) if DecimalMark::Comma.is_in(text) => {
                self.ambiguous_comma.offer(text, line)
            }
            (Some(_), Some(_)) => self.ambiguous_point.offer(text, line),
            _ => {}
        }
    }

    pub fn count_distinct(&mut self, cell: Cell<'_>) {
        let is_text = !self.with_point.is_whole_column() && !self.is_all_times();
        if is_text && self.distinct.len() < MAX_SYMBOLS {
            self.distinct.insert(self.distinct.hasher().hash_one(cell.text));
        }
    }

    /// The type in a table that holds every cell of a column that is read as `kind`.
    pub fn suggest(&self, kind: Option<CellType>) -> ColumnType {
        let few = (self.values as usize / 2).min(MAX_SYMBOLS - 1);
        match kind {
            Some(CellType::Text) if (1..=few).contains(&self.distinct.len()) => ColumnType::Symbol,
            Some(CellType::Text) | None => ColumnType::Text,
            Some(CellType::Int) if self.with_point.has_huge => ColumnType::Decimal(20, 0),
            Some(CellType::Int) => ColumnType::Int64,
            Some(CellType::Float) => ColumnType::Float64,
            Some(CellType::Bool) => ColumnType::Bool,
            Some(CellType::Time) => ColumnType::Timestamp,
            Some(CellType::Json) => ColumnType::Any,
        }
    }

    pub fn is_all_times(&self) -> bool {
        self.times.mismatch.0.is_none()
    }

    /// Returns the type that holds every cell, or `None` for an empty column. If that is text
    /// although most cells suit another type, this also returns that type and the first cell that
    /// does not.
    pub fn kind(&self, decimal: DecimalMark) -> Option<(CellType, Option<(CellType, &str)>)> {
        if self.values == 0 || self.has_nested {
            return self.has_nested.then_some((CellType::Json, None));
        }
        let numbers =
            if decimal == DecimalMark::Point { &self.with_point } else { &self.with_comma };
        let number = if numbers.has_floats { CellType::Float } else { CellType::Int };
        let rounded = numbers.inexact.0.as_ref().filter(|_| numbers.has_floats);
        let candidates = [
            (number, numbers.fit.count, numbers.fit.mismatch.0.as_ref().or(rounded)),
            (CellType::Bool, self.booleans.count, self.booleans.mismatch.0.as_ref()),
            (CellType::Time, self.times.count, self.times.mismatch.0.as_ref()),
        ];
        Some(match candidates.into_iter().rev().max_by_key(|(_, count, _)| *count)? {
            (kind, _, None) => (kind, None),
            (kind, count, Some(mismatch)) => (
                CellType::Text,
                (2 * count >= self.values || self.has_literals)
                    .then_some((kind, mismatch.as_str())),
            ),
        })
    }
}

/// Whether `text` could be read as anything but text.
pub(crate) fn looks_typed(text: &str) -> bool {
    let cell = Cell { column: 0, text, form: CellForm::Any };
    let is_number = |decimal| cell::number(cell, decimal).is_some_and(|it| !it.is_code);
    is_number(DecimalMark::Point)
        || is_number(DecimalMark::Comma)
        || cell::boolean(text).is_some()
        || TimeParser::default().read(text, false) != Err(TimeError::Unknown)
}
