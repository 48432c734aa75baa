//! Recognises what a q program asks of a tickerplant. It evaluates no q.
//!
//! A request is q source in a string, or a list whose first item names a function and whose others
//! are its arguments. It is either an update, or a [`Query`] that is understood as a whole before any
//! of it is done.

mod meaning;
mod query;
mod syntax;

pub use self::query::{Query, Subscription};
use self::syntax::Expression;
use crate::codec::{Kind, List, Value};
use crate::rows::text;

/// The longest request, other than an update.
const MAX_QUERY_BYTES: usize = 1 << 20;

const QUOTED_BYTES: usize = 120;

#[derive(Debug, PartialEq)]
pub enum Request<'a> {
    Update { table: &'a [u8], data: Value<'a> },
    Query(Query),
}

/// A request that a tickerplant which runs no q cannot answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("tpo runs no q, and does not know the request {quoted}; {advice}")]
pub struct UnknownRequest {
    quoted: String,
    advice: &'static str,
    /// Whether it seems meant to publish or to subscribe.
    pub is_vital: bool,
}

impl<'a> Request<'a> {
    #[inline]
    pub fn of(message: Value<'a>) -> Result<Self, UnknownRequest> {
        if let Some(mut call) = message.list().filter(|it| it.len() == 3)
            && call.next().and_then(Value::text) == Some(b".u.upd")
            && let (Some(table), Some(data)) = (call.next().and_then(Value::text), call.next())
        {
            return Ok(Self::Update { table, data });
        }
        query(message).map(Self::Query).ok_or_else(|| unknown(message))
    }
}

/// The text of a request's function, and its arguments if it is a list.
fn split(message: Value<'_>) -> Option<(&[u8], Option<List<'_>>)> {
    if let Some(source) = message.text() {
        return Some((source, None));
    }
    let mut call = message.list()?;
    match call.next()? {
        Value::Lambda { source, .. } => Some((source.value().text()?, Some(call))),
        head => Some((head.text()?, Some(call))),
    }
}

fn query(message: Value<'_>) -> Option<Query> {
    if message == Value::Nil || message.list().is_some_and(|it| it.len() == 0) {
        return Some(Query::Nil);
    }
    let (source, arguments) = split(message)?;
    (source.len() + arguments.map_or(0, |it| it.bytes().len()) <= MAX_QUERY_BYTES).then_some(())?;
    let source = text::from_q(source);
    let Some(arguments) = arguments else {
        return meaning::of_function(&source, &[])
            .or_else(|| meaning::of(&syntax::parse(&source)?));
    };
    let arguments = (arguments.len() <= 2).then(|| arguments.map(argument))?;
    let arguments = arguments.collect::<Option<Vec<_>>>()?;
    meaning::of_function(&source, &arguments)
        .or_else(|| meaning::of(&Expression::Apply(syntax::parse(&source)?.into(), arguments)))
}

/// A string stands for a symbol, since some clients can send nothing else.
fn argument(value: Value<'_>) -> Option<Expression> {
    let word = |it: Value<'_>| Some(text::from_q(it.text()?).into_owned());
    Some(match value {
        Value::Nil => Expression::Blank,
        Value::Atom(Kind::Date, bytes) => {
            let days = i32::from_le_bytes(*bytes.first_chunk()?);
            let span = jiff::Span::new().try_days(days).ok()?;
            Expression::Date(jiff::civil::date(2000, 1, 1).checked_add(span).ok()?)
        }
        _ if let Some(word) = word(value) => Expression::Symbol(word),
        _ => Expression::Symbols(value.list()?.map(word).collect::<Option<_>>()?),
    })
}

#[cold]
fn unknown(message: Value<'_>) -> UnknownRequest {
    let Some((source, arguments)) = split(message) else {
        let advice = "send a string, or a list that begins with a function's name";
        return UnknownRequest { quoted: format!("that is {message}"), advice, is_vital: true };
    };
    let mentions = |word: &str| source.windows(word.len()).any(|it| it == word.as_bytes());
    let shown = String::from_utf8_lossy(&source[..source.len().min(QUOTED_BYTES)]);
    let shown = shown.replace(char::is_control, " ");
    let mut quoted = format!("\"{shown}{}\"", if source.len() > QUOTED_BYTES { "..." } else { "" });
    quoted.extend(arguments.map(|it| format!(" with {} arguments", it.len())));
    let advice = match mentions("upd") {
        _ if source.len() + arguments.map_or(0, |it| it.bytes().len()) > MAX_QUERY_BYTES => {
            "a request other than an update has at most 1 MiB"
        }
        true => "send an update as a list, (\".u.upd\";table;data)",
        false => {
            "it answers .u.upd, .u.sub, .u.add, .u.endofday, .u.i, .u.L, .u.d, .u.t and tables[]"
        }
    };
    UnknownRequest { quoted, advice, is_vital: mentions("upd") || mentions(".u.") }
}
