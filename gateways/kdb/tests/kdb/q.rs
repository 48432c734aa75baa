//! Serializes q values for tests, with none of the codec's code.

#![allow(dead_code)]

pub type Q = Vec<u8>;

pub const NIL: [u8; 2] = [101, 0];

pub fn atom(kind: u8, bytes: &[u8]) -> Q {
    [&[kind.wrapping_neg()], bytes].concat()
}

pub fn vector<T: AsRef<[u8]>>(kind: u8, items: impl IntoIterator<Item = T>) -> Q {
    let items = Vec::from_iter(items.into_iter().map(|it| it.as_ref().to_vec()));
    [&[kind, 0], &(items.len() as u32).to_le_bytes()[..], &items.concat()].concat()
}

pub fn list(items: impl IntoIterator<Item = Q>) -> Q {
    vector(0, items)
}

pub fn symbol(text: impl AsRef<[u8]>) -> Q {
    atom(11, &[text.as_ref(), &[0]].concat())
}

pub fn symbols<T: AsRef<[u8]>>(texts: impl IntoIterator<Item = T>) -> Q {
    vector(11, texts.into_iter().map(|it| [it.as_ref(), &[0]].concat()))
}

pub fn string(text: impl AsRef<[u8]>) -> Q {
    vector(10, text.as_ref().chunks(1))
}

pub fn long(value: i64) -> Q {
    atom(7, &value.to_le_bytes())
}

pub fn longs(values: impl IntoIterator<Item = i64>) -> Q {
    vector(7, values.into_iter().map(i64::to_le_bytes))
}

pub fn float(value: f64) -> Q {
    atom(9, &value.to_le_bytes())
}

pub fn floats(values: impl IntoIterator<Item = f64>) -> Q {
    vector(9, values.into_iter().map(f64::to_le_bytes))
}

pub fn timespan(nanos: i64) -> Q {
    atom(16, &nanos.to_le_bytes())
}

pub fn dictionary(keys: Q, values: Q) -> Q {
    [vec![99], keys, values].concat()
}

pub fn table(names: &str, columns: impl IntoIterator<Item = Q>) -> Q {
    [vec![98, 0], dictionary(symbols(names.split(' ')), list(columns))].concat()
}

pub fn lambda(source: &str) -> Q {
    [vec![100, 0], string(source)].concat()
}

pub fn call(function: &str, arguments: impl IntoIterator<Item = Q>) -> Q {
    list([string(function)].into_iter().chain(arguments))
}

pub fn frame(call: u8, value: &[u8]) -> Vec<u8> {
    [&[1, call, 0, 0], &(value.len() as u32 + 8).to_le_bytes()[..], value].concat()
}
