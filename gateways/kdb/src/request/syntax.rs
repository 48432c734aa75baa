//! Parses the small part of q in which subscribers write their requests: names, symbols, strings,
//! dates, booleans, lists, and applications by brackets or side by side.

use jiff::civil::Date;

use crate::codec::MAX_DEPTH;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Expression {
    /// Nothing, or `::`.
    Blank,
    Bool(bool),
    Date(Date),
    Name(String),
    Symbol(String),
    Symbols(Vec<String>),
    Text(String),
    List(Vec<Expression>),
    /// Statements.
    Sequence(Vec<Expression>),
    Apply(Box<Expression>, Vec<Expression>),
}

pub(super) fn parse(source: &str) -> Option<Expression> {
    let mut parser = Parser { rest: source };
    let statements = parser.items("", 0)?;
    parser.rest.is_empty().then(|| unless_single(statements, Expression::Sequence))
}

fn unless_single(
    mut items: Vec<Expression>,
    many: fn(Vec<Expression>) -> Expression,
) -> Expression {
    if items.len() == 1 { items.remove(0) } else { many(items) }
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    /// Expressions between semicolons, and then `close`.
    fn items(&mut self, close: &str, depth: usize) -> Option<Vec<Expression>> {
        let mut items = vec![self.expression(depth)?];
        while self.take(";") {
            items.push(self.expression(depth)?);
        }
        self.take(close).then_some(items)
    }

    /// What stands before something else is applied to all of that.
    fn expression(&mut self, mut depth: usize) -> Option<Expression> {
        if self.is_at_end() {
            return Some(Expression::Blank);
        }
        let mut term = self.term(depth + 1).filter(|_| depth < MAX_DEPTH)?;
        while self.take("[") {
            depth += 1;
            term = Expression::Apply(
                term.into(),
                self.items("]", depth).filter(|_| depth < MAX_DEPTH)?,
            );
        }
        if self.is_at_end() {
            return Some(term);
        }
        Some(Expression::Apply(term.into(), vec![self.expression(depth + 1)?]))
    }

    fn term(&mut self, depth: usize) -> Option<Expression> {
        (depth <= MAX_DEPTH).then_some(())?;
        if self.take("(") {
            return self.items(")", depth).map(|it| unless_single(it, Expression::List));
        }
        if self.take("\"") {
            let text = self.word(|it| !matches!(it, '"' | '\\'));
            return self.take("\"").then(|| Expression::Text(text.into()));
        }
        if self.take("::") {
            return Some(Expression::Blank);
        }
        if self.take("$") {
            return Some(Expression::Name("$".into()));
        }
        let in_name = |it: char| it.is_ascii_alphanumeric() || matches!(it, '.' | '_');
        let mut symbols = Vec::new();
        while let Some(rest) = self.rest.strip_prefix('`') {
            self.rest = rest;
            symbols.push(self.word(|it| in_name(it) || matches!(it, ':' | '/')).to_owned());
        }
        Some(match (symbols.len(), self.word(in_name)) {
            (1, _) => Expression::Symbol(symbols.remove(0)),
            (2.., _) => Expression::Symbols(symbols),
            (_, "") => return None,
            (_, word @ ("0b" | "1b")) => Expression::Bool(word == "1b"),
            (_, word) if word.starts_with(|it: char| it.is_ascii_digit()) => {
                Expression::Date(Date::strptime("%Y.%m.%d", word).ok()?)
            }
            (_, word) => Expression::Name(word.into()),
        })
    }

    fn word(&mut self, is_part: impl Fn(char) -> bool) -> &'a str {
        let word;
        (word, self.rest) =
            self.rest.split_at(self.rest.find(|it| !is_part(it)).unwrap_or(self.rest.len()));
        word
    }

    fn take(&mut self, mark: &str) -> bool {
        self.rest = self.rest.trim_ascii_start();
        self.rest.strip_prefix(mark).map(|rest| self.rest = rest).is_some()
    }

    fn is_at_end(&mut self) -> bool {
        self.rest = self.rest.trim_ascii_start();
        self.rest.is_empty() || self.rest.starts_with([';', ')', ']'])
    }
}
