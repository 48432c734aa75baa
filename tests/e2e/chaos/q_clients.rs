//! A q feed and a q subscriber, which reach the stream through its kdb+ gateway. Like real ones, they
//! begin afresh on each connection.

use std::path::Path;
use std::thread::sleep;

use super::clients::TICK;
use super::feed::{Key, TABLE, q_source};
use super::journal::{Entry, Journal};
use crate::kdb::connection::Connection;
use crate::kdb::q::{NIL, call, list, longs, string, symbol, symbols, vector};

/// The rows of one call.
const ROWS: u64 = 5;

/// q's number for a list of bytes.
const BYTES: u8 = 4;

/// Each connection is a source, since the feed cannot know what became of its last call.
pub fn feed(address: &str, path: &Path, run: u64, is_over: impl Fn() -> bool) {
    let (mut journal, mut connections) = (Journal::open(path), 0);
    while !is_over() {
        sleep(TICK);
        let Some(mut connection) = Connection::at(address, "feed:") else { continue };
        connections += 1;
        let source = q_source(run, connections);
        for first in (1..).step_by(ROWS as usize).take_while(|_| !is_over()) {
            let keys = || (first..first + ROWS).map(|id| Key { source, id });
            let bodies = list(keys().map(|it| vector(BYTES, it.payload().chunks(1))));
            let columns = [symbols(keys().map(|_| "q")), longs(keys().map(Key::number)), bodies];
            match connection.try_ask(call(".u.upd", [symbol(TABLE), list(columns)])) {
                Some(answer) => assert_eq!(answer, Ok(NIL.into())),
                None => break,
            }
            journal.append(&[Entry::Acknowledged(Key { source, id: first + ROWS - 1 })]);
            sleep(TICK);
        }
    }
}

/// Never ends by itself.
pub fn subscribe(address: &str, path: &Path) {
    let mut journal = Journal::open(path);
    loop {
        sleep(TICK);
        let Some(mut connection) = Connection::at(address, "rdb:") else { continue };
        if connection.try_ask(string(".u.sub[`;`]")).is_none_or(|it| it.is_err()) {
            continue;
        }
        journal.append(&[Entry::Rewind]);
        while connection.read().is_some() {
            // The others are the ends of days.
            let rows = connection.seen.drain(..).filter(|it| *it > 0);
            let rows = Vec::from_iter(rows.map(|it| Entry::Row(Key::of_number(it))));
            rows.chunks(super::journal::MOST).for_each(|it| journal.append(it));
        }
    }
}
