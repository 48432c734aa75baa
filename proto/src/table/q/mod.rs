//! Reads the tables of a q schema file, such as kdb+tick's `sym.q`.
//!
//! Such a file is a program, and nothing here evaluates q. The forms below are recognised, and any
//! other is refused by the number of its line.
//!
//! ```text
//! trade:([] time:`timespan$(); sym:`g#`symbol$(); price:"f"$(); cond:())
//! quote:flip `time`sym`bid!"NSF"$\:()
//! a:b:trade
//! marked:update mark:`float$() from trade
//! ```

mod tokens;
mod types;

use self::tokens::Token::{self, Mark, Symbol, Text, Word};
use self::types::TYPES;
pub use self::types::{RAW_BYTES, of_q_type};
pub(super) use self::types::{describe, holds, is_narrow};
use super::{Catalog, Column, ColumnType, MAX_COLUMNS, MAX_TABLES, Table};

/// How many parentheses and `update`s may lie around a table.
const MAX_DEPTH: usize = 32;

/// A name may be assigned again, but each time costs as much as its table is wide.
const MAX_ASSIGNMENTS: usize = 4 * MAX_TABLES;

const A_TABLE: &str = "a table, as in trade:([] time:`timestamp$(); sym:`symbol$())";
const A_TYPE: &str = "an empty list with a type, such as `float$(), or else ()";

/// A line of a q file that declares no table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QSchemaError {
    /// Counted from 1.
    pub line: usize,
    pub reason: String,
}

type Result<T> = std::result::Result<T, QSchemaError>;

/// A name that is assigned again has its last table, as in q.
pub fn read_q_schema(script: &str) -> Result<Vec<Table>> {
    let (mut tables, mut assigned) = (Vec::new(), 0);
    for statement in tokens::statements(script) {
        let last_line = statement.last().map_or(1, |it| it.1);
        let (tables, assigned) = (&mut tables, &mut assigned);
        Parser { rest: &statement, last_line, tables, assigned }.statement()?;
    }
    let reason = format!("the file declares nothing; write {A_TABLE}");
    if tables.is_empty() { Err(QSchemaError { line: 1, reason }) } else { Ok(tables) }
}

struct Parser<'a, 't> {
    rest: &'a [(Token<'a>, usize)],
    last_line: usize,
    tables: &'t mut Vec<Table>,
    assigned: &'t mut usize,
}

impl<'a> Parser<'a, '_> {
    fn statement(&mut self) -> Result<()> {
        while !self.rest.is_empty() {
            if !self.take(&[Mark(';')]) {
                self.assignment()?;
                if !self.rest.is_empty() {
                    self.expect(&[Mark(';')], "the end of the table")?;
                }
            }
        }
        Ok(())
    }

    fn assignment(&mut self) -> Result<()> {
        let (line, mut names) = (self.line(), Vec::new());
        while names.len() <= MAX_TABLES
            && let Some(name) = self.assigned_name()
        {
            names.push(name);
        }
        if names.is_empty() {
            return Err(self.unexpected(A_TABLE));
        }
        let columns = self.table(0)?;
        for name in names {
            let fault =
                |reason| QSchemaError { line, reason: format!("bad table {name:.140}: {reason}") };
            *self.assigned += 1;
            if *self.assigned > MAX_ASSIGNMENTS {
                return Err(fault(format!("a file assigns at most {MAX_ASSIGNMENTS} tables")));
            }
            let table = Table::new(name, None, columns.clone()).map_err(fault)?;
            let old = self.tables.iter().position(|it| it.name() == name);
            Catalog::check_next(self.tables.iter().filter(|it| it.name() != name), &table)
                .map_err(fault)?;
            match old {
                Some(index) => self.tables[index] = table,
                None => self.tables.push(table),
            }
        }
        Ok(())
    }

    fn assigned_name(&mut self) -> Option<&'a str> {
        let [(Word(name), _), (Mark(':'), _), rest @ ..] = self.rest else { return None };
        self.rest = rest;
        Some(name)
    }

    fn table(&mut self, depth: usize) -> Result<Vec<Column>> {
        if depth == MAX_DEPTH {
            return Err(self.fault("the table is nested too deeply; write it out".into()));
        }
        if self.take(&[Mark('('), Mark('[')]) {
            self.expect(&[Mark(']')], "], since a stream's tables have no keys")?;
            let columns = self.columns(';', false)?;
            self.expect(&[Mark(')')], "; or )")
                .map(|()| columns.into_iter().flat_map(|it| it.1).collect())
        } else if self.take(&[Mark('(')]) {
            let columns = self.table(depth + 1)?;
            self.expect(&[Mark(')')], ")").map(|()| columns)
        } else if self.take(&[Word("flip")]) {
            self.flipped()
        } else if self.take(&[Word("update")]) {
            self.updated(depth)
        } else {
            let earlier = self.tables.iter().find(|it| self.peek() == Some(Word(it.name())));
            let columns = earlier.ok_or_else(|| self.unexpected(A_TABLE))?.columns().to_vec();
            self.rest = &self.rest[1..];
            Ok(columns)
        }
    }

    /// Gives each name with its column. In an `update`, a name may be given only an attribute.
    fn columns(
        &mut self,
        separator: char,
        is_update: bool,
    ) -> Result<Vec<(&'a str, Option<Column>)>> {
        let mut columns = Vec::new();
        loop {
            self.skip_attribute();
            let column = match (self.assigned_name(), self.peek()) {
                (Some(name), _) => {
                    self.skip_attribute();
                    let is_kept = is_update && self.take(&[Word(name)]);
                    (name, (!is_kept).then(|| self.empty_list(name)).transpose()?)
                }
                (None, Some(Word(name))) if is_update && self.take(&[Word(name)]) => (name, None),
                _ => return Err(self.unexpected("a column's name and :")),
            };
            columns.push(column);
            if columns.len() > MAX_COLUMNS {
                return Err(self.fault(format!("a table has at most {MAX_COLUMNS} columns")));
            }
            if !self.take(&[Mark(separator)]) {
                return Ok(columns);
            }
        }
    }

    fn empty_list(&mut self, name: &str) -> Result<Column> {
        if self.take(&[Mark('('), Mark(')')]) {
            return Ok(Column::new(name, ColumnType::Any, None));
        }
        let letter = match self.peek() {
            Some(Symbol("")) => Some('s'),
            Some(Symbol(word)) => TYPES.iter().find(|it| it.1 == word).map(|it| it.0),
            Some(Text(letter)) => letter.parse().ok(),
            _ => None,
        };
        let column =
            letter.and_then(|it| typed(name, it)).ok_or_else(|| self.unexpected(A_TYPE))?;
        self.rest = &self.rest[1..];
        self.expect(&[Mark('$'), Mark('('), Mark(')')], "$()").map(|()| column)
    }

    fn flipped(&mut self) -> Result<Vec<Column>> {
        let is_outer = self.take(&[Mark('(')]);
        let mut names = Vec::new();
        while let [(Symbol(name), _), rest @ ..] = self.rest {
            names.push(*name);
            self.rest = rest;
        }
        let is_outer = is_outer && !self.take(&[Mark(')')]);
        self.expect(&[Mark('!')], "the columns' names and !, as in flip `time`sym!\"NS\"$\\:()")?;
        let letters = if let Some(Text(letters)) = self.peek() { letters } else { "" };
        let columns = names.iter().zip(letters.chars()).map(|(name, letter)| typed(name, letter));
        let columns = columns.collect::<Option<Vec<_>>>().filter(|_| letters.len() == names.len());
        let columns = columns.filter(|it| !it.is_empty());
        let columns = columns.ok_or_else(|| self.unexpected("a type's letter for each name"))?;
        self.rest = &self.rest[1..];
        self.expect(&[Mark('$'), Mark('\\'), Mark(':'), Mark('('), Mark(')')], "$\\:()")?;
        self.expect(&[Mark(')')][..usize::from(is_outer)], ")").map(|()| columns)
    }

    fn updated(&mut self, depth: usize) -> Result<Vec<Column>> {
        let (line, changes) = (self.line(), self.columns(',', true)?);
        self.expect(&[Word("from")], ", or from")?;
        let mut columns = self.table(depth + 1)?;
        for (name, change) in changes {
            match (columns.iter().position(|it| it.name() == name), change) {
                (Some(index), Some(column)) => columns[index] = column,
                (None, Some(column)) => columns.push(column),
                (Some(_), None) => {}
                (None, None) => {
                    let reason = format!("the table has no column {name:.140} to update");
                    return Err(QSchemaError { line, reason });
                }
            }
        }
        Ok(columns)
    }

    /// An attribute only speeds up q's own lookups.
    fn skip_attribute(&mut self) {
        let _ = ["s", "u", "p", "g"].iter().any(|it| self.take(&[Symbol(it), Mark('#')]));
    }

    fn peek(&self) -> Option<Token<'a>> {
        self.rest.first().map(|it| it.0)
    }

    fn take(&mut self, wanted: &[Token<'_>]) -> bool {
        let is_next = self.rest.iter().map(|it| &it.0).take(wanted.len()).eq(wanted);
        if is_next {
            self.rest = &self.rest[wanted.len()..];
        }
        is_next
    }

    fn expect(&mut self, wanted: &[Token<'_>], description: &str) -> Result<()> {
        if self.take(wanted) { Ok(()) } else { Err(self.unexpected(description)) }
    }

    fn line(&self) -> usize {
        self.rest.first().map_or(self.last_line, |it| it.1)
    }

    fn fault(&self, reason: String) -> QSchemaError {
        QSchemaError { line: self.line(), reason }
    }

    fn unexpected(&self, wanted: &str) -> QSchemaError {
        let found = match self.peek() {
            Some(Word(word)) => format!("{word:.60}"),
            Some(Symbol(name)) => format!("`{name:.60}"),
            Some(Text(text)) => format!("\"{:.60}\"", text.escape_debug().to_string()),
            Some(Mark(mark)) => format!("{mark:?}"),
            None => "the end of the statement (a line that continues one must be indented)".into(),
        };
        self.fault(format!(
            "found {found}, and expected {wanted}. tpo runs no q, so keep only tables in this file"
        ))
    }
}

/// An upper-case letter casts the empty list as its lower case does, and `*` leaves it untyped.
fn typed(name: &str, letter: char) -> Option<Column> {
    match letter.to_ascii_lowercase() {
        '*' => Some(Column::new(name, ColumnType::Any, None)),
        letter => Some(Column::new(name, of_q_type(letter)?, Some(letter))),
    }
}

#[cfg(test)]
mod tests;
