//! The error for a message that does not fit its table, which names the column and the value.

use std::fmt::{self, Display};

use super::{Cell, Column, ColumnType, Table, q};
use crate::fields::MAX_DEPTH;

const SHOWN_CHARS: usize = 60;

/// Why a message is no row of the table that owns its topic.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Misfit(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    message: String,
    is_unknown_column: bool,
}

impl Misfit {
    /// Whether the table would take the message if it had another column.
    pub fn is_unknown_column(&self) -> bool {
        self.0.is_unknown_column
    }

    #[cold]
    pub fn new(table: &Table, fault: impl Display) -> Self {
        let message = format!("table {:?}: {fault}", table.name());
        Self(Details { message, is_unknown_column: false }.into())
    }

    #[cold]
    pub fn in_column(table: &Table, column: &str, fault: impl Display) -> Self {
        let message = format!("table {:?}, column {}: {fault}", table.name(), Shown(column.into()));
        Self(Details { message, is_unknown_column: false }.into())
    }

    #[cold]
    pub fn of_value(table: &Table, column: &Column, cell: Cell<'_>) -> Self {
        if let Some(narrow) = column.q_type().and_then(q::describe).filter(|_| !column.admits(cell))
        {
            let fault = format_args!("{} does not fit its type, {narrow}", Shown(cell));
            return Self::in_column(table, column.name(), fault);
        }
        let (kind, advice) = (column.kind(), advice(column.kind(), cell));
        let fault = format_args!("{} does not fit its type, {kind}; {advice}", Shown(cell));
        Self::in_column(table, column.name(), fault)
    }

    #[cold]
    pub fn unknown_column(table: &Table, name: &str, cell: Cell<'_>) -> Self {
        let names = Vec::from_iter(table.columns().iter().take(40).map(Column::name));
        let fault = format_args!(
            "there is no such column for the value {}; leave it out, or add it to the table, which has {}{}",
            Shown(cell),
            names.join(", "),
            if table.columns().len() > names.len() { ", …" } else { "" }
        );
        let mut misfit = Self::in_column(table, name, fault);
        misfit.0.is_unknown_column = true;
        misfit
    }
}

fn advice(kind: &ColumnType, cell: Cell<'_>) -> String {
    let is_number =
        matches!(cell, Cell::Int(_) | Cell::UInt(_) | Cell::Float(_) | Cell::Decimal(_));
    match (kind, kind.range()) {
        (_, Some((least, most))) => format!("send a whole number from {least} to {most}"),
        (ColumnType::Decimal(digits, scale), _) => format!(
            "send a number with at most {} digits before the point and {scale} after it",
            digits - scale
        ),
        (ColumnType::Float32, _) if is_number => {
            "it would be rounded, so make it a 32-bit float first".into()
        }
        (ColumnType::Float64, _) if is_number => {
            "it would be rounded, so make it a float first".into()
        }
        (ColumnType::Any, _) => format!("nest it at most {MAX_DEPTH} deep"),
        _ => "convert it first".into(),
    }
}

/// A cell in an error message, cut short if it is long.
pub(super) struct Shown<'a>(pub Cell<'a>);

impl Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Cell::Null => f.write_str("null"),
            Cell::Bool(value) => value.fmt(f),
            Cell::Int(value) => value.fmt(f),
            Cell::UInt(value) => value.fmt(f),
            Cell::Float(value) => write!(f, "{value:?}"),
            Cell::Decimal(value) => value.fmt(f),
            Cell::Uuid(value) => value.fmt(f),
            Cell::Date(value) => value.fmt(f),
            Cell::Timespan(value) => value.fmt(f),
            Cell::Timestamp(value) => value.fmt(f),
            Cell::Text(text) => match text.char_indices().nth(SHOWN_CHARS) {
                Some((end, _)) => write!(f, "{:?}…", &text[..end]),
                None => write!(f, "{text:?}"),
            },
            Cell::Bytes(bytes) => {
                let (start, rest) = bytes.split_at(bytes.len().min(SHOWN_CHARS));
                write!(f, "b\"{}\"{}", start.escape_ascii(), if rest.is_empty() { "" } else { "…" })
            }
            Cell::List(items) => {
                let item = |it| {
                    if matches!(it, Cell::List(_)) { "[…]".into() } else { Shown(it).to_string() }
                };
                let shown = Vec::from_iter(items.take(8).map(item)).join(", ");
                write!(f, "[{shown}{}]", if items.count() > 8 { ", …" } else { "" })
            }
            Cell::Any(nested) if nested.stored().is_some() => {
                Shown((&self.0.to_value()).into()).fmt(f)
            }
            Cell::Any(_) => f.write_str("{…}"),
        }
    }
}
