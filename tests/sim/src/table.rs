//! The simulation's one table: how its declaration changes, and the rows that are published to it.

use anyhow::{Result, ensure};
use fastrand::Rng;
use tp_proto::fields::{Fields, Value};
use tp_proto::table::{Column, ColumnType, Table};

pub const TOPIC: &str = "T";
const MAX_COLUMNS: u64 = 20;

/// What `ems.yaml` says of the table.
#[derive(Clone, Copy, Default)]
pub struct Declaration {
    is_present: bool,
    /// The first column's two types hold the same values in different bytes.
    pub is_decimal: bool,
    added: u64,
}

impl Declaration {
    /// Returns what it did.
    pub fn change(&mut self, random: &mut Rng) -> &'static str {
        match random.u8(..5) {
            _ if !std::mem::replace(&mut self.is_present, true) => "table declared",
            0 => {
                self.is_present = false;
                "table left out"
            }
            1 | 2 => {
                self.is_decimal ^= true;
                "column retyped"
            }
            _ => {
                self.added = (self.added + random.u64(1..6)).min(MAX_COLUMNS - 1);
                "columns added"
            }
        }
    }

    pub fn tables(self) -> Result<Vec<Table>> {
        let first = if self.is_decimal { ColumnType::Decimal(18, 2) } else { ColumnType::Int64 };
        let kinds = [first].into_iter().chain((0..self.added).map(|_| ColumnType::Int64));
        let columns =
            kinds.enumerate().map(|(at, kind)| Column::new(&format!("c{at}"), kind, None));
        let table = Table::new(TOPIC, None, columns.collect()).map_err(anyhow::Error::msg)?;
        Ok(Vec::from_iter(self.is_present.then_some(table)))
    }
}

/// The message with this id, from a publisher that knows so many columns. The first says how many.
pub fn fields(id: u64, columns: u64) -> Fields {
    let value = |at| if at == 0 { columns } else { id * at };
    (0..columns).map(|at| (format!("c{at}"), value(at))).collect()
}

/// Checks that a message has the values that it was sent with, and nulls in any later columns.
pub fn check(id: u64, stored: &Fields) -> Result<()> {
    let whole = |value: &Value| ColumnType::Int64.convert(value.into())?.as_u64();
    let given = stored.iter().filter(|it| *it.1 != Value::Null);
    let given: Fields = given.map(|(name, it)| (name.to_owned(), whole(it))).collect();
    let columns = given.get("c0").and_then(Value::as_u64).filter(|it| *it <= MAX_COLUMNS);
    ensure!(given == fields(id, columns.unwrap_or(1)), "message {id} has become {stored:?}");
    Ok(())
}
