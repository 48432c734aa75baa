//! One direction of a local connection, as a byte stream: a ring, and a doorbell for when it is
//! empty or full.

use std::io::{self, IoSlice};
use std::os::fd::OwnedFd;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::coop::poll_proceed;
use tokio::task::yield_now;

use super::doorbell::Doorbell;
use super::ring::{CAPACITY, Ring, Word};

/// Either end of a pipe. An end only reads, or only writes.
pub(super) struct Pipe {
    ring: Ring,
    doorbell: Doorbell,
    is_closed: bool,
    /// How long it polls the ring before it sleeps, and since when it has.
    spin: Duration,
    idle_since: Option<Instant>,
    pub permit: Option<OwnedSemaphorePermit>,
}

impl Pipe {
    pub fn open(memory: &OwnedFd, doorbell: Doorbell, spin: Duration) -> io::Result<Self> {
        let ring = Ring::map(memory)?;
        Ok(Self { ring, doorbell, is_closed: false, spin, idle_since: None, permit: None })
    }

    /// Ready once `amount` is not 0, or the other end has gone.
    fn poll_wait(
        &mut self,
        context: &mut Context<'_>,
        sleeps: Word,
        amount: fn(&Ring) -> io::Result<usize>,
    ) -> Poll<io::Result<()>> {
        // An old wake-up may be waiting. A flood of them gets no more than its turn.
        for _ in 0..3 {
            if amount(&self.ring)? > 0 || self.is_closed {
                self.ring.set_sleeping(sleeps, false);
                self.idle_since = None;
                return Poll::Ready(Ok(()));
            }
            if !self.spin.is_zero()
                && self.idle_since.get_or_insert_with(Instant::now).elapsed() < self.spin
            {
                break;
            }
            self.ring.set_sleeping(sleeps, true);
            if amount(&self.ring)? == 0 {
                self.is_closed = ready!(self.doorbell.poll_wait(context))?;
            }
        }
        // Unlike waking itself, this lets the runtime's other work go first.
        let _ = pin!(yield_now()).poll(context);
        Poll::Pending
    }

    fn wake(&self, sleeps: Word) {
        if self.ring.take_sleeper(sleeps) {
            self.doorbell.ring();
        }
    }
}

impl AsyncRead for Pipe {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let turn = ready!(poll_proceed(context));
        ready!(self.poll_wait(context, Word::ReaderSleeps, Ring::waiting))?;
        turn.made_progress();
        // A writer is woken only once it has much room, so that the two seldom trade places.
        if self.ring.read(out)? <= CAPACITY / 2 {
            self.wake(Word::WriterSleeps);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Pipe {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let turn = ready!(poll_proceed(context));
        ready!(self.poll_wait(context, Word::WriterSleeps, Ring::room))?;
        if self.is_closed || self.doorbell.is_closed(context) {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        turn.made_progress();
        let written = self.ring.write(parts)?;
        self.wake(Word::ReaderSleeps);
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.doorbell.close())
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;
    use crate::local::ring;

    /// A reader and a writer.
    fn ends(server_reads: bool, spin: Duration) -> [Pipe; 2] {
        let (memory, (server, client)) = (ring::create().unwrap(), Doorbell::create().unwrap());
        let mut doorbells = [Doorbell::for_client(client).unwrap(), server];
        doorbells.rotate_left(server_reads.into());
        doorbells.map(|it| Pipe::open(&memory, it, spin).unwrap())
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn every_byte_arrives_in_order_even_after_the_writer_has_gone() {
        for (server_reads, spin) in [(false, 0), (true, 0), (false, 20), (true, 20)] {
            let spin = Duration::from_micros(spin);
            let ([mut reader, mut writer], mut random) =
                (ends(server_reads, spin), fastrand::Rng::with_seed(1));
            let sent = Vec::from_iter((0..8 * CAPACITY).map(|it| (it % 251) as u8));
            let mut rest = bytes::Bytes::from(sent.clone());
            tokio::spawn(async move {
                while !rest.is_empty() {
                    let most = if random.u8(..) == 0 { 2 * CAPACITY } else { 40 };
                    let part = rest.split_to(random.usize(..most).min(rest.len()));
                    writer.write_all(&part).await.unwrap();
                }
            });
            let mut received = Vec::new();
            reader.read_to_end(&mut received).await.unwrap();
            assert!(received == sent);
        }
    }

    #[tokio::test]
    async fn a_writer_that_waits_for_room_fails_when_the_reader_goes() {
        for server_reads in [false, true] {
            let ([reader, mut writer], bytes) =
                (ends(server_reads, Duration::ZERO), vec![0; CAPACITY + 1]);
            let (written, ()) = tokio::join!(writer.write_all(&bytes), async { drop(reader) });
            assert_eq!(written.unwrap_err().kind(), io::ErrorKind::BrokenPipe);
        }
    }
}
