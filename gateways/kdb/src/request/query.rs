//! Defines [`Query`], a request other than an update, in the shape of its answer.

use jiff::civil::Date;

#[derive(Clone, Debug, PartialEq)]
pub enum Query {
    /// `::`
    Nil,
    Bool(bool),
    Symbol(String),
    Symbols(Vec<String>),
    /// The error that q gives for a name that has no value. It is an answer, and no refusal.
    Undefined(String),
    List(Vec<Query>),
    Dictionary(Vec<(&'static str, Query)>),
    /// Each is done, and the last is the answer.
    Sequence(Vec<Query>),
    /// `.u.i`
    RecordCount,
    /// `.u.L`
    LogPath,
    /// For each table, how many rows the log has.
    RowCounts,
    /// `.u.d`
    Day,
    /// `.u.t`
    Tables,
    Port,
    /// The name of the stream.
    Stream,
    Host,
    Subscribe(Subscription),
    /// `.u.endofday`
    EndOfDay,
    /// `.u.end`, which ends a day unless that has ended. With no date, it is for the clock's.
    End(Option<Date>),
}

/// A call of `.u.sub` or `.u.add`.
#[derive(Clone, Debug, PartialEq)]
pub struct Subscription {
    /// `None` is all of them, here and in `syms`.
    pub tables: Option<Vec<String>>,
    pub syms: Option<Vec<String>>,
    /// Whether the answer is one table's name and schema, rather than a list of such pairs.
    pub is_single: bool,
    /// Whether the syms join those of an earlier call, rather than replace them.
    pub widens: bool,
}

impl Query {
    /// It and all that it holds, in order.
    pub fn parts(&self) -> Vec<&Self> {
        let inner = match self {
            Self::List(items) | Self::Sequence(items) => items.iter().collect(),
            Self::Dictionary(entries) => entries.iter().map(|it| &it.1).collect(),
            _ => Vec::new(),
        };
        [self].into_iter().chain(inner.into_iter().flat_map(Self::parts)).collect()
    }
}
