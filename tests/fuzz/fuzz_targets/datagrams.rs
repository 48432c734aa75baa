//! Fuzzes the bus's datagrams. Any that can be decoded must survive being encoded again. Two real
//! daemons also talk while their datagrams are mutated, sealed again, dropped and repeated. Neither
//! may panic, spin, pass its bounds on memory, or deliver an invalid bus batch.

#![no_main]

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use tp_bus::protocol::{Event, HELD_BYTES, Protocol, Settings};
use tp_fuzz::edits::edit;
use tp_proto::batch::{BatchBuilder, BatchDecoder, Encoding, Entry};
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::{DaemonId, Inbox, Scope, datagram};
use tp_proto::time::Timestamp;

const IDS: [DaemonId; 2] = [DaemonId(1), DaemonId(2)];

const SETTINGS: Settings = Settings {
    everyone: SocketAddrV4::new(Ipv4Addr::BROADCAST, 1),
    datagram_bytes: 548,
    buffer_bytes: 64 << 10,
    reliability: Duration::from_secs(2),
    reliability_bytes: 64 << 10,
};

/// No daemon has so much to do at one instant.
const MOST_TURNS: usize = 1000;

/// Older datagrams are lost, which keeps a run short.
const MOST_IN_FLIGHT: usize = 64;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    round_trip(data);
    let (mut input, mut pair) = (Unstructured::new(data), Pair::new());
    while !input.is_empty() && pair.act(&mut input).is_ok() {}
});

fn round_trip(bytes: &[u8]) {
    let mut sealed = bytes.to_vec();
    datagram::seal(&mut sealed);
    let Ok((head, body)) = datagram::decode(&sealed) else { return };
    let mut again = Vec::new();
    head.encode(&body, &mut again);
    assert_eq!(datagram::decode(&again), Ok((head, body)));
}

fn bus_batch(to: Option<DaemonId>, payload_bytes: usize) -> BusBatch {
    let topic = to.map_or("A".into(), |daemon| Inbox { daemon, ..Inbox::default() }.to_string());
    let (topic, time, payload) =
        (topic.as_bytes(), Timestamp::from_nanos(0), &vec![7; payload_bytes]);
    let mut builder = BatchBuilder::default();
    builder
        .push(&Entry { topic, origin: b"o", id: 1, time, encoding: Encoding::RAW, payload })
        .unwrap();
    BusBatch::new(1, None, &builder.finish().0)
}

struct Pair {
    daemons: [Protocol; 2],
    /// What each has sent, and the other has yet to get.
    in_flight: [VecDeque<Vec<u8>>; 2],
    now: Duration,
}

impl Pair {
    /// The two have met.
    fn new() -> Self {
        let daemons = IDS.map(|id| Protocol::new(id, SETTINGS, [id.0; 2]));
        let mut pair = Self { daemons, in_flight: Default::default(), now: Duration::ZERO };
        for side in [0, 1].repeat(4) {
            pair.run(side);
            pair.deliver_all(side);
        }
        pair
    }

    fn act(&mut self, input: &mut Unstructured<'_>) -> Result<()> {
        let choice = input.arbitrary::<u8>()?;
        let side = usize::from(choice & 1);
        match (choice >> 1) % 16 {
            0..3 => self.deliver_all(side),
            3 => self.in_flight[side].make_contiguous().reverse(),
            4 => drop(self.in_flight[side].pop_front()),
            5..7 => self.now += Duration::from_micros(1 << input.int_in_range(8..=22)?),
            7..10 => {
                let to = input.arbitrary::<bool>()?.then_some(IDS[1 - side]);
                let size = *input.choose(&[0, 100, 500, 1500, 20_000, 140_000])?;
                if self.daemons[side].has_room() {
                    self.daemons[side].publish(to, bus_batch(to, size), self.now);
                }
            }
            10 if input.arbitrary::<u8>()? == 1 => self.daemons[side].stop(self.now),
            _ => self.forge(side, input)?,
        }
        (0..2).for_each(|side| self.run(side));
        Ok(())
    }

    /// Delivers a changed copy of a real datagram, which has the right nonce or cookie.
    fn forge(&mut self, side: usize, input: &mut Unstructured<'_>) -> Result<()> {
        let Some(mut bytes) = self.in_flight[side].front().cloned() else { return Ok(()) };
        for _ in 0..input.int_in_range(0..=3)? {
            if input.arbitrary()? {
                edit(input, &mut bytes)?;
            } else if let Some(field) = bytes.as_chunks_mut().0.get_mut(input.int_in_range(1..=9)?)
            {
                let base = *input.choose(&[u64::from_le_bytes(*field), 0, 1 << 62])?;
                *field = base.wrapping_add_signed(input.arbitrary::<i8>()?.into()).to_le_bytes();
            }
        }
        round_trip(&bytes);
        datagram::seal(&mut bytes);
        self.deliver(side, &bytes);
        Ok(())
    }

    fn deliver_all(&mut self, side: usize) {
        while let Some(bytes) = self.in_flight[side].pop_front() {
            self.deliver(side, &bytes);
        }
    }

    fn deliver(&mut self, side: usize, bytes: &[u8]) {
        let from = SocketAddrV4::new(Ipv4Addr::LOCALHOST, side as u16);
        self.daemons[1 - side].handle_datagram(from, bytes, self.now);
        assert!(self.daemons[1 - side].held_bytes() <= HELD_BYTES);
    }

    fn run(&mut self, side: usize) {
        let (daemon, in_flight) = (&mut self.daemons[side], &mut self.in_flight[side]);
        let rests = |_| {
            daemon.advance(self.now);
            daemon.deadline().is_none_or(|due| due > self.now)
        };
        assert!((0..MOST_TURNS).any(rests), "it spins");
        while let Some(transmit) = daemon.poll_transmit() {
            in_flight.extend(transmit.bytes.chunks(SETTINGS.datagram_bytes).map(<[u8]>::to_vec));
        }
        in_flight.drain(..in_flight.len().saturating_sub(MOST_IN_FLIGHT));
        while let Some(event) = daemon.poll_event() {
            if let Event::BusBatch(channel, _, bus_batch) = event {
                let scope =
                    if channel.is_direct { Scope::Daemon(IDS[side]) } else { Scope::Everywhere };
                assert_eq!(bus_batch.validate_foreign(&mut BatchDecoder::default()), Ok(scope));
            }
        }
        daemon.is_finished(self.now);
        assert!(daemon.stats(self.now).kept_bytes <= SETTINGS.reliability_bytes as u64);
    }
}
