//! Finds the columns that flags and tables name. Case matters only between names that are otherwise
//! equal.

use tp_proto::table::Table;

use super::Error;
use super::cell_type::GivenType;
use crate::cell::quote;

/// The index of the table's column that a file's column stands for.
pub(crate) fn column_of(table: &Table, name: &str) -> Option<usize> {
    table.index_of(name).or_else(|| only_alike(table.columns().iter().map(|it| it.name()), name))
}

pub(crate) fn type_in(table: &Table, name: &str) -> Option<GivenType> {
    column_of(table, name).map(|index| table.columns()[index].kind().clone().into())
}

pub(crate) fn find(names: &[String], wanted: &str, flag: &str) -> Result<usize, Error> {
    let exact = names.iter().position(|it| it == wanted.trim());
    exact.or_else(|| only_alike(names.iter().map(|it| &**it), wanted.trim())).ok_or_else(|| {
        Error::Usage(format!("{flag} names {wanted:?}, which is not one column; {}", list(names)))
    })
}

fn only_alike<'a>(names: impl Iterator<Item = &'a str>, wanted: &str) -> Option<usize> {
    let wanted = wanted.to_lowercase();
    let mut alike = names.enumerate().filter(|it| it.1.to_lowercase() == wanted);
    alike.next().filter(|_| alike.next().is_none()).map(|it| it.0)
}

pub(crate) fn list(names: &[String]) -> String {
    let shown: Vec<_> = names.iter().take(40).map(|it| quote(it)).collect();
    format!("the columns are {}{}", shown.join(", "), if names.len() > 40 { ", …" } else { "" })
}

/// Gives each column that has no name one, and returns any name that two have.
pub(crate) fn complete(names: &mut [String]) -> Option<String> {
    for (index, name) in names.iter_mut().enumerate().filter(|it| it.1.is_empty()) {
        *name = format!("column{}", index + 1);
    }
    repeated(names).map(|it| quote(it))
}

pub(crate) fn repeated(names: &[String]) -> Option<&String> {
    let mut seen = foldhash::HashSet::default();
    names.iter().find(|it| !seen.insert(*it))
}

/// Quotes a flag's value, so that advice can be pasted into a shell.
pub(crate) fn for_shell(value: &str) -> String {
    format!("'{}'", value.replace(char::is_control, " ").replace('\'', r"'\''"))
}
