//! Makes a table from the start of a fuzzer's input.

use tp_proto::table::{Column, Table, of_q_type};

const TYPES: &str = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 text symbol \
                     bytes uuid date timespan timestamp any decimal(38,10) decimal(3,1) list(text) \
                     list(list(int8)) list(decimal(5,2)) list(timestamp)";

/// The first byte gives the number of columns, and each of the next a type. The columns are `time`,
/// `key`, `c`, `d` and so on, and the topic has `key` if that is of a type that it can hold.
pub fn table(input: &[u8]) -> Option<(Table, &[u8])> {
    let (count, rest) = input.split_first()?;
    let (kinds, rest) = rest.split_at_checked(usize::from(count % 20))?;
    let types = Vec::from_iter(TYPES.split(' '));
    let names = ["time".to_owned(), "key".into()].into_iter().chain(('c'..).map(String::from));
    let column = |(name, kind): (String, &u8)| {
        Column::new(&name, types[usize::from(*kind) % types.len()].parse().unwrap(), None)
    };
    let columns = Vec::from_iter(names.zip(kinds).map(column));
    let keyed = Table::new("t", Some("t.{key}"), columns.clone());
    Some((keyed.or_else(|_| Table::new("t", None, columns)).ok()?, rest))
}

/// The same, or with an even first byte, a table of q's types whose columns are `time`, `sym` and `c`.
pub fn q_table(input: &[u8]) -> Option<(Table, &[u8])> {
    let ([choice, kinds @ ..], rest) = input.split_first_chunk::<4>()?;
    if choice % 2 == 1 {
        return table(&input[1..]);
    }
    let column = |(name, kind): (&str, &u8)| {
        let letter = "bgxhijefcspmdznuvt*".chars().cycle().nth(usize::from(*kind));
        let kind = letter.and_then(of_q_type);
        Column::new(name, kind.clone().unwrap_or("any".parse().unwrap()), kind.and(letter))
    };
    let columns = ["time", "sym", "c"].into_iter().zip(kinds).take(usize::from(choice / 2 % 3) + 1);
    Some((Table::new("t", None, columns.map(column).collect()).ok()?, rest))
}
