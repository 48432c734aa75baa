//! A link's TCP connection: frames arrive in order, after a delay and at a rate, or not at all.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::{Buf, Bytes};
use tp_bus::parts::{LinkHandle, Outgoing};
use tp_proto::bus::DaemonId;
use tp_proto::bus::route::{RouteFragment, RouteMessage};
use tp_proto::wire;

use super::daemon::{Daemon, messages};
use super::plan::Route;

/// What the sockets of a connection hold, each way.
const BUFFER_BYTES: usize = 64 << 10;

struct Frame {
    arrives: Duration,
    is_message: bool,
    bytes: Bytes,
}

/// From one end to the other.
#[derive(Default)]
pub struct Way {
    frames: VecDeque<Frame>,
    free: Duration,
    /// The daemon that this end believes itself connected to, and the last that it was.
    pub peer: Option<DaemonId>,
    pub last_peer: Option<DaemonId>,
    pub handle: LinkHandle,
    /// The frames that it has sent, other than keep-alives, and the messages in them.
    pub frames_sent: u64,
    pub messages_sent: u64,
}

pub struct Wire {
    pub ways: [Way; 2],
    pub delay: Duration,
    pub bytes_per_second: f64,
    /// Whether no new connection can be made.
    pub is_cut: bool,
    /// Until then nothing arrives, and nothing is lost.
    pub stalled_until: Duration,
    /// When each end notices that the connection has broken, if it has.
    pub broken: Option<[Duration; 2]>,
}

impl Wire {
    pub fn new(delay: Duration) -> Self {
        let (ways, stalled_until, broken) =
            (Default::default(), Duration::ZERO, Some([Duration::ZERO; 2]));
        Self { ways, delay, bytes_per_second: 1e8, is_cut: false, stalled_until, broken }
    }

    /// What is on its way is lost.
    pub fn snap(&mut self, noticed: [Duration; 2]) {
        self.ways.iter_mut().for_each(|it| it.frames.clear());
        self.broken.get_or_insert(noticed);
    }

    /// Takes what one end has to send, and checks that the route allows it.
    pub fn send(&mut self, end: usize, daemon: &mut Daemon, route: &Route, time: Duration) {
        let way = &mut self.ways[end];
        while let Some(peer) = way.peer
            && way.frames.iter().map(|it| it.bytes.len()).sum::<usize>() < BUFFER_BYTES
            && let Some(outgoing) = daemon.with_routes(time, |it, now| it.poll_outgoing(peer, now))
        {
            let mut bytes = Vec::new();
            match &outgoing {
                Outgoing::RouteMessage(message) => wire::encode_into(message, &mut bytes),
                Outgoing::Fragments(parts) => bytes = parts.concat(),
            }
            let (is_message, bytes) =
                (matches!(outgoing, Outgoing::RouteMessage(_)), Bytes::from(bytes));
            way.frames_sent +=
                u64::from(!matches!(outgoing, Outgoing::RouteMessage(RouteMessage::Received(_))));
            for subject in subjects(bytes.clone()).filter(|_| !is_message) {
                way.messages_sent += 1;
                assert!(
                    subject.starts_with('_') || route.allows(end, &subject),
                    "{subject} crossed"
                );
            }
            way.free = way.free.max(time)
                + Duration::from_secs_f64(bytes.len() as f64 / self.bytes_per_second);
            // Writes to a broken connection go nowhere.
            if self.broken.is_none() {
                way.frames.push_back(Frame { arrives: way.free + self.delay, is_message, bytes });
            }
        }
    }

    /// Returns one end what has arrived from the other.
    pub fn receive(&mut self, end: usize, daemon: &mut Daemon, time: Duration) {
        let Some(peer) = self.ways[end].peer.filter(|_| time >= self.stalled_until) else { return };
        let frames = &mut self.ways[1 - end].frames;
        while let Some(frame) =
            frames.pop_front_if(|it| it.arrives <= time && (it.is_message || daemon.has_room()))
        {
            let handled = match frame.is_message {
                true => daemon.with_routes(time, |it, now| {
                    it.handle_message(peer, wire::decode(&frame.bytes).unwrap(), now)
                }),
                false => daemon.exchange.handle_fragments(peer, frame.bytes, time - daemon.started),
            };
            handled.unwrap();
        }
    }
}

/// The subjects in a frame of fragments. It is read only as they are asked for.
fn subjects(mut frame: Bytes) -> impl Iterator<Item = String> {
    frame.advance(frame.len().min(size_of::<u64>()));
    let fragments = std::iter::from_fn(move || RouteFragment::split_from(&mut frame).ok());
    fragments
        .flat_map(|it| it.bus_batch().map(messages).unwrap_or_default())
        .map(|(.., subject)| subject)
}
