//! Writes the answer to a query, from what has been found out for it.

use anyhow::{Context, Result, ensure};
use tp_client::{Date, Table};

use super::day_log::LogSnapshot;
use super::selection::tables_of;
use crate::codec::frame::MAX_FRAME_BYTES;
use crate::codec::{Kind, Value, write};
use crate::request::Query;
use crate::rows::{put_date, put_schema, text};

/// Each is there if the query needs it.
#[derive(Default)]
pub(super) struct Facts {
    pub stream: String,
    pub port: u16,
    pub day: Option<Date>,
    pub cut: Option<LogSnapshot>,
    /// Those that the user may know of, by name.
    pub tables: Vec<Table>,
    /// Those of them that the user may subscribe to.
    pub readable: Vec<Table>,
}

pub(super) fn write(out: &mut Vec<u8>, query: &Query, facts: &Facts) -> Result<()> {
    ensure!(out.len() < MAX_FRAME_BYTES / 8, "the answer is too long; ask for less at a time");
    let cut = || facts.cut.as_ref().context("there is no log");
    let atom = |out: &mut Vec<u8>, kind, bytes: &[u8]| write::value(out, Value::Atom(kind, bytes));
    let symbol = |out: &mut Vec<u8>, symbol: &str| {
        write::atom(out, Kind::Symbol);
        text::put_symbol(out, symbol);
    };
    match query {
        Query::Nil | Query::EndOfDay | Query::End(_) => write::value(out, Value::Nil),
        Query::Bool(value) => atom(out, Kind::Boolean, &[u8::from(*value)]),
        Query::Symbol(name) => symbol(out, name),
        Query::Undefined(name) => {
            write::value(out, Value::Error(name.replace('\0', " ").as_bytes()))
        }
        Query::Symbols(names) => {
            write::list(out, Some(Kind::Symbol), names.len());
            names.iter().for_each(|it| text::put_symbol(out, it));
        }
        Query::List(items) => write_list(out, items.iter(), facts)?,
        Query::Dictionary(entries) => {
            write::dictionary(out);
            write::symbols(out, entries.iter().map(|it| it.0));
            write_list(out, entries.iter().map(|it| &it.1), facts)?;
        }
        Query::Sequence(items) => write(out, items.last().unwrap_or(&Query::Nil), facts)?,
        Query::RecordCount => atom(out, Kind::Long, &cut()?.records.to_le_bytes()),
        Query::LogPath => symbol(out, &format!(":{}", cut()?.path.display())),
        Query::RowCounts => {
            write::dictionary(out);
            write::symbols(out, cut()?.rows.iter().map(|it| it.0.name()));
            let counts = Vec::from_iter(cut()?.rows.iter().flat_map(|it| it.1.to_le_bytes()));
            write::vector(out, Kind::Long, &counts);
        }
        Query::Day => put_date(out, facts.day.context("the stream has no day")?),
        Query::Tables => write::symbols(out, facts.tables.iter().map(Table::name)),
        Query::Port => atom(out, Kind::Int, &i32::from(facts.port).to_le_bytes()),
        Query::Stream => symbol(out, &facts.stream),
        Query::Host => symbol(out, &nix::unistd::gethostname()?.to_string_lossy()),
        Query::Subscribe(call) => {
            let tables = tables_of(call, &facts.readable)?;
            if !call.is_single {
                write::list(out, None, tables.len());
            }
            for table in tables {
                write::list(out, None, 2);
                symbol(out, table.name());
                put_schema(out, table);
            }
        }
    }
    Ok(())
}

fn write_list<'a>(
    out: &mut Vec<u8>,
    mut items: impl ExactSizeIterator<Item = &'a Query>,
    facts: &Facts,
) -> Result<()> {
    let start = out.len();
    write::list(out, None, items.len());
    items.try_for_each(|it| write(out, it, facts)).map(|()| write::collapse(out, start))
}
