//! Splits JSON Lines or a JSON array into rows, one for each object, and follows the paths that flags
//! give into it. Numbers stay as written, so that their types are inferred as in CSV.

use std::collections::VecDeque;
use std::ops::Range;

use encoding_rs::Encoding;
use foldhash::HashMap;

use super::text::Split;
use super::{CellForm, MAX_COLUMNS, Row};
use crate::cell::quote;
use crate::import::Options;
use crate::import::decode::check_row;
use crate::import::error::RowError;
use crate::json::{self, range_in};

/// The limit on the total length of all distinct keys.
const MAX_NAME_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub(crate) struct Json {
    state: State,
    /// The path of the object that is the row, or of an array of them.
    row_path: Option<String>,
    paths: Vec<Path>,
    /// Whether the paths give all the fields.
    is_chosen: bool,
    cells: Cells,
    /// The rows that are left in the value at the front of the input, and that value's length.
    objects: VecDeque<Range<usize>>,
    length: usize,
}

/// A column whose value is looked for in the row, and then in the value around it.
#[derive(Clone)]
struct Path {
    name: String,
    steps: String,
    is_field: bool,
    outside: Option<Range<usize>>,
    /// Once a row has had it, one that lacks it does not take the value around it.
    is_inside: bool,
}

/// Gives each key a column, and makes a cell of each value.
#[derive(Clone, Default)]
struct Cells {
    nulls: Vec<String>,
    /// Each key's column, and the last row that had it.
    columns: HashMap<String, (usize, u64)>,
    name_bytes: usize,
    rows: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Each line is one row, so a broken one harms no other.
    Lines,
    /// Objects follow one another, over any number of lines.
    Objects,
    BeforeArray,
    BeforeItem,
    AfterItem,
}

impl Json {
    /// Whether `head` is the start of JSON, and not a title in brackets.
    pub fn begins(head: &[u8]) -> bool {
        let mut marks = head.iter().filter(|it| !it.is_ascii_whitespace());
        matches!(
            (marks.next(), marks.next()),
            (Some(b'{'), Some(b'"' | b'}')) | (Some(b'['), Some(b'{' | b'[' | b']'))
        )
    }

    pub fn new(head: &[u8], options: &Options) -> Self {
        let first_line = head.trim_ascii_start().split(|&it| it == b'\n').next();
        let state = match first_line.unwrap_or_default().trim_ascii_end() {
            [b'[', ..] => State::BeforeArray,
            [b'{'] => State::Objects,
            _ => State::Lines,
        };
        Self {
            state,
            row_path: options.row.as_deref().map(steps),
            paths: paths(options),
            is_chosen: !options.columns.is_empty(),
            cells: Cells { nulls: options.nulls.clone(), ..Cells::default() },
            objects: VecDeque::new(),
            length: 0,
        }
    }

    /// The columns that `--columns` has chosen.
    pub fn chosen(&self) -> impl Iterator<Item = &String> {
        self.paths.iter().filter(|it| it.is_field).map(|it| &it.name)
    }

    pub fn describe(&self) -> &'static str {
        match self.state {
            State::Lines | State::Objects => "JSON Lines",
            _ => "a JSON array",
        }
    }

    /// An error ends the table, because the start of the next row cannot be found.
    pub fn split(
        &mut self,
        input: &[u8],
        is_eof: bool,
        encoding: &'static Encoding,
        names: &mut Vec<String>,
        row: &mut Row,
    ) -> Result<Split, String> {
        if !self.objects.is_empty() {
            return Ok(self.next_object(input, names, row));
        }
        let blanks = input.len() - input.trim_ascii_start().len();
        let is_in_array = matches!(self.state, State::BeforeItem | State::AfterItem);
        let length = match (self.state, input.first()) {
            _ if blanks > 0 => return Ok(Split::Skip(blanks)),
            (_, None) if is_eof && is_in_array => {
                return Err("the array has no closing ]; the file may be cut short".into());
            }
            (_, None) => return Ok(Split::More),
            (State::BeforeArray, Some(b'[')) | (State::AfterItem, Some(b',')) => {
                self.state = State::BeforeItem;
                return Ok(Split::Skip(1));
            }
            (_, Some(b']')) if is_in_array => {
                self.state = State::BeforeArray;
                return Ok(Split::Skip(1));
            }
            (State::BeforeArray, _) => return Err("more follows the end of the array".into()),
            (State::AfterItem, _) => return Err("a comma is missing between two items".into()),
            (State::Lines, _) => {
                memchr::memchr2(b'\n', b'\r', input).or(is_eof.then_some(input.len()))
            }
            _ => json::value_length(input, is_eof)?,
        };
        let Some(length) = length else { return Ok(Split::More) };
        if is_in_array {
            self.state = State::AfterItem;
        }
        self.length = length;
        Ok(match check_row(&input[..length], encoding).and_then(|it| self.find_objects(it)) {
            Ok(()) => self.next_object(input, names, row),
            Err(error) => Split::Row(length, Err(error)),
        })
    }

    fn find_objects(&mut self, value: &str) -> Result<(), RowError> {
        let Some(row_path) = &self.row_path else {
            self.objects.push_back(0..value.len());
            return Ok(());
        };
        if !json::is_valid(value) {
            json::members(value).map_err(RowError::new)?;
        }
        let objects = match json::find(value, row_path) {
            Some(object) if object.starts_with('{') => vec![object],
            Some(array) if array.starts_with('[') => json::items(array).map_err(RowError::new)?,
            _ => Vec::new(),
        };
        self.objects.extend(objects.into_iter().map(|it| range_in(value, it)));
        for path in &mut self.paths {
            path.outside = json::find(value, &path.steps).map(|it| range_in(value, it));
        }
        Ok(())
    }

    fn next_object(&mut self, input: &[u8], names: &mut Vec<String>, row: &mut Row) -> Split {
        let Some(object) = self.objects.pop_front() else { return Split::NoRow(self.length) };
        let result = self.read(input, object, names, row);
        if self.objects.is_empty() {
            Split::Row(self.length, result)
        } else {
            Split::Part(self.length, result)
        }
    }

    fn read(
        &mut self,
        input: &[u8],
        object: Range<usize>,
        names: &mut Vec<String>,
        row: &mut Row,
    ) -> Result<(), RowError> {
        let text = |range| str::from_utf8(&input[range]).unwrap_or_default();
        row.clear();
        self.cells.rows += 1;
        let members = json::members(text(object)).map_err(RowError::new)?;
        let fields = if self.is_chosen { &[] } else { &members[..] };
        for (name, value) in fields {
            self.cells.push((name, value), true, names, row)?;
        }
        for Path { name, steps, is_field, outside, is_inside } in &mut self.paths {
            let inside = json::find_in(&members, steps);
            *is_inside |= inside.is_some();
            let value = if *is_inside { inside } else { outside.clone().map(text) };
            if let Some(value) = value.filter(|_| fields.iter().all(|it| it.0 != *name)) {
                self.cells.push((name, value), *is_field, names, row)?;
            }
        }
        Ok(())
    }
}

/// The paths in `--columns`, and those in the flags for the header.
fn paths(options: &Options) -> Vec<Path> {
    let path = |name: &str, path: &str, is_field| Path {
        name: name.trim().into(),
        steps: steps(path),
        is_field,
        outside: None,
        is_inside: false,
    };
    let chosen = options.columns.iter().map(|it| it.split_once('=').unwrap_or((it, it)));
    let mut paths = Vec::from_iter(chosen.map(|(name, steps)| path(name, steps, true)));
    let times = options.time_field.iter().flat_map(|it| it.split('+'));
    let holes = options.topic.iter().flat_map(|it| &it.holes).map(|it| &*it.1);
    for name in holes.chain(times).chain(options.id_field.as_deref()) {
        let may_be_no_field =
            name.contains(['.', '[']) || options.row.is_some() || !options.columns.is_empty();
        if may_be_no_field && paths.iter().all(|it| it.name != name.trim()) {
            paths.push(path(name, name, false));
        }
    }
    paths
}

/// `data[0].price` is another way to write `data.0.price`.
fn steps(path: &str) -> String {
    path.trim().replace('[', ".").replace(']', "").trim_start_matches('.').into()
}

impl Cells {
    fn push(
        &mut self,
        (name, value): (&str, &str),
        is_field: bool,
        names: &mut Vec<String>,
        row: &mut Row,
    ) -> Result<(), RowError> {
        let column = self.column(name, names)?;
        let (text, form) = match value.as_bytes().first() {
            Some(b'"') => {
                (json::string(value).map_err(|why| RowError::at(column, why))?, CellForm::String)
            }
            Some(b'n') => ("".into(), CellForm::Null),
            Some(b'[' | b'{') => (value.into(), CellForm::Nested),
            _ => (value.into(), CellForm::Literal),
        };
        let form = if self.nulls.iter().any(|it| *it == text) { CellForm::Null } else { form };
        row.push(column, &text, form, is_field);
        Ok(())
    }

    fn column(&mut self, name: &str, names: &mut Vec<String>) -> Result<usize, RowError> {
        if let Some((column, last_row)) = self.columns.get_mut(name) {
            return match std::mem::replace(last_row, self.rows) == self.rows {
                true => Err(RowError::at(*column, "the object has this key twice; keep one")),
                false => Ok(*column),
            };
        }
        if names.len() == MAX_COLUMNS || self.name_bytes + name.len() > MAX_NAME_BYTES {
            let limit = format!("a table has at most {MAX_COLUMNS} keys, of 4 MiB in all");
            return Err(RowError::new(format!("the key {} is too much: {limit}", quote(name))));
        }
        self.name_bytes += name.len();
        self.columns.insert(name.into(), (names.len(), self.rows));
        names.push(name.into());
        Ok(names.len() - 1)
    }
}
