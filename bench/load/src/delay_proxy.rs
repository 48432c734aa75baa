//! A TCP proxy on loopback that delays every byte, to simulate a long-distance link.
//!
//! It reads as fast as it can, so it delays the application's data and not TCP's own
//! acknowledgements.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::args::Args;

const CHUNK_BYTES: usize = 256 << 10;

/// The most that one direction holds.
const MAX_CHUNKS: usize = 4096;

/// Prints its address, and proxies each connection until it is killed.
pub fn serve(args: &Args) -> Result<Value> {
    let delay = Duration::from_millis(args.delay_millis.context("give --delay-millis")?);
    let listener = TcpListener::bind("127.0.0.1:0")?;
    eprintln!("listening on {}", listener.local_addr()?);
    loop {
        let (client, server) = (listener.accept()?.0, TcpStream::connect(&args.address)?);
        for (from, to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
            thread::spawn(move || forward(&from, &to, delay));
        }
    }
}

/// Forwards one direction of a connection until it closes.
pub fn forward(mut from: &TcpStream, mut to: &TcpStream, delay: Duration) -> io::Result<()> {
    to.set_nodelay(true)?;
    let ((queue, arrivals), (spent, spare)) = (mpsc::sync_channel(MAX_CHUNKS), mpsc::channel());
    thread::scope(|scope| {
        scope.spawn(move || {
            loop {
                let mut chunk = spare.try_recv().unwrap_or_else(|_| vec![0; CHUNK_BYTES]);
                let Ok(length @ 1..) = from.read(&mut chunk) else { break };
                if queue.send((Instant::now() + delay, chunk, length)).is_err() {
                    break;
                }
            }
        });
        for (due, chunk, length) in arrivals {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&chunk[..length])?;
            let _ = spent.send(chunk);
        }
        to.shutdown(Shutdown::Write)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_come_out_as_they_went_in_and_no_sooner_than_the_delay() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let [(mut input, from), (mut output, to)] = [(); 2].map(|()| {
            let outer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            (outer, listener.accept().unwrap().0)
        });
        let (delay, mut sent) = (Duration::from_millis(50), vec![0; 4 * CHUNK_BYTES]);
        fastrand::Rng::with_seed(1).fill(&mut sent);
        thread::spawn(move || forward(&from, &to, delay));
        let (began, mut received) = (Instant::now(), Vec::new());
        input.write_all(&sent).unwrap();
        drop(input);
        output.peek(&mut [0]).unwrap();
        assert!(began.elapsed() >= delay);
        output.read_to_end(&mut received).unwrap();
        assert!(received == sent);
    }
}
