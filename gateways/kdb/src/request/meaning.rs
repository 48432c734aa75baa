//! Says what an expression, or one of the functions that TorQ and pykx send, asks for.

use super::syntax::Expression::{self, *};
use super::{Query, Subscription};

/// The variables of `.u`, and what they hold. TorQ adds `icounts`.
const VARIABLES: [(&str, Query); 5] = [
    ("i", Query::RecordCount),
    ("L", Query::LogPath),
    ("d", Query::Day),
    ("t", Query::Tables),
    ("icounts", Query::RowCounts),
];

fn variable(name: &str) -> Option<Query> {
    VARIABLES.into_iter().find(|it| it.0 == name).map(|it| it.1)
}

pub(super) fn of(expression: &Expression) -> Option<Query> {
    let each = |items: &[Expression]| items.iter().map(of).collect::<Option<Vec<_>>>();
    match expression {
        Blank => Some(Query::Nil),
        Bool(value) => Some(Query::Bool(*value)),
        Name(name) => variable(name.strip_prefix(".u.")?),
        Symbol(symbol) => Some(Query::Symbol(symbol.clone())),
        Symbols(symbols) => Some(Query::Symbols(symbols.clone())),
        List(items) => each(items).map(Query::List),
        Sequence(items) => each(items).map(Query::Sequence),
        Apply(function, arguments) => match &**function {
            Name(name) | Symbol(name) => apply(name, arguments),
            _ => None,
        },
        Date(_) | Text(_) => None,
    }
}

fn apply(function: &str, arguments: &[Expression]) -> Option<Query> {
    let is = |expression: &Expression, name: &str| matches!(expression, Name(it) if it == name);
    Some(match (function, arguments) {
        (".u.sub" | ".u.add", [tables, syms]) => Query::Subscribe(Subscription {
            widens: function == ".u.add",
            ..subscription(tables, syms)?
        }),
        (".u.endofday", [] | [Blank | Symbol(_)]) => Query::EndOfDay,
        (".u.end", [Date(date)]) => Query::End(Some(*date)),
        (".u.end", [day]) if is(day, ".u.d") => Query::EndOfDay,
        (".u.end", [day]) if is(day, ".z.d") || is(day, ".z.D") => Query::End(None),
        (".u", [Symbol(name)]) => variable(name)?,
        (".u", [Symbols(names)]) => {
            Query::List(names.iter().map(|it| variable(it)).collect::<Option<_>>()?)
        }
        ("tables", [] | [Blank]) => Query::Tables,
        ("tables", [Symbol(space)]) if matches!(&**space, "" | ".") => Query::Tables,
        ("key", [Name(name) | Symbol(name)]) => match &**name {
            ".u" => Query::Symbols(VARIABLES.map(|it| it.0.to_owned()).into()),
            ".u.w" => Query::Tables,
            // pykx asks, to learn which of q's keywords it can offer.
            ".q" => Query::Symbols(Vec::new()),
            _ => return None,
        },
        (".proc.getattributes", [] | [Blank]) => Query::Dictionary(Vec::new()),
        ("enlist", [Symbol(symbol)]) => Query::Symbols(vec![symbol.clone()]),
        ("$", [condition, then, otherwise]) => match of(condition)? {
            Query::Bool(holds) => of(if holds { then } else { otherwise })?,
            _ => return None,
        },
        // An operator between two things is parsed as the first applied to the rest.
        (symbol, [Apply(operator, right)]) => match (symbol, &right[..]) {
            (_, [list])
                if is(operator, "in")
                    && let Query::Symbols(all) = of(list)? =>
            {
                Query::Bool(all.iter().any(|it| it == symbol))
            }
            ("", [Text(text)]) if is(operator, "$") => Query::Symbol(text.clone()),
            ("", [List(texts)]) if is(operator, "$") => {
                let text =
                    |it: &Expression| if let Text(text) = it { Some(text.clone()) } else { None };
                Query::Symbols(texts.iter().map(text).collect::<Option<_>>()?)
            }
            _ => return None,
        },
        _ => return None,
    })
}

fn subscription(tables: &Expression, syms: &Expression) -> Option<Subscription> {
    // The empty symbol is all of them.
    let names = |query| {
        let names = match query {
            Query::Symbol(name) => vec![name],
            Query::Symbols(names) => names,
            Query::List(items) => {
                let name = |it| if let Query::Symbol(name) = it { Some(name) } else { None };
                items.into_iter().map(name).collect::<Option<_>>()?
            }
            _ => return None,
        };
        Some(Some(names).filter(|it| *it != [""]))
    };
    let tables = of(tables)?;
    let is_single = matches!(&tables, Query::Symbol(name) if !name.is_empty());
    Some(Subscription { tables: names(tables)?, syms: names(of(syms)?)?, is_single, widens: false })
}

/// Recognises a function by words that it has.
pub(super) fn of_function(source: &str, arguments: &[Expression]) -> Option<Query> {
    let source: String = source.split_ascii_whitespace().collect();
    ["{", "k){", "@[{"].iter().any(|it| source.starts_with(it)).then_some(())?;
    let symbol = |it: &str| Query::Symbol(it.into());
    Some(match arguments {
        // pykx asks what each name is, before it offers that as an attribute.
        [Symbol(name)] if source.contains("_pykx_ctx_marker") => match &**name {
            ".q" | ".u" => symbol("_pykx_ctx_marker"),
            ".u.upd" | ".u.sub" | ".u.add" | ".u.end" | ".u.endofday" => symbol("_pykx_fn_marker"),
            _ => of(&Name(name.clone())).unwrap_or_else(|| Query::Undefined(name.clone())),
        },
        [] if source.contains("{2<count.s}") => Query::Bool(false),
        [tables, syms] if source.contains("schemalist") => {
            let all = Subscription { is_single: false, ..subscription(tables, syms)? };
            let log = Query::List(vec![Query::RecordCount, Query::LogPath]);
            Query::Dictionary(vec![
                ("schemalist", Query::Subscribe(all)),
                ("logfilelist", Query::List(vec![log])),
                ("rowcounts", Query::RowCounts),
                ("date", Query::Day),
            ])
        }
        // Every release of TorQ knows this kind of tickerplant.
        _ if source.contains("tptype") => symbol("standard"),
        _ if source.contains("key`.u.w") => Query::Tables,
        _ if source.contains("getdetails") => Query::List(vec![
            symbol("tp-kdb"),
            Query::Host,
            Query::Port,
            Query::Stream,
            symbol("tickerplant"),
            Query::Dictionary(Vec::new()),
        ]),
        _ if source.contains(".proc.getattributes[]") => Query::Dictionary(Vec::new()),
        _ => return None,
    })
}
