//! A stream's tables, and publishing their rows.

use std::ffi::c_char;

use tp_client::{Cell, ErrorKind, Table, Value};

use crate::input::{self, output, required, slice, text};
use crate::payload::{self, tpo_header};
use crate::publisher::{ROOM, tpo_publisher};
use crate::status::tpo_status::{self, TPO_NOT_FOUND};
use crate::status::{Outcome, guard};
use crate::value::tpo_value;
use crate::wait::wait;

/// A row of up to this many plain values needs no allocation.
const INLINE_CELLS: usize = 16;

/// One table's columns. It stays usable when more are added.
pub struct tpo_table(Table);

/// Looks up one of the stream's tables, as of the publisher's latest connection.
///
/// Free it with `tpo_table_free`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_table_open(
    publisher: *const tpo_publisher,
    name: *const c_char,
    out: *mut *mut tpo_table,
) -> tpo_status {
    input::open(out, || {
        Ok(tpo_table(required(publisher, "publisher")?.0.get()?.table(text(name, "name")?)?))
    })
}

/// Gives a column's place in a row, from 0. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_table_column(
    table: *const tpo_table,
    name: *const c_char,
    index: *mut usize,
) -> tpo_status {
    guard(|| {
        let (table, name) = (&required(table, "table")?.0, text(name, "name")?);
        let missing =
            || TPO_NOT_FOUND.because(format_args!("{} has no column {name:?}", table.name()));
        output(index, "index")?.write(table.index_of(name).ok_or_else(missing)?);
        Ok(())
    })
}

/// Frees a table, or does nothing with NULL. One thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_table_free(table: *mut tpo_table) {
    input::close(table, |_| Ok(()));
}

/// As `tpo_publish`, for a row whose values are in the order of the table's columns. Any columns
/// beyond them are null. The topic is made from the row. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_publish_row(
    publisher: *const tpo_publisher,
    table: *const tpo_table,
    values: *const tpo_value,
    count: usize,
    header: *const tpo_header,
    timeout_ms: i64,
) -> tpo_status {
    guard(|| {
        let (handle, table) = (&required(publisher, "publisher")?.0, &required(table, "table")?.0);
        let (it, header) = (handle.get()?, payload::header(header)?);
        with_cells(slice(values, count, "values")?, |cells| {
            match it.try_publish_row_with(table, cells, header) {
                Err(error) if error.kind() == ErrorKind::Full => wait(
                    handle.runtime,
                    (ROOM, timeout_ms),
                    it.publish_row_with(table, cells, header),
                ),
                published => Ok(published?),
            }
        })
    })
}

#[inline(always)]
unsafe fn with_cells(values: &[tpo_value], action: impl FnOnce(&[Cell<'_>]) -> Outcome) -> Outcome {
    let (mut inline, mut filled) = ([Cell::Null; INLINE_CELLS], 0);
    for (cell, value) in inline.iter_mut().zip(values) {
        let Some(plain) = value.to_cell()? else { break };
        (*cell, filled) = (plain, filled + 1);
    }
    if filled == values.len() {
        return action(&inline[..filled]);
    }
    let nested =
        |it: &tpo_value| if it.to_cell()?.is_some() { Ok(Value::Null) } else { it.to_value(0) };
    let nested = values.iter().map(nested).collect::<Outcome<Vec<_>>>()?;
    let cells =
        values.iter().zip(&nested).map(|(it, nested)| Ok(it.to_cell()?.unwrap_or(nested.into())));
    action(&cells.collect::<Outcome<Vec<_>>>()?)
}
