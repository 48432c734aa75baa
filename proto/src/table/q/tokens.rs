//! Splits a q script into statements and those into tokens, leaving out its comments.
//!
//! A statement begins on a line that is not indented, and goes on over those that are. A `/` at the
//! start of a line or after a space begins a comment. A line of `/` alone begins a block of them,
//! which a line of `\` alone ends. Outside a block, that ends the script.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// A name, a keyword or a number.
    Word(&'a str),
    /// Without its backtick.
    Symbol(&'a str),
    /// Without its quotes.
    Text(&'a str),
    Mark(char),
}

/// Tokens, each with the number of its line.
pub type Statement<'a> = Vec<(Token<'a>, usize)>;

pub fn statements(script: &str) -> Vec<Statement<'_>> {
    let (mut all, mut blocks) = (Vec::<Statement<'_>>::new(), 0_usize);
    for (line, number) in script.lines().flat_map(|it| it.split('\r')).zip(1..) {
        match line.trim_end() {
            "/" => blocks += 1,
            "\\" if blocks == 0 => break,
            "\\" => blocks -= 1,
            _ if blocks > 0 || (number == 1 && line.starts_with("#!")) => {}
            _ => {
                let tokens = Vec::from_iter(tokens(line).map(|token| (token, number)));
                match all.last_mut() {
                    _ if tokens.is_empty() => {}
                    Some(last) if line.starts_with(char::is_whitespace) => last.extend(tokens),
                    _ => all.push(tokens),
                }
            }
        }
    }
    all
}

fn tokens(mut rest: &str) -> impl Iterator<Item = Token<'_>> {
    let is_name = |it: char| it.is_ascii_alphanumeric() || matches!(it, '_' | '.');
    let mut is_start = true;
    std::iter::from_fn(move || {
        let text = rest.trim_start();
        let follows_space = std::mem::take(&mut is_start) || text.len() < rest.len();
        let first = text.chars().next().filter(|it| *it != '/' || !follows_space)?;
        let after = &text[first.len_utf8()..];
        let token;
        (token, rest) = match (first, after.split_once('"')) {
            ('"', Some((inside, rest))) => (Token::Text(inside), rest),
            ('`', _) => {
                let (name, rest) =
                    after.split_at(after.find(|it| !is_name(it)).unwrap_or(after.len()));
                (Token::Symbol(name), rest)
            }
            _ if is_name(first) => {
                let (name, rest) =
                    text.split_at(text.find(|it| !is_name(it)).unwrap_or(text.len()));
                (Token::Word(name), rest)
            }
            _ => (Token::Mark(first), after),
        };
        Some(token)
    })
}
