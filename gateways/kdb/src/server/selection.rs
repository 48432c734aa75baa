//! Holds the tables and syms that a connection has subscribed to, and makes the filters for them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow, ensure};
use tp_client::{Fields, Row, Table};
use tp_proto::template::Template;

use crate::request::Subscription;

/// The most syms in all of a connection's subscriptions.
const MAX_SYMS: usize = 1 << 18;

/// With more, the worker sends the whole table and the gateway chooses.
const MAX_FILTERS: usize = 4096;
const MAX_SYM_BYTES: usize = 40;

#[derive(Clone, Default)]
pub(super) struct Selection(BTreeMap<String, Selected>);

#[derive(Clone)]
pub(super) struct Selected {
    /// With the columns that the subscriber was told of.
    pub table: Table,
    /// The index of the column `sym`, and its values. `None` is every row.
    syms: Option<(usize, BTreeSet<String>)>,
}

/// The tables that a call is for. As in kdb+tick, the error for an unknown one is its name.
pub(super) fn tables_of<'a>(call: &Subscription, known: &'a [Table]) -> Result<Vec<&'a Table>> {
    let Some(names) = &call.tables else { return Ok(known.iter().collect()) };
    ensure!(names.len() <= 2 * known.len().max(128), "that is more tables than a stream can have");
    let find = |name: &String| known.iter().find(|it| it.name() == name);
    names.iter().map(|name| find(name).ok_or_else(|| anyhow!("{name:.200}"))).collect()
}

impl Selection {
    /// After an error, it is not to be used.
    pub fn add(&mut self, call: &Subscription, known: &[Table]) -> Result<()> {
        for table in tables_of(call, known)? {
            let (name, old) = (table.name(), self.0.remove(table.name()).filter(|_| call.widens));
            let syms = match (&call.syms, old.map(|it| it.syms)) {
                (None, _) | (_, Some(None)) => None,
                (Some(new), old) => {
                    let column = table.index_of("sym").filter(|it| is_text(table, *it));
                    let why =
                        || anyhow!("{name} has no column sym of symbols; subscribe to all of it");
                    let old = old.flatten().into_iter().flat_map(|it| it.1);
                    Some((column.ok_or_else(why)?, old.chain(new.iter().cloned()).collect()))
                }
            };
            self.0.insert(name.into(), Selected { table: table.clone(), syms });
            let count = self.0.values().flat_map(|it| &it.syms).map(|it| it.1.len()).sum::<usize>();
            ensure!(
                count <= MAX_SYMS,
                "a connection has at most {MAX_SYMS} syms; subscribe to all"
            );
        }
        Ok(())
    }

    pub fn tables(&self) -> impl Iterator<Item = &Selected> {
        self.0.values()
    }

    /// They match every selected row, and perhaps others.
    pub fn filters(&self) -> Vec<String> {
        let mut filters = Vec::new();
        for selected in self.tables() {
            let narrow = selected.filters(MAX_FILTERS.saturating_sub(filters.len()));
            filters.extend(narrow.unwrap_or_else(|| vec![selected.table.filter().into()]));
        }
        filters
    }
}

fn is_text(table: &Table, column: usize) -> bool {
    use tp_client::ColumnType::{Symbol, Text};
    matches!(table.columns()[column].kind(), Symbol | Text)
}

impl Selected {
    #[inline]
    pub fn admits(&self, row: &Row<'_>) -> bool {
        let Some((column, syms)) = &self.syms else { return true };
        syms.contains(row.get(*column).as_str().unwrap_or_default())
    }

    fn filters(&self, most: usize) -> Option<Vec<String>> {
        let (_, syms) = self.syms.as_ref().filter(|it| it.1.len() <= most)?;
        let template: Template = self.table.topic().parse().ok()?;
        let filter = |sym: &String| {
            let filter = template.filter(&Fields::new().with("sym", &**sym)).ok()?;
            (filter.len() <= self.table.filter().len().min(20) + MAX_SYM_BYTES).then_some(filter)
        };
        syms.iter().map(filter).collect()
    }
}
