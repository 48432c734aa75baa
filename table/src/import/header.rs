//! Reads the parts of a message's header from a row: its time and its id.

use foldhash::HashMap;
use tp_proto::time::Timestamp;

use super::Error;
use super::error::RowError;
use super::names::find;
use super::rows::{Cell, CellForm, Row};
use crate::number::Number;
use crate::time::{TimeError, TimeParser};

/// This equals the most watermarks that a stream can have.
const MAX_TOPICS: usize = tp_proto::admin::MAX_WATERMARKS;

/// The column of `--time-field`, or its columns for the date and the time of day.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct TimeColumns {
    pub first: usize,
    pub of_day: Option<usize>,
}

impl TimeColumns {
    pub fn one(first: usize) -> Self {
        Self { first, of_day: None }
    }

    pub fn find(names: &[String], wanted: &str) -> Result<Self, Error> {
        let find = |name| find(names, name, "--time-field");
        match (find(wanted), wanted.split_once('+')) {
            (Err(_), Some((date, time))) => {
                Ok(Self { first: find(date)?, of_day: Some(find(time)?) })
            }
            (found, _) => found.map(Self::one),
        }
    }

    pub fn all(self) -> impl Iterator<Item = usize> {
        [self.first].into_iter().chain(self.of_day)
    }

    pub fn parse(self, row: &Row, parser: &TimeParser) -> Result<Timestamp, TimeError> {
        let text = |column| row.cell(column).text;
        match self.of_day {
            Some(of_day) => parser.read_pair(text(self.first), text(of_day)),
            None => parser.read(text(self.first), true).map(|it| it.0),
        }
    }

    pub fn read(self, row: &Row, parser: &TimeParser) -> Result<Timestamp, RowError> {
        self.all().try_for_each(|it| non_empty(row.cell(it), "--time-field").map(drop))?;
        self.parse(row, parser).map_err(|error| {
            let first = row.cell(self.first);
            let Some(of_day) = self.of_day.map(|it| row.cell(it)) else {
                return first.time_error(parser, error);
            };
            let text = format!("{} {}", first.text, of_day.text);
            Cell { text: &text, ..first }.error(match error {
                TimeError::NeedsUnit => "has a number for its time of day; give --time-format the \
                    unit after midnight, or a pattern for both cells such as '%Y%m%d %H%M%S'"
                    .into(),
                error => error.to_string(),
            })
        })
    }
}

pub(crate) fn id_of(number: Option<Number>) -> Option<u64> {
    number?.whole()?.try_into().ok()
}

/// Checks that ids rise, as a dedup group needs.
pub(crate) struct RisingIds {
    /// The highest so far for each topic, or under the empty one for all.
    highest: HashMap<String, u64>,
    per_topic: bool,
}

impl RisingIds {
    pub fn new(per_topic: bool) -> Self {
        Self { highest: HashMap::default(), per_topic }
    }

    /// Checks an id, and remembers it.
    #[inline]
    pub fn add(&mut self, topic: &str, column: usize, id: u64) -> Result<(), RowError> {
        let topic = if self.per_topic { topic } else { "" };
        let is_full = self.highest.len() == MAX_TOPICS;
        match self.highest.get_mut(topic) {
            Some(last) if id > *last => *last = id,
            Some(_) => return self.check(topic, column, id),
            None if is_full => {
                return Err(RowError::new(format!(
                    "--per-topic allows at most {MAX_TOPICS} topics"
                )));
            }
            None => _ = self.highest.insert(topic.into(), id),
        }
        Ok(())
    }

    pub fn check(&self, topic: &str, column: usize, id: u64) -> Result<(), RowError> {
        let last = self.highest.get(if self.per_topic { topic } else { "" });
        let Some(last) = last.filter(|it| id <= **it) else { return Ok(()) };
        let advice =
            if self.per_topic { "" } else { ", or pass --per-topic if they count per topic" };
        Err(RowError::at(
            column,
            format_args!("id {id} does not rise above {last}; sort the rows by their ids{advice}"),
        ))
    }
}

pub(crate) fn non_empty<'a>(cell: Cell<'a>, user: &str) -> Result<Cell<'a>, RowError> {
    if cell.form == CellForm::Null || cell.text.is_empty() {
        return Err(RowError::at(cell.column, format!("it is empty, and {user} needs a value")));
    }
    Ok(cell)
}
