//! Defines [`Table`], a checked declaration of a table's name, topic template and columns.

use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::HashMap;
use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};
use serde::{Deserialize, Serialize};

use super::quick::Layout;
use super::{Cell, ColumnType, q};
use crate::template::Template;

/// The most columns in a table.
pub const MAX_COLUMNS: usize = 1024;

const MAX_NAME_BYTES: usize = 128;
pub(super) const MAX_TOPIC_COLUMNS: usize = 8;

/// The names that exports give to a message's header.
const RESERVED: [&str; 7] = ["_position", "_time", "_topic", "_origin", "_id", "_logged", "_other"];

/// One column of a [`Table`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Column {
    name: String,
    pub(super) kind: ColumnType,
    q_type: Option<char>,
    pub(super) role: Role,
    /// Whether its type in q holds fewer values than `kind`.
    pub(super) is_narrow: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Role {
    Plain,
    /// Its value is the header's time.
    Time,
    /// It fills the template's hole with this index.
    Topic(u8),
}

impl Column {
    #[doc(hidden)]
    pub fn new(name: &str, kind: ColumnType, q_type: Option<char>) -> Self {
        let is_narrow = q_type.is_some_and(q::is_narrow);
        Self { name: name.to_owned(), kind, q_type, role: Role::Plain, is_narrow }
    }

    /// Whether its type in q holds a cell, if its own type does.
    #[inline]
    pub(super) fn admits(&self, cell: Cell<'_>) -> bool {
        match cell {
            _ if !self.is_narrow => true,
            Cell::Any(_) => self.q_type.is_none_or(|it| q::holds((it, (&cell.to_value()).into()))),
            _ => self.q_type.zip(self.kind.convert(cell)).is_none_or(q::holds),
        }
    }

    /// Its name.
    #[inline]
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its type.
    #[inline]
    pub fn kind(&self) -> &ColumnType {
        &self.kind
    }

    /// The letter of its type in q, if a q schema declared it with one.
    pub fn q_type(&self) -> Option<char> {
        self.q_type
    }
}

/// A table of a stream: its columns, and the topics that it owns. Its clones share it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Stored", into = "Stored")]
pub struct Table(pub(super) Arc<Schema>);

pub(super) struct Schema {
    name: String,
    topic: String,
    pub columns: Vec<Column>,
    indexes: HashMap<String, usize>,
    /// The template with `*` for each hole.
    filter: String,
    /// The text before each hole, and the index of the column that fills it.
    pub holes: Vec<(String, usize)>,
    pub tail: String,
    /// For each column, a hash of the declaration up to and with that column.
    digests: Vec<u64>,
    /// One for each column, if the table can have usual rows.
    pub layouts: Option<Vec<Layout>>,
}

impl Table {
    /// Checks a declaration. With no `topic`, that is `NAME.{sym}`, or else the name alone.
    #[doc(hidden)]
    pub fn new(name: &str, topic: Option<&str>, mut columns: Vec<Column>) -> Result<Self, String> {
        let is_word = name.chars().all(|it| it.is_ascii_alphanumeric() || matches!(it, '_' | '-'));
        if !is_word || !name.starts_with(char::is_alphanumeric) || name.len() > MAX_NAME_BYTES {
            return Err(format!(
                "a table's name is at most {MAX_NAME_BYTES} ASCII letters, digits, _ and -, and \
                 begins with a letter or a digit"
            ));
        }
        let indexes = index_columns(&columns)?;
        let by_symbol = indexes.contains_key("sym").then(|| format!("{name}.{{sym}}"));
        let Template { holes, tail } = topic.or(by_symbol.as_deref()).unwrap_or(name).parse()?;
        for column in &mut columns {
            let is_time = column.name == "time" && column.kind == ColumnType::Timestamp;
            column.role = if is_time { Role::Time } else { Role::Plain };
        }
        let holes = assign_holes(holes, &mut columns, &indexes)?;
        let join = |fill: &dyn Fn(usize) -> String| {
            holes.iter().map(|(before, it)| before.clone() + &fill(*it)).collect::<String>() + &tail
        };
        let (topic, filter) =
            (join(&|it| format!("{{{}}}", columns[it].name)), join(&|_| "*".into()));
        if filter.split('.').any(|element| element != "*" && element.contains('*')) {
            return Err("each column in the topic is a whole element, as in trade.{sym}".into());
        }
        let mut hasher = foldhash::quality::FixedState::default().build_hasher();
        (name, &topic).hash(&mut hasher);
        let digest = |column: &Column| {
            column.hash(&mut hasher);
            hasher.finish()
        };
        let (name, digests) = (name.to_owned(), columns.iter().map(digest).collect());
        let layouts = columns.iter().map(Layout::of).collect();
        let schema =
            Schema { name, topic, columns, indexes, filter, holes, tail, digests, layouts };
        Ok(Self(Arc::new(schema)))
    }

    /// Its name.
    #[inline]
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The template of its topics, such as `trade.{sym}`.
    pub fn topic(&self) -> &str {
        &self.0.topic
    }

    /// The filter that matches all its topics, such as `trade.*`.
    pub fn filter(&self) -> &str {
        &self.0.filter
    }

    /// Its columns, in order.
    #[inline]
    pub fn columns(&self) -> &[Column] {
        &self.0.columns
    }

    /// The index of a column. It stays the same when columns are added.
    pub fn index_of(&self, column: &str) -> Option<usize> {
        self.0.indexes.get(column).copied()
    }

    /// Whether this is `older`, perhaps with more columns at its end.
    #[doc(hidden)]
    #[inline]
    pub fn extends(&self, older: &Self) -> bool {
        self.0.digests.get(older.0.digests.len() - 1) == older.0.digests.last()
    }

    /// Whether a filter, or a topic, matches any of its topics.
    #[doc(hidden)]
    pub fn overlaps(&self, filter: &str) -> bool {
        let mut theirs = filter.split('.');
        for ours in self.0.filter.split('.') {
            match theirs.next() {
                Some(">") => return true,
                Some(element) if element == ours || element == "*" || ours == "*" => {}
                _ => return false,
            }
        }
        theirs.next().is_none()
    }

    /// Whether its template can make this topic.
    #[inline]
    pub(super) fn owns(&self, mut topic: &[u8]) -> bool {
        for (before, _) in &self.0.holes {
            let Some(rest) = strip(topic, before) else { return false };
            topic = &rest[rest.iter().position(|it| *it == b'.').unwrap_or(rest.len())..];
        }
        strip(topic, &self.0.tail).is_some_and(<[u8]>::is_empty)
    }
}

/// For a few bytes, a loop is quicker than the call that `strip_prefix` makes.
#[inline(always)]
pub(super) fn strip<'a>(text: &'a [u8], prefix: &str) -> Option<&'a [u8]> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.iter().zip(prefix.bytes()).all(|(it, own)| *it == own).then_some(rest)
}

fn index_columns(columns: &[Column]) -> Result<HashMap<String, usize>, String> {
    if !(1..=MAX_COLUMNS).contains(&columns.len()) {
        return Err(format!("a table has 1 to {MAX_COLUMNS} columns"));
    }
    let mut indexes = HashMap::default();
    for (index, Column { name, .. }) in columns.iter().enumerate() {
        let is_plain = name.trim() == name && !name.contains(char::is_control);
        let fault = if !is_plain || !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            &format!("needs 1 to {MAX_NAME_BYTES} bytes, with no control character or outer space")
        } else if RESERVED.contains(&&**name) {
            "is kept for a message's header; choose another"
        } else if indexes.insert(name.clone(), index).is_some() {
            "is used twice; rename one"
        } else {
            continue;
        };
        return Err(format!("the column name {name:.140?} {fault}"));
    }
    Ok(indexes)
}

fn assign_holes(
    holes: Vec<(String, String)>,
    columns: &mut [Column],
    indexes: &HashMap<String, usize>,
) -> Result<Vec<(String, usize)>, String> {
    use ColumnType::{Bool, Date, Symbol, Text, Uuid};
    if holes.len() > MAX_TOPIC_COLUMNS {
        return Err(format!("a topic has at most {MAX_TOPIC_COLUMNS} columns"));
    }
    let assign = |(hole, (before, name)): (u8, (String, String))| {
        let unknown = || format!("the topic has {{{name}}}, and the table has no such column");
        let index = *indexes.get(&name).ok_or_else(unknown)?;
        let Column { kind, role, .. } = &mut columns[index];
        if !matches!(kind, Symbol | Text | Bool | Date | Uuid) && kind.range().is_none() {
            return Err(format!(
                "the topic has {{{name}}}, which is {kind}; a topic can hold a symbol, text, an \
                 integer, a bool, a date or a uuid"
            ));
        }
        match std::mem::replace(role, Role::Topic(hole)) {
            Role::Plain => Ok((before, index)),
            _ => Err(format!("the topic has {{{name}}} twice; remove one")),
        }
    };
    (0..).zip(holes).map(assign).collect()
}

impl PartialEq for Table {
    fn eq(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|it| (it.name(), it.topic(), it.columns()));
        Arc::ptr_eq(&self.0, &other.0) || ours == theirs
    }
}

impl Eq for Table {}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {} ", self.name(), self.topic())?;
        let columns = self.columns().iter().map(|it| (&it.name, it.kind.to_string()));
        f.debug_map().entries(columns).finish()
    }
}

/// A table as it is stored and sent. It is checked again whenever it is read.
#[derive(Encode, Decode, Serialize, Deserialize)]
struct Stored(#[n(0)] String, #[n(1)] String, #[n(2)] Vec<StoredColumn>);

#[derive(Encode, Decode, Serialize, Deserialize)]
struct StoredColumn(#[n(0)] String, #[n(1)] String, #[n(2)] Option<char>);

impl From<Table> for Stored {
    fn from(table: Table) -> Self {
        let column = |it: &Column| StoredColumn(it.name.clone(), it.kind.to_string(), it.q_type);
        Self(
            table.name().into(),
            table.topic().into(),
            table.columns().iter().map(column).collect(),
        )
    }
}

impl TryFrom<Stored> for Table {
    type Error = String;

    fn try_from(Stored(name, topic, columns): Stored) -> Result<Self, String> {
        let column = |it: &StoredColumn| Ok(Column::new(&it.0, it.1.parse()?, it.2));
        Self::new(&name, Some(&topic), columns.iter().map(column).collect::<Result<_, String>>()?)
    }
}

impl<C> Encode<C> for Table {
    fn encode<W: encode::Write>(
        &self,
        out: &mut Encoder<W>,
        context: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        Stored::from(self.clone()).encode(out, context)
    }
}

impl<'b, C> Decode<'b, C> for Table {
    fn decode(input: &mut Decoder<'b>, context: &mut C) -> Result<Self, decode::Error> {
        Stored::decode(input, context)?.try_into().map_err(decode::Error::message)
    }
}
