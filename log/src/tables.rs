//! Holds a log's tables, and decides what they become when `ems.yaml` declares others.
//!
//! A table that has rows in the log may only gain columns at its end. One that has none, perhaps
//! because retention has removed them, may be changed or removed.

use minicbor::{Decode, Encode};
use tp_proto::position::Position;
use tp_proto::table::{Catalog, Column, Declared, Table};

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct StoredTables {
    #[n(0)]
    pub(crate) catalog: Catalog,
    /// For each table, the position after the last batch that has a row of it, or else the first.
    #[n(1)]
    ends: Vec<Position>,
}

/// What a log's tables are to be.
#[derive(Debug, PartialEq)]
pub struct TablePlan {
    pub catalog: Catalog,
    /// Describes a table or a column that is kept for its rows, although it is not declared. The
    /// file of a standby may be behind the log in that way.
    pub kept: Option<String>,
}

impl StoredTables {
    /// Returns whether any table is new.
    pub(crate) fn declare(&mut self, catalog: &Catalog) -> bool {
        let end = |new: &Declared| {
            let is_same =
                |it: &Declared| (it.table.name(), it.since) == (new.table.name(), new.since);
            self.ends.get(self.catalog.declared().iter().position(is_same)?).copied()
        };
        let ends = Vec::from_iter(catalog.declared().iter().map(end));
        self.catalog = catalog.clone();
        self.ends = ends.iter().map(|it| it.unwrap_or(Position::FIRST)).collect();
        ends.contains(&None)
    }

    /// Records that a batch which ends before `end` has these topics.
    pub(crate) fn count_rows<'a>(&mut self, topics: impl Iterator<Item = &'a [u8]>, end: Position) {
        for index in topics.filter_map(|topic| self.catalog.index_of(topic)) {
            if let Some(known) = self.ends.get_mut(index) {
                *known = end.max(*known);
            }
        }
    }

    /// An upper bound on its size in a snapshot.
    pub(crate) fn max_bytes(&self) -> usize {
        let column = |it: &Column| it.name().len() + 80;
        self.catalog.tables().map(|it| 1600 + it.columns().iter().map(column).sum::<usize>()).sum()
    }

    /// Plans to have the `wanted` tables, in a log that runs from `oldest` up to `next`.
    pub(crate) fn plan(
        &self,
        wanted: &[Table],
        oldest: Position,
        next: Position,
    ) -> Result<TablePlan, String> {
        let mut all = Vec::from_iter(wanted.iter().map(|it| Declared::new(it.clone(), next)));
        let mut kept = None;
        for (old, end) in self.catalog.declared().iter().zip(&self.ends) {
            let name = old.table.name();
            match all.iter_mut().find(|it| it.table.name() == name) {
                Some(new) if new.table.extends(&old.table) => {
                    (new.since, new.first_width) = (old.since, old.first_width)
                }
                _ if *end <= oldest => {}
                Some(new) if old.table.extends(&new.table) => {
                    kept = Some(refusal(&old.table, &new.table));
                    *new = old.clone();
                }
                Some(new) => return Err(refusal(&old.table, &new.table)),
                None => {
                    kept = Some(format!(
                        "table {name:?} has rows in the log, so it cannot be removed until \
                         retention has removed them; put it back as `tpo tables` shows it, and \
                         declare a table of another name for new rows"
                    ));
                    all.insert(0, old.clone());
                }
            }
        }
        match Catalog::new(all) {
            Ok(catalog) => Ok(TablePlan { catalog, kept }),
            Err(conflict) => {
                Err(kept.map_or(conflict.clone(), |it| format!("{it}. Also, {conflict}")))
            }
        }
    }
}

fn refusal(old: &Table, new: &Table) -> String {
    let show = |column: &Column| match column.q_type() {
        Some(letter) => format!("{:?} ({}, or q's \"{letter}\")", column.name(), column.kind()),
        None => format!("{:?} ({})", column.name(), column.kind()),
    };
    let differs = old
        .columns()
        .iter()
        .enumerate()
        .find(|(at, it)| new.columns().get(*at).is_none_or(|other| show(other) != show(it)));
    let change = match differs.map(|(at, it)| (it, new.columns().get(at))) {
        Some((old, Some(new))) => format!("its column {} cannot become {}", show(old), show(new)),
        Some((old, None)) => format!("its column {} cannot be removed", show(old)),
        None => format!("its topic cannot change from {} to {}", old.topic(), new.topic()),
    };
    format!(
        "table {:?} has rows in the log, so {change}. Columns can be added at its end. For any \
         other change, leave it as it was and declare a table of another name",
        old.name()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(name: &str, topic: &str, columns: &str) -> Table {
        let column = |it: &str| {
            let (name, kind) = it.split_once(':').unwrap();
            Column::new(name, kind.parse().unwrap(), None)
        };
        Table::new(name, Some(topic), columns.split(' ').map(column).collect()).unwrap()
    }

    #[test]
    fn a_table_with_rows_only_grows_until_they_have_gone() {
        let at = |it| Position::new(it).unwrap();
        let (first, mut stored) = (table("t", "t", "a:int32 b:text"), StoredTables::default());
        assert!(stored.declare(&stored.plan(&[first], at(1), at(5)).unwrap().catalog));
        stored.count_rows([&b"other"[..], b"t"].into_iter(), at(10));
        let plan = |it: &Table, oldest| stored.plan(std::slice::from_ref(it), at(oldest), at(20));

        let grown = plan(&table("t", "t", "a:int32 b:text c:bool"), 1).unwrap();
        assert_eq!((grown.catalog.declared()[0].since, &grown.kept), (at(5), &None));
        assert!(!stored.clone().declare(&grown.catalog));
        for (changed, reason) in [
            (table("t", "t", "a:int64 b:text"), r#""a" (int32) cannot become "a" (int64)"#),
            (table("t", "t", "b:text a:int32"), r#""a" (int32) cannot become "b" (text)"#),
            (table("t", "u", "a:int32 b:text"), "topic cannot change from t to u"),
            (table("u", "t", "a:int32 b:text"), "would share topics"),
        ] {
            assert!(plan(&changed, 9).unwrap_err().contains(reason), "{reason}");
            let declared = [Declared::new(changed.clone(), at(20))];
            assert_eq!(plan(&changed, 10).unwrap().catalog.declared(), declared);
        }
        for behind in [table("t", "t", "a:int32"), table("u", "u", "a:int32")] {
            let TablePlan { catalog, kept } = plan(&behind, 1).unwrap();
            assert_eq!(catalog.get("t"), stored.catalog.get("t"));
            assert!(kept.unwrap().contains("cannot be removed"));
        }
    }
}
