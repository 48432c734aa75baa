//! Reads the messages of `tpo pub` and `tpo bus pub` from the arguments or standard input, and
//! passes them to a stream or the bus.

use std::ffi::OsString;
use std::io::{self, BufRead, Cursor, Read};

use anyhow::{Context, anyhow};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use tokio::sync::mpsc;
use tp_client::Payload;

use super::lines::{Lines, TooLong};

const CHUNK_BYTES: usize = 256 << 10;
const CHUNKS_AHEAD: usize = 2;

/// The destination of the messages: a stream, the bus, or a certified ledger.
pub trait Sink {
    type Error;

    async fn publish(&mut self, message: &[u8]) -> Result<(), Abort<Self::Error>>;

    /// This must be cancel-safe.
    async fn flush(&self) -> Result<(), Self::Error>;
}

/// The largest payload that a [`Sink`] accepts.
pub struct SizeLimit {
    pub bytes: usize,
    /// Ends the sentence "line 3 is over …".
    pub description: String,
}

impl SizeLimit {
    fn exceeded<E>(&self, what: &str, number: u64) -> Abort<E> {
        Abort::Input(anyhow!("{what} {number} is over {}", self.description))
    }
}

/// Why publishing ended before the input did.
pub enum Abort<E> {
    /// The input is bad. The messages before it must still be delivered.
    Input(anyhow::Error),
    Sink(E),
}

/// Makes a text payload of valid UTF-8, and a raw one of anything else.
pub fn payload(bytes: &[u8]) -> Payload<'_> {
    str::from_utf8(bytes).map_or(bytes.into(), Payload::from)
}

pub async fn publish_input<S: Sink>(
    sink: &mut S,
    limit: SizeLimit,
    arguments: &[OsString],
) -> Result<(), Abort<S::Error>> {
    if arguments.is_empty() {
        return publish_lines(sink, limit).await;
    }
    for (number, message) in (1..).zip(arguments.iter().map(|it| it.as_encoded_bytes())) {
        if message.len() > limit.bytes {
            return Err(limit.exceeded("message", number));
        }
        sink.publish(message).await?;
    }
    Ok(())
}

async fn publish_lines<S: Sink>(sink: &mut S, limit: SizeLimit) -> Result<(), Abort<S::Error>> {
    let mut chunks = read_stdin().map_err(Abort::Input)?;
    let mut lines = Lines::new(limit.bytes);
    let mut number = 1;
    loop {
        // The next line may never come, so watch for a publishing failure while waiting.
        let chunk = tokio::select! {
            biased;
            chunk = chunks.recv() => chunk,
            Err(error) = sink.flush() => return Err(Abort::Sink(error)),
        };
        let chunk = chunk.transpose().map_err(|error| {
            Abort::Input(match error.kind() {
                io::ErrorKind::InvalidData => anyhow!("line {number} {error}"),
                _ => anyhow::Error::new(error).context("cannot read the next line"),
            })
        })?;
        match &chunk {
            Some(chunk) => lines.feed(chunk),
            None => lines.end(),
        }
        while let Some(line) = lines.next().map_err(|TooLong| limit.exceeded("line", number))? {
            sink.publish(line).await?;
            number += 1;
        }
        if chunk.is_none() {
            return Ok(());
        }
    }
}

/// Reads standard input on a thread of its own, and passes on each read as it comes.
fn read_stdin() -> anyhow::Result<mpsc::Receiver<io::Result<Vec<u8>>>> {
    let (sender, chunks) = mpsc::channel(CHUNKS_AHEAD);
    let read = move || {
        let mut send = |chunk: &[u8]| sender.blocking_send(Ok(chunk.to_vec())).is_ok();
        if let Err(error) = decode(&mut io::stdin().lock(), &mut send) {
            let _ = sender.blocking_send(Err(error));
        }
    };
    std::thread::Builder::new().spawn(read).context("cannot start reading the input")?;
    Ok(chunks)
}

/// Passes `input` to `send` until that returns false. A byte-order mark is dropped, and UTF-16 that
/// has one is transcoded to UTF-8. Input with no mark stays raw bytes.
fn decode(input: &mut dyn BufRead, send: &mut dyn FnMut(&[u8]) -> bool) -> io::Result<()> {
    // The decoder waits for three bytes, which would hold back a shorter first line. So it only gets
    // input that has a mark.
    let mut start = Vec::new();
    input.take(3).read_until(b'\n', &mut start)?;
    let marked = Encoding::for_bom(&start).map(|(encoding, _)| encoding);
    // The mark of little-endian UTF-32 begins like that of UTF-16.
    if start == b"\xff\xfe\0" && input.fill_buf()?.starts_with(b"\0") {
        let cause = "is in UTF-32; pipe the input through `iconv -f UTF-32 -t UTF-8`";
        return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
    }
    // A terminal reports its end of input only once.
    let has_ended = start.len() < 3 && !start.ends_with(b"\n");
    let whole = Cursor::new(start).chain(input.take(if has_ended { 0 } else { u64::MAX }));
    let mut reader: Box<dyn Read> = match marked {
        Some(_) => Box::new(
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(whole),
        ),
        None => Box::new(whole),
    };
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        let chunk = match reader.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            read => &buffer[..read?],
        };
        // The decoder writes whole characters, and U+FFFD for a malformed sequence.
        if marked.is_some_and(|it| it != UTF_8)
            && let Some(at) = memchr::memmem::find(chunk, "\u{fffd}".as_bytes())
        {
            send(&chunk[..at]);
            let cause = "is not valid UTF-16, which the input's byte-order mark declares";
            return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
        }
        if chunk.is_empty() || !send(chunk) {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_input_with_a_mark_is_decoded() {
        for (mut input, wanted, is_valid) in [
            (&b"a\0\xe9"[..], &b"a\0\xe9"[..], true),
            (b"\xef\xbb\xbf", b"", true),
            (b"\xef\xbb\xbf\xe9\xef\xbf\xbd", b"\xe9\xef\xbf\xbd", true),
            (b"\xfe\xff\x01\x41\0\n", "Ł\n".as_bytes(), true),
            (b"\xff\xfea\0\n\0\0\xd8\n\0", b"a\n", false),
            (b"\xff\xfea\0b", b"a", false),
            (b"\xff\xfe\0\0a\0\0\0", b"", false),
        ] {
            let mut found = Vec::new();
            let result = decode(&mut input, &mut |chunk| {
                found.extend_from_slice(chunk);
                true
            });
            assert_eq!((&found[..], result.is_ok()), (wanted, is_valid));
        }
    }

    #[test]
    fn a_short_first_line_is_passed_on_before_any_more_is_read() {
        for line in [&b"\n"[..], b"a\n", b"\xff\n"] {
            let mut input = line.chain(&b"more"[..]);
            decode(&mut input, &mut |chunk| chunk != line).unwrap();
            assert_eq!(input.into_inner().1, b"more");
        }
    }
}
