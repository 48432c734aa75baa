//! A buffered TCP connection and a parser, for protocols made of lines and length-prefixed
//! strings.

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const READ_BYTES: usize = 256 << 10;

/// How much is gathered before it is written.
const WRITE_BYTES: usize = 64 << 10;

pub struct BufferedSocket {
    socket: TcpStream,
    output: Vec<u8>,
    input: Vec<u8>,
    taken: usize,
}

impl BufferedSocket {
    pub async fn connect(address: &str) -> Result<Self> {
        let socket = TcpStream::connect(address).await.context(format!("reaching {address}"))?;
        socket.set_nodelay(true)?;
        Ok(Self { socket, output: Vec::new(), input: Vec::new(), taken: 0 })
    }

    pub fn put(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.output.extend_from_slice(bytes.as_ref());
        self
    }

    /// What has been put and is yet to be sent, to append to.
    pub fn output(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }

    pub fn put_number(&mut self, number: usize) -> &mut Self {
        if number >= 10 {
            self.put_number(number / 10);
        }
        self.put([b'0' + (number % 10) as u8])
    }

    pub async fn flush(&mut self) -> Result<()> {
        self.socket.write_all(&self.output).await?;
        self.output.clear();
        Ok(())
    }

    pub async fn flush_if_full(&mut self) -> Result<()> {
        if self.output.len() >= WRITE_BYTES { self.flush().await } else { Ok(()) }
    }

    /// Sends what has been put, and waits for more input.
    pub async fn fill(&mut self) -> Result<()> {
        self.flush().await?;
        self.input.drain(..std::mem::take(&mut self.taken));
        self.input.reserve(READ_BYTES);
        ensure!(self.socket.read_buf(&mut self.input).await? > 0, "the server hung up");
        Ok(())
    }

    /// Runs `parse` on the input, which it uses up only if it finds all that it needs.
    pub fn parse<'a, T>(
        &'a mut self,
        parse: impl FnOnce(&mut Input<'a>) -> Option<T>,
    ) -> Option<T> {
        let mut input = Input(&self.input[self.taken..]);
        let parsed = parse(&mut input)?;
        self.taken = self.input.len() - input.0.len();
        Some(parsed)
    }
}

/// What has arrived. Each method gives `None` if more must arrive first.
pub struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    pub fn peek(&self) -> &'a [u8] {
        self.0
    }

    pub fn bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    pub fn line(&mut self) -> Option<&'a [u8]> {
        self.counted(memchr::memchr(b'\r', self.0)?)
    }

    /// This many bytes, and the line end after them.
    pub fn counted(&mut self, length: usize) -> Option<&'a [u8]> {
        Some(&self.0.split_off(..length + 2)?[..length])
    }
}

/// The number that the digits in `text` make.
pub fn number(text: &[u8]) -> usize {
    let digits = text.iter().filter(|byte| byte.is_ascii_digit());
    digits.fold(0, |number, digit| number * 10 + usize::from(digit - b'0'))
}
