//! A q client for tests, which knows the rows by the number in their third column.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};

use tp_kdb::codec::{Encoded, Kind, Value};

use super::q::*;
use crate::harness::{Node, PATIENCE};

pub struct Connection {
    pub socket: TcpStream,
    /// What has been sent to it unasked: each row's number, and for `.u.end`, its date negated.
    pub seen: Vec<i64>,
    /// How many columns the last update had.
    pub width: usize,
}

/// What an RDB is told of the log.
#[derive(Debug, PartialEq)]
pub struct Log {
    pub count: usize,
    pub path: PathBuf,
}

pub fn value(bytes: &[u8]) -> Value<'_> {
    Encoded::whole(bytes).unwrap().value()
}

fn number(value: Value<'_>) -> i64 {
    match value {
        Value::Atom(Kind::Date, bytes) => i32::from_le_bytes(bytes.try_into().unwrap()).into(),
        Value::Atom(Kind::Long, bytes) => i64::from_le_bytes(bytes.try_into().unwrap()),
        other => panic!("{other:?}"),
    }
}

/// Also gives the number of columns.
fn numbers(call: Value<'_>) -> (Vec<i64>, usize) {
    match Vec::from_iter(call.list().unwrap())[..] {
        [function, date] if function.text() == Some(b".u.end") => (vec![-number(date)], 0),
        [function, _, data] if function.text() == Some(b"upd") => {
            let mut columns = data.list().unwrap_or_else(|| data.named().unwrap().1);
            let width = columns.len();
            (columns.nth(2).unwrap().list().unwrap().map(number).collect(), width)
        }
        _ => panic!("{call:?}"),
    }
}

/// As `-11!(count; path)`, or with no count, all of it. It also gives each record's number of columns.
pub fn replay(path: &Path, count: Option<usize>) -> (Vec<i64>, Vec<usize>) {
    let bytes = std::fs::read(path).unwrap();
    let mut rest = bytes.strip_prefix(b"\xff\x01\0\0\0\0\0\0").unwrap();
    let (mut all, mut widths) = (Vec::new(), Vec::new());
    while count.map_or(!rest.is_empty(), |it| widths.len() < it) {
        let (some, width) = numbers(Encoded::take(&mut rest).unwrap().value());
        all.extend(some);
        widths.push(width);
    }
    (all, widths)
}

impl Log {
    pub fn replay(&self) -> Vec<i64> {
        replay(&self.path, Some(self.count)).0
    }
}

impl Connection {
    pub fn to(node: &Node) -> Self {
        Self::sign_in(node, "me:").unwrap()
    }

    pub fn sign_in(node: &Node, credentials: &str) -> Option<Self> {
        Self::at(super::gateway(node)["endpoint"].as_str().unwrap(), credentials)
    }

    pub fn at(endpoint: &str, credentials: &str) -> Option<Self> {
        let mut socket = TcpStream::connect(endpoint).ok()?;
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.write_all(format!("{credentials}\x06\0").as_bytes()).ok()?;
        let mut answer = [0];
        socket.read_exact(&mut answer).ok()?;
        assert_eq!(answer, [3]);
        Some(Self { socket, seen: Vec::new(), width: 0 })
    }

    pub fn send(&mut self, message: Q) {
        self.socket.write_all(&frame(0, &message)).unwrap();
    }

    /// Gives the response, or the text of its error.
    pub fn ask(&mut self, message: Q) -> Result<Q, String> {
        self.try_ask(message).expect("the connection has ended")
    }

    /// As [`Self::ask`], unless the connection ends.
    pub fn try_ask(&mut self, message: Q) -> Option<Result<Q, String>> {
        self.socket.write_all(&frame(1, &message)).ok()?;
        self.try_response()
    }

    pub fn response(&mut self) -> Result<Q, String> {
        self.try_response().expect("the connection has ended")
    }

    fn try_response(&mut self) -> Option<Result<Q, String>> {
        loop {
            match self.read()? {
                Some(error) if error[0] == 0x80 => {
                    return Some(Err(String::from_utf8_lossy(&error[1..error.len() - 1]).into()));
                }
                Some(response) => return Some(Ok(response)),
                None => {}
            }
        }
    }

    #[track_caller]
    pub fn run(&mut self, source: &str) -> Q {
        self.ask(string(source)).unwrap()
    }

    #[track_caller]
    pub fn publish(&mut self, table: &str, sym: &str, numbers: impl IntoIterator<Item = i64>) {
        assert_eq!(self.ask(super::upd(table, sym, numbers)), Ok(NIL.into()));
    }

    pub fn day(&mut self) -> i64 {
        number(value(&self.run(".u.d")))
    }

    /// Subscribes as r.q does.
    #[track_caller]
    pub fn recover(&mut self) -> Log {
        let answer = self.run("(.u.sub[`;`];`.u `i`L)");
        Self::log_in(value(&answer).list().unwrap().last().unwrap())
    }

    #[track_caller]
    pub fn log(&mut self) -> Log {
        Self::log_in(value(&self.run(".u `i`L")))
    }

    fn log_in(pair: Value<'_>) -> Log {
        let [count, path] = Vec::from_iter(pair.list().unwrap())[..] else { panic!("{pair:?}") };
        let path = str::from_utf8(path.text().unwrap()).unwrap().strip_prefix(':').unwrap();
        Log { count: number(count) as usize, path: path.into() }
    }

    /// Reads until it has seen `last`, and takes all that it has seen.
    pub fn take_through(&mut self, last: i64) -> Vec<i64> {
        while self.seen.last() != Some(&last) {
            assert_eq!(self.read(), Some(None), "after {:?}", self.seen.last());
        }
        std::mem::take(&mut self.seen)
    }

    pub fn wait_for_end(&mut self) {
        while self.read().is_some() {}
    }

    /// Reads a frame, and gives its value if it is a response.
    pub fn read(&mut self) -> Option<Option<Q>> {
        let mut header = [0; 8];
        match self.socket.read_exact(&mut header) {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => panic!("nothing came"),
            outcome => outcome.ok()?,
        }
        let mut body = vec![0; u32::from_le_bytes(header[4..].try_into().unwrap()) as usize - 8];
        self.socket.read_exact(&mut body).ok()?;
        if header[1] == 2 {
            return Some(Some(body));
        }
        let (numbers, width) = numbers(value(&body));
        self.seen.extend(numbers);
        self.width = width;
        Some(None)
    }
}
