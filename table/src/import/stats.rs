//! Collects statistics on a column's cells, to infer its type, its decimal mark and its order of
//! day and month.

use std::hash::BuildHasher;

use foldhash::HashSet;
use tp_proto::table::ColumnType;

use super::CellType;
use super::cell_type::GivenType;
use super::rows::{Cell, CellForm};
use crate::cell::{self, quote};
use crate::number::{self, DecimalMark, Number};
use crate::time::{DateOrder, TimeError, TimeParser};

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
    /// The first currency sign. A number with another does not fit.
    pub currency: Option<char>,
}

impl Numbers {
    fn add(&mut self, number: Option<Number>, text: &str, line: u64) {
        self.currency = self.currency.or(number.and_then(|it| it.currency));
        let number = number
            .filter(|it| !it.is_code && (it.currency.is_none() || it.currency == self.currency));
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
    /// A column in the topic has a type only if that keeps its spelling.
    pub is_in_topic: bool,
    values: u64,
    /// How many of them are words such as `N/A`.
    missing: u64,
    /// How many a person would take for numbers, and the first of those that cannot be read as one.
    numeric: u64,
    unread_number: Example,
    has_strings: bool,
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
    /// Adds a cell of a column whose type is to be inferred.
    pub fn add(&mut self, cell: Cell<'_>, line: u64, time_parser: &TimeParser) {
        let Cell { text, form, .. } = cell;
        if form == CellForm::Null || (cell.is_q_null() && !self.is_in_topic) {
            return;
        }
        self.values += 1;
        self.has_literals |= form == CellForm::Literal;
        self.has_strings |= form == CellForm::String;
        self.has_nested |= form == CellForm::Nested;
        let may_parse = matches!(form, CellForm::Any | CellForm::Literal)
            && (!self.is_in_topic || keeps_spelling(text));
        let is_number = may_parse && self.add_number(cell, line).is_some_and(|it| !it.is_code);
        if !may_parse {
            self.with_point.add(None, text, line);
            self.with_comma.add(None, text, line);
        }
        let may_be_other = may_parse && !is_number;
        self.booleans.add(may_be_other && cell::boolean(text).is_some(), text, line);
        let may_be_time =
            !is_number && !self.is_in_topic && matches!(form, CellForm::Any | CellForm::String);
        let time = may_be_time.then(|| self.add_time(cell, line, time_parser, false));
        let is_time = !matches!(time, None | Some(Err(TimeError::Unknown | TimeError::OutOfRange)));
        self.times.add(is_time, text, line);
        if is_number {
            self.numeric += 1;
        } else if !is_time && form != CellForm::Text && number::looks_numeric(text) {
            self.numeric += 1;
            self.unread_number.offer(text, line);
        } else {
            self.missing += u64::from(!is_time && cell::means_missing(text));
        }
    }

    /// Adds a cell of a column that has been given a type. Returns false if that makes its row bad,
    /// whatever the decimal mark and the date order turn out to be.
    pub fn add_given(
        &mut self,
        cell: Cell<'_>,
        line: u64,
        time_parser: &TimeParser,
        given: &GivenType,
    ) -> bool {
        if cell.form == CellForm::Null || cell.is_q_null() {
            return true;
        }
        match given.cells {
            CellType::Time => {
                let time = self.add_time(cell, line, time_parser, true);
                matches!(time, Ok(()) | Err(TimeError::NeedsOrder))
                    || given.exact == Some(ColumnType::Date)
            }
            CellType::Int | CellType::Float => {
                let fits = |number: Number| match &given.exact {
                    Some(kind) => cell::exact_number(kind, number).is_some(),
                    None => given.cells == CellType::Float || number.whole().is_some(),
                };
                self.add_number(cell, line).is_some_and(fits)
                    || cell.number(DecimalMark::Comma).is_some_and(fits)
            }
            CellType::Bool => cell::boolean(cell.text).is_some(),
            CellType::Text | CellType::Json => true,
        }
    }

    fn add_time(
        &mut self,
        cell: Cell<'_>,
        line: u64,
        parser: &TimeParser,
        is_declared: bool,
    ) -> Result<(), TimeError> {
        let time = parser.read(cell.text, is_declared);
        match time {
            Ok((_, Some(DateOrder::DayFirst))) => self.day_first.offer(cell.text, line),
            Ok((_, Some(DateOrder::MonthFirst))) => self.month_first.offer(cell.text, line),
            Err(TimeError::NeedsOrder) => self.ambiguous_date.offer(cell.text, line),
            _ => {}
        }
        time.map(drop)
    }

    /// Returns the number, if either decimal mark gives one.
    fn add_number(&mut self, cell: Cell<'_>, line: u64) -> Option<Number> {
        let text = cell.text;
        let read = |decimal| cell.number(decimal);
        let point = read(DecimalMark::Point);
        let has_mark =
            cell.form != CellForm::Literal && text.bytes().any(|it| matches!(it, b'.' | b','));
        // A mark is a thousands separator only if exactly three digits follow it.
        let is_plainly_point = point.is_some()
            && text.ends_with(|it: char| it.is_ascii_digit())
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
        point.or(comma)
    }

    pub fn count_distinct(&mut self, cell: Cell<'_>, given: Option<&GivenType>) {
        let is_given_text = given.is_some_and(|it| it.cells == CellType::Text);
        self.values += u64::from(is_given_text);
        let is_text = is_given_text || (!self.with_point.is_whole_column() && !self.is_all_times());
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

    pub fn numbers(&self, decimal: Option<DecimalMark>) -> &Numbers {
        if decimal == Some(DecimalMark::Comma) { &self.with_comma } else { &self.with_point }
    }

    /// Returns the type that holds every cell, or `None` for an empty column. If that is text
    /// although the column looks like something else, this also says why, and what to do.
    pub fn kind(&self, decimal: Option<DecimalMark>) -> Option<(CellType, Option<String>)> {
        if self.values == 0 || self.has_nested {
            return self.has_nested.then_some((CellType::Json, None));
        }
        let numbers = self.numbers(decimal);
        let number = if numbers.has_floats { CellType::Float } else { CellType::Int };
        let rounded = numbers.inexact.0.as_ref().filter(|_| numbers.has_floats);
        let candidates = [
            (number, numbers.fit.count, numbers.fit.mismatch.0.as_ref().or(rounded)),
            (CellType::Bool, self.booleans.count, self.booleans.mismatch.0.as_ref()),
            (CellType::Time, self.times.count, self.times.mismatch.0.as_ref()),
        ];
        let (kind, count, mismatch) = candidates.into_iter().rev().max_by_key(|it| it.1)?;
        let Some(mismatch) = mismatch else { return Some((kind, None)) };
        let is_most = |count| count > 0 && 2 * count >= self.values - self.missing;
        let advice = "if that is not what you want, see --types, --null and --rejects";
        let why = if decimal.is_none()
            && self.with_comma.is_whole_column()
            && kind == number
            && count < self.values
        {
            Some("and would be numbers with --decimal comma".into())
        } else if self.is_in_topic {
            let example = self.unread_number.0.as_ref().filter(|_| is_most(self.numeric));
            example.map(|it| {
                format!(
                    "so that {it} keeps its spelling in the topic; --types can make it a number"
                )
            })
        } else if is_most(count) || self.has_literals {
            Some(format!("since {mismatch} would not be kept whole as {kind}; {advice}"))
        } else if is_most(self.numeric) {
            let example = self.unread_number.0.as_ref().unwrap_or(mismatch);
            Some(match self.has_strings {
                true => {
                    format!("since {example} is a string; --types or --table can make it a number")
                }
                false => format!("since {example} would not be kept whole as a number; {advice}"),
            })
        } else {
            None
        };
        Some((CellType::Text, why))
    }
}

/// Whether a number or a boolean would be written in a topic just as this is.
fn keeps_spelling(text: &str) -> bool {
    match number::parse(text, DecimalMark::Point) {
        Some(Number { float, .. }) if !float.is_finite() => false,
        Some(Number { int: Some(int), .. }) => int.to_string() == text,
        Some(Number { float, .. }) => float.to_string() == text,
        None => matches!(text, "true" | "false"),
    }
}
