//! Queues frames without copying large bodies, and sends them with vectored writes. A partly sent
//! frame of records can be recalled or abandoned, so that a slow subscriber holds no memory. Every
//! wait here can be cancelled without losing a byte.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes};
use minicbor::Encode;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tp_proto::frame::{FrameKind, HEADER_BYTES, Header, RECORDS_WHOLE};
use tp_proto::record::Envelope;
use tp_proto::wire;

use crate::NetError;

const SLICES_PER_WRITE: usize = 256;

/// How much of a recalled frame stays queued, so that a flush waits for room in the socket.
const PROBE_BYTES: usize = 256;

static ZEROS: [u8; 16 << 10] = [0; 16 << 10];

/// The writing half of a connection. Its callers bound its queue, by flushing.
pub struct FrameWriter {
    socket: Box<dyn AsyncWrite + Send + Unpin>,
    buffers: VecDeque<Bytes>,
    queued_bytes: usize,
    /// How much of its body has been queued, if the frame at the back of the queue holds records.
    records_bytes: usize,
    /// How much of that body is yet to be queued, with its final byte.
    missing_bytes: usize,
}

impl FrameWriter {
    pub fn new(socket: impl AsyncWrite + Send + Unpin + 'static) -> Self {
        Self {
            socket: Box::new(socket),
            buffers: VecDeque::new(),
            queued_bytes: 0,
            records_bytes: 0,
            missing_bytes: 0,
        }
    }

    #[inline]
    pub fn queued_bytes(&self) -> usize {
        self.queued_bytes
    }

    /// Queues a request or a reply.
    pub fn queue(&mut self, message: &impl Encode<()>) {
        let mut frame = Vec::with_capacity(64);
        frame.resize(HEADER_BYTES, 0);
        wire::encode_into(message, &mut frame);
        let header = Header { kind: FrameKind::Message, length: frame.len() - HEADER_BYTES };
        frame[..HEADER_BYTES].copy_from_slice(&header.encode());
        self.push(frame.into());
    }

    /// Queues a publisher's batch.
    pub fn queue_batch(&mut self, envelope: &Envelope, batch: Bytes) {
        self.queue_with_header(&envelope.encode(), batch);
    }

    /// Queues a batch after any header, such as that of a bus batch.
    pub fn queue_with_header(&mut self, head: &[u8], batch: Bytes) {
        let header = Header { kind: FrameKind::Batch, length: head.len() + batch.len() };
        self.push([&header.encode()[..], head].concat().into());
        self.push(batch);
    }

    /// Queues whole records for a subscriber, as one frame.
    pub fn queue_records(&mut self, records: Vec<Bytes>) {
        self.begin_records(records.iter().map(Bytes::len).sum());
        self.continue_records(records);
    }

    /// Begins a frame for this many bytes of records. Nothing else may be queued until
    /// [`Self::continue_records`] has been given them all, or the frame has been abandoned.
    pub fn begin_records(&mut self, bytes: usize) {
        let header = Header { kind: FrameKind::Records, length: bytes + 1 };
        self.push(Bytes::copy_from_slice(&header.encode()));
        self.missing_bytes = header.length;
    }

    /// Queues the next bytes of the frame that has been begun, and ends it if they are its last.
    pub fn continue_records(&mut self, buffers: impl IntoIterator<Item = Bytes>) {
        let (records_before, queued_before) = (self.records_bytes, self.queued_bytes);
        buffers.into_iter().for_each(|buffer| self.push(buffer));
        self.missing_bytes -= self.queued_bytes - queued_before;
        if self.missing_bytes == 1 {
            self.push(Bytes::from_static(&[RECORDS_WHOLE]));
            self.missing_bytes = 0;
        }
        self.records_bytes = records_before + (self.queued_bytes - queued_before);
    }

    /// How many bytes of records the frame that has been begun still needs.
    pub fn records_missing(&self) -> usize {
        self.missing_bytes.saturating_sub(1)
    }

    /// Drops the unwritten part of the last frame of records, which must be supplied again.
    pub fn recall_records(&mut self) {
        let unsent = self.take_unsent_records();
        let probe = unsent.iter().flat_map(|buffer| buffer.iter().copied()).take(PROBE_BYTES);
        self.continue_records([probe.collect()]);
    }

    /// Drops the unwritten part of the last frame of records and pads it with zeros, so that the
    /// subscriber ignores the whole frame. Returns false if it was already written.
    pub fn abandon_records(&mut self) -> bool {
        self.take_unsent_records();
        let unsent = std::mem::take(&mut self.missing_bytes);
        for start in (0..unsent).step_by(ZEROS.len()) {
            self.push(Bytes::from_static(&ZEROS[..ZEROS.len().min(unsent - start)]));
        }
        unsent > 0
    }

    /// Writes once, as much of the queue as the socket takes.
    pub async fn advance(&mut self) -> Result<(), NetError> {
        if !self.buffers.is_empty() {
            let buffers = self.buffers.iter().take(SLICES_PER_WRITE);
            let slices: Vec<_> = buffers.map(|buffer| IoSlice::new(buffer)).collect();
            match self.socket.write_vectored(&slices).await? {
                0 => return Err(NetError::Closed),
                written => self.consume(written),
            }
        }
        Ok(())
    }

    /// Writes the whole queue.
    pub async fn flush(&mut self) -> Result<(), NetError> {
        while self.queued_bytes > 0 {
            self.advance().await?;
        }
        Ok(self.socket.flush().await?)
    }

    /// Queues a request or a reply, and flushes.
    pub async fn send(&mut self, message: &impl Encode<()>) -> Result<(), NetError> {
        self.queue(message);
        self.flush().await
    }

    /// Flushes, and tells the other end that no more is coming.
    pub async fn shutdown(&mut self) -> Result<(), NetError> {
        self.flush().await?;
        Ok(self.socket.shutdown().await?)
    }

    fn take_unsent_records(&mut self) -> VecDeque<Bytes> {
        let bytes = std::mem::take(&mut self.records_bytes).min(self.queued_bytes);
        let (kept, mut unsent) = (self.queued_bytes - bytes, VecDeque::new());
        while self.queued_bytes > kept {
            let Some(buffer) = self.buffers.pop_back() else { break };
            self.queued_bytes -= buffer.len();
            unsent.push_front(buffer);
        }
        self.missing_bytes += bytes;
        unsent
    }

    fn push(&mut self, buffer: Bytes) {
        self.records_bytes = 0;
        if !buffer.is_empty() {
            self.queued_bytes += buffer.len();
            self.buffers.push_back(buffer);
        }
    }

    fn consume(&mut self, mut written: usize) {
        self.queued_bytes -= written;
        while let Some(front) = self.buffers.front_mut() {
            if written < front.len() {
                return front.advance(written);
            }
            written -= front.len();
            self.buffers.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use tp_proto::wire::Reply;

    use super::*;
    use crate::FrameReader;

    #[tokio::test]
    async fn records_recalled_at_any_byte_go_on_from_where_they_stopped() {
        let records = Bytes::from_iter((0..2 * PROBE_BYTES).map(|it| (it % 251) as u8));
        for sent in 1..=HEADER_BYTES + records.len() + 1 {
            let (ours, theirs) = tokio::io::duplex(sent);
            let (mut writer, mut reader) = (FrameWriter::new(ours), FrameReader::new(theirs));
            writer.queue_records(vec![records.slice(..9), records.slice(9..)]);
            writer.advance().await.unwrap();
            writer.recall_records();
            assert!(writer.queued_bytes() <= HEADER_BYTES + PROBE_BYTES + 1);
            writer.continue_records([records.slice(records.len() - writer.records_missing()..)]);
            let (_, frame) = tokio::join!(writer.flush(), reader.next(9999));
            assert_eq!(frame.unwrap().into_records(), records);
        }
    }

    #[tokio::test]
    async fn records_abandoned_at_any_byte_are_ignored_and_the_next_frame_is_whole() {
        let records = || vec![Bytes::from_static(b"first"), Bytes::from_static(b"second")];
        let frame_bytes = HEADER_BYTES + 12;
        for sent in 1..=frame_bytes {
            let (ours, theirs) = tokio::io::duplex(sent);
            let (mut writer, mut reader) = (FrameWriter::new(ours), FrameReader::new(theirs));
            writer.queue_records(records());
            writer.advance().await.unwrap();
            assert_eq!(writer.abandon_records(), sent < frame_bytes);
            let read = async { (reader.next(99).await.unwrap(), reader.next(99).await.unwrap()) };
            let (_, (first, second)) = tokio::join!(writer.send(&Reply::Heartbeat(None)), read);
            let expected = if sent < frame_bytes { "" } else { "firstsecond" };
            assert_eq!(first.into_records(), expected);
            assert_eq!(second.message::<Reply>().unwrap(), Reply::Heartbeat(None));
        }
    }
}
