//! Publishes the trades of `tpo sample` to the kdb+ gateway as a q feed does, and reads them as its
//! subscribers do. Each call is serialized as it is sent, through a buffer of 8 KiB.

use std::io::{BufReader, BufWriter, Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tp_kdb::codec::frame::{self, Call};
use tp_kdb::codec::{Encoded, Kind, Value, write};

use crate::args::{Args, Work};
use crate::trades::{Trade, median, parse};

const EPOCH_NANOS: i64 = 946_684_800_000_000_000;

struct Connection {
    reader: BufReader<TcpStream>,
    writer: BufWriter<TcpStream>,
    bytes: Vec<u8>,
    /// The `seq` of the last row that it has got.
    last: i64,
}

pub fn run(args: &Args) -> Result<serde_json::Value> {
    let text = std::fs::read_to_string(args.file.as_ref().context("give the trades as --file")?)?;
    let trades = text.lines().skip(1).map(parse).collect::<Result<Vec<_>>>()?;
    let (mut feed, count) = (Connection::open(&args.address)?, i64::from(args.messages));
    let subscribe = || -> Result<_> {
        let mut subscriber = Connection::open(&args.address)?;
        subscriber.ask(".u.sub[`trade;`]").map(|()| subscriber)
    };
    if args.work == Work::LoneRows {
        let mut subscriber = subscribe()?;
        let time = |seq| -> Result<_> {
            let began = Instant::now();
            feed.publish(&trades, seq..seq + 1)?;
            feed.writer.flush()?;
            subscriber.read_through(seq).map(|()| began.elapsed())
        };
        return (1..=count).map(time).collect::<Result<_>>().map(median);
    }
    let stopped = args.stopped.then(subscribe).transpose()?;
    let subscribers = (0..args.subscribers).map(|_| subscribe()).collect::<Result<Vec<_>>>()?;
    let began = Instant::now();
    std::thread::scope(|scope| {
        let read = |mut it: Connection| scope.spawn(move || it.read_through(count));
        let readers = Vec::from_iter(subscribers.into_iter().map(read));
        for first in (1..=count).step_by(args.count as usize) {
            feed.publish(&trades, first..(first + i64::from(args.count)).min(count + 1))?;
        }
        feed.ask("")?;
        readers.into_iter().try_for_each(|it| it.join().ok().context("a subscriber panicked")?)
    })?;
    let rate = count as f64 / began.elapsed().as_secs_f64();
    stopped.into_iter().try_for_each(|mut it| it.read_through(count))?;
    Ok(json!({"rate": rate}))
}

impl Connection {
    fn open(address: &str) -> Result<Self> {
        let mut socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.write_all(b"load:\x03\0")?;
        socket.read_exact(&mut [0])?;
        let reader = BufReader::with_capacity(256 << 10, socket.try_clone()?);
        Ok(Self { reader, writer: BufWriter::new(socket), bytes: Vec::new(), last: 0 })
    }

    fn send(&mut self, call: Call, value: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        self.bytes.clear();
        frame::write(&mut self.bytes, call, value);
        Ok(self.writer.write_all(&self.bytes)?)
    }

    fn receive(&mut self) -> Result<Value<'_>> {
        let mut header = [0; 8];
        self.reader.read_exact(&mut header)?;
        self.bytes.resize(frame::Header::read(&header)?.context("a short header")?.length - 8, 0);
        self.reader.read_exact(&mut self.bytes)?;
        Ok(Encoded::whole(&self.bytes)?.value())
    }

    fn ask(&mut self, source: &str) -> Result<()> {
        self.send(Call::Sync, |out| write::vector(out, Kind::Char, source.as_bytes()))?;
        self.writer.flush()?;
        ensure!(!matches!(self.receive()?, Value::Error(_)), "{source:?} was refused");
        Ok(())
    }

    /// One row is sent as atoms, and more as columns.
    fn publish(&mut self, trades: &[Trade<'_>], numbers: Range<i64>) -> Result<()> {
        let (count, first) = (numbers.clone().count(), (numbers.start - 1) as usize % trades.len());
        let rows = || trades[first..].iter().chain(trades.iter().cycle()).take(count);
        let begin = |out: &mut Vec<u8>, kind| match count {
            1 => write::atom(out, kind),
            _ => write::list(out, Some(kind), count),
        };
        let symbol = |out: &mut Vec<u8>, text: &str| {
            out.extend_from_slice(text.as_bytes());
            out.push(0);
        };
        self.send(Call::Async, |out| {
            write::list(out, None, 3);
            write::vector(out, Kind::Char, b".u.upd");
            write::symbol(out, "trade");
            write::list(out, None, 6);
            begin(out, Kind::Timestamp);
            rows().for_each(|it| out.extend((it.time.as_nanos() - EPOCH_NANOS).to_le_bytes()));
            begin(out, Kind::Long);
            numbers.for_each(|it| out.extend(it.to_le_bytes()));
            begin(out, Kind::Symbol);
            rows().for_each(|it| symbol(out, it.sym));
            begin(out, Kind::Float);
            rows().for_each(|it| out.extend(it.float.to_le_bytes()));
            begin(out, Kind::Int);
            rows().for_each(|it| out.extend((it.size as i32).to_le_bytes()));
            begin(out, Kind::Symbol);
            rows().for_each(|it| symbol(out, it.venue));
        })
    }

    /// Checks that every row up to this one comes once, in order.
    fn read_through(&mut self, end: i64) -> Result<()> {
        while self.last < end {
            let next = self.last + 1;
            let table = self.receive()?.list().and_then(Iterator::last).and_then(Value::named);
            let numbers =
                table.and_then(|mut it| it.1.nth(1)?.list()).context("that is no update")?;
            let all = numbers.bytes().as_chunks().0.iter().map(|it| i64::from_le_bytes(*it));
            let count = numbers.len() as i64;
            ensure!(all.eq(next..next + count), "the rows from {next} are out of order");
            self.last += count;
        }
        Ok(())
    }
}
