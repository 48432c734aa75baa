//! Malformed, foreign and forged datagrams, fed straight to one state machine.

use std::time::Duration;

use tp_bus::protocol::{
    Departure, Event, HELD_BYTES, MAX_SOURCES, Peer, Protocol, REPAIR_BURST, REPAIRS_PER_SECOND,
};
use tp_proto::bus::DaemonId;
use tp_proto::bus::bus_batch::{self, BusBatch};
use tp_proto::bus::datagram::{
    self, Body, Data, Head, Heartbeat, Join, Place, Resume, Status, Welcome,
};
use tp_proto::bus::stats::NetworkCounts;

use crate::cluster::SETTINGS;
use crate::daemon::Load;
use crate::network::address;
use crate::{millis, seconds};

const OWN: DaemonId = DaemonId(u64::MAX);

fn peer(number: usize) -> Peer {
    Peer { id: DaemonId(number as u64), address: address(number) }
}

fn encode(from: Peer, body: &Body<'_>) -> Vec<u8> {
    let (to, mut bytes) =
        ((!matches!(body, Body::Data(_) | Body::Heartbeat(_))).then_some(OWN), Vec::new());
    Head { from: from.id, to, channel: 0 }.encode(body, &mut bytes);
    bytes
}

fn welcome(nonce: u64) -> Body<'static> {
    let (place, reliability_micros) = (Place::default(), 60_000_000);
    Body::Welcome(Welcome {
        nonce,
        cookie: 1,
        place,
        reliability_micros,
        datagram_bytes: 1472,
        has_lost: false,
    })
}

/// A batch as it lies in a channel.
fn numbered(number: u64, bus_batch: &BusBatch) -> Vec<u8> {
    [&number.to_le_bytes()[..], bus_batch.bytes()].concat()
}

struct Target {
    protocol: Protocol,
    now: Duration,
    events: Vec<Event>,
}

impl Target {
    fn new() -> Self {
        Self { protocol: Protocol::new(OWN, SETTINGS, [1, 2]), now: seconds(1), events: Vec::new() }
    }

    /// It has sent about 7,000 datagrams.
    fn with_window() -> Self {
        let mut target = Self::new();
        target.protocol.publish(None, Load::new(1, 10 << 20).bus_batch(0), target.now);
        target.run();
        target
    }

    /// Does all that is due, and returns the datagrams that it sends.
    fn run(&mut self) -> Vec<Vec<u8>> {
        while self.protocol.deadline().is_some_and(|due| due <= self.now) {
            self.protocol.advance(self.now);
        }
        self.events.extend(std::iter::from_fn(|| self.protocol.poll_event()));
        let transmits: Vec<_> = std::iter::from_fn(|| self.protocol.poll_transmit()).collect();
        transmits
            .iter()
            .flat_map(|it| it.bytes.chunks(SETTINGS.datagram_bytes))
            .map(<[u8]>::to_vec)
            .collect()
    }

    fn feed(&mut self, from: Peer, body: &Body<'_>) -> Vec<Vec<u8>> {
        self.protocol.handle_datagram(from.address, &encode(from, body), self.now);
        self.run()
    }

    /// Has it join a sender, and returns its nonce.
    fn meet(&mut self, sender: Peer) -> u64 {
        let sent = self.feed(sender, &Body::Heartbeat(Heartbeat::default()));
        let nonce = sent.iter().find_map(|it| match datagram::decode(it) {
            Ok((_, Body::Join(join))) => Some(join.nonce),
            _ => None,
        });
        self.feed(sender, &welcome(nonce.unwrap()));
        nonce.unwrap()
    }

    /// Has it welcome a receiver, and returns the cookie.
    fn admit(&mut self, receiver: Peer) -> u64 {
        let sent =
            self.feed(receiver, &Body::Join(Join { nonce: 1, listened_micros: 0, first: 0 }));
        let Ok((_, Body::Welcome(welcome))) = datagram::decode(&sent[0]) else {
            panic!("no welcome")
        };
        welcome.cookie
    }

    fn counts(&self) -> NetworkCounts {
        self.protocol.stats(self.now).counts
    }
}

fn ask_for_all(cookie: u64, serial: u64) -> Body<'static> {
    Body::Status(Status {
        cookie,
        serial,
        gaps: std::iter::once(0..65_535).collect(),
        ..Status::default()
    })
}

#[test]
fn malformed_and_foreign_datagrams_are_dropped_and_counted() {
    let mut target = Target::new();
    target.run();
    let sound = encode(peer(1), &Body::Data(Data { sequence: 0, start: Some(0), bytes: b"abc" }));
    let changed = |offset: usize, bytes: &[u8]| {
        let mut datagram = sound.clone();
        datagram[offset..][..bytes.len()].copy_from_slice(bytes);
        datagram::seal(&mut datagram);
        datagram
    };
    let mut bad: Vec<_> = (0..sound.len()).map(|length| sound[..length].to_vec()).collect();
    bad.extend([
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        encode(peer(1), &Body::Data(Data { sequence: 0, start: None, bytes: &[0; 9000] })),
        encode(peer(1), &Body::Heartbeat(Heartbeat { oldest: 1, ..Heartbeat::default() })),
    ]);
    // The version, kind, start, channel, sender, addressee and sequence number.
    let changes: [(_, &[u8]); 7] =
        [(3, &[2]), (8, &[7]), (10, &[3]), (12, &[1]), (16, &[0]), (24, &[9]), (32, &[255; 8])];
    bad.extend(changes.map(|(offset, bytes)| changed(offset, bytes)));
    bad.push(changed(12, &[[1, 0, 0, 0]; 5].concat()));

    bad.iter().for_each(|it| target.protocol.handle_datagram(address(1), it, target.now));
    assert_eq!((target.run(), &target.events), (vec![], &vec![]));
    assert_eq!(
        target.counts(),
        NetworkCounts { rejected: bad.len() as u64, ..NetworkCounts::default() }
    );
}

#[test]
fn what_claims_to_be_a_senders_needs_its_address_and_the_nonce() {
    let mut target = Target::new();
    let (sender, nonce) = (peer(1), target.meet(peer(1)));
    let elsewhere = Peer { address: address(2), ..sender };
    let bytes = numbered(0, &Load::new(1, 10).bus_batch(0));
    let data = Body::Data(Data { sequence: 0, start: Some(0), bytes: &bytes });
    let resume =
        |nonce| Body::Resume(Resume { nonce, serial: 1, place: Place { sequence: 9, message: 9 } });
    target.feed(elsewhere, &data);
    target.feed(elsewhere, &Body::Heartbeat(Heartbeat { is_last: true, ..Heartbeat::default() }));
    target.feed(elsewhere, &resume(nonce));
    target.feed(sender, &resume(nonce ^ 1));
    target.feed(sender, &welcome(nonce ^ 1));
    target.feed(peer(3), &welcome(nonce));
    assert_eq!((target.counts().rejected, &target.events[..]), (6, &[Event::Arrived(sender)][..]));
    target.feed(sender, &data);
    assert!(matches!(target.events[1..], [Event::BusBatch(..)]));
}

#[test]
fn senders_that_never_answer_take_no_memory_and_keep_no_one_out() {
    let (mut target, forged) = (Target::new(), 3 * MAX_SOURCES);
    for number in 1..=forged {
        target
            .feed(peer(number), &Body::Data(Data { sequence: 5, start: None, bytes: &[1; 1400] }));
    }
    assert_eq!(
        (target.protocol.held_bytes(), target.counts().rejected),
        (0, 2 * MAX_SOURCES as u64)
    );
    let mut answers = 0;
    for _ in 0..100 {
        target.now += millis(100);
        answers += target.run().len();
    }
    assert!(answers <= 4 * MAX_SOURCES && target.events.is_empty());
    target.meet(peer(forged + 1));
    assert_eq!(target.events, [Event::Arrived(peer(forged + 1))]);
}

#[test]
fn a_claim_of_a_huge_bus_batch_or_a_huge_gap_takes_no_memory_on_its_word() {
    let mut target = Target::new();
    target.meet(peer(1));
    let head =
        [&[0; 8][..], &BusBatch::head(1, None, bus_batch::MAX_BYTES - bus_batch::HEAD_BYTES), &[0]]
            .concat();
    target.feed(peer(1), &Body::Data(Data { sequence: 0, start: Some(0), bytes: &head }));
    target.feed(peer(1), &Body::Data(Data { sequence: 1 << 60, start: None, bytes: &[0; 1400] }));
    target.now += millis(1);
    let sent =
        target.feed(peer(1), &Body::Heartbeat(Heartbeat { next: 1 << 61, ..Heartbeat::default() }));
    assert!(target.protocol.held_bytes() <= 32 << 10 && sent.len() <= 2);
}

#[test]
fn early_datagrams_stay_within_one_bound_however_many_send_them() {
    let (mut target, mut most) = (Target::new(), 0);
    for sender in (1..5).map(peer) {
        target.meet(sender);
        for sequence in 1..1200 {
            target.feed(sender, &Body::Data(Data { sequence, start: None, bytes: &[0; 8900] }));
            most = most.max(target.protocol.held_bytes());
        }
    }
    assert!((HELD_BYTES / 2..=HELD_BYTES).contains(&most), "{most}");
}

#[test]
fn data_that_makes_no_sense_is_counted_and_its_channel_goes_on() {
    let sound = Load::new(1, 10).bus_batch(0);
    let for_another = Load { to: Some(DaemonId(7)), ..Load::new(1, 10) }.bus_batch(0);
    for bytes in [
        vec![255; 100],
        numbered(1, &sound),
        numbered(0, &for_another),
        numbered(0, &BusBatch::new(1, None, b"x")),
    ] {
        let mut target = Target::new();
        let nonce = target.meet(peer(1));
        let sent =
            target.feed(peer(1), &Body::Data(Data { sequence: 0, start: Some(0), bytes: &bytes }));
        let Ok((_, Body::Status(status))) = datagram::decode(&sent[0]) else { panic!("no status") };
        assert!(status.is_damaged && target.counts().rejected == 1);

        let place = Place { sequence: 1, message: 1 };
        target.feed(peer(1), &Body::Resume(Resume { nonce, serial: status.serial, place }));
        target.feed(
            peer(1),
            &Body::Data(Data { sequence: 1, start: Some(0), bytes: &numbered(1, &sound) }),
        );
        assert!(matches!(target.events[1..], [Event::Loss(_, Some(1)), Event::BusBatch(..)]));
    }
}

#[test]
fn a_datagram_that_is_read_again_gives_none_of_its_bus_batches_twice() {
    let mut target = Target::new();
    target.meet(peer(1));
    let batches = [Load::new(1, 10).bus_batch(0), Load::new(1, 2000).bus_batch(1)];
    let bytes = [numbered(0, &batches[0]), numbered(1, &batches[1])].concat();
    let first = Body::Data(Data { sequence: 0, start: Some(0), bytes: &bytes[..1432] });
    target.feed(peer(1), &first);
    // The half of a batch is let go when its sender falls silent.
    target.now += seconds(61);
    target.run();
    assert_eq!(target.protocol.held_bytes(), 0);
    target.feed(peer(1), &first);
    target.feed(peer(1), &Body::Data(Data { sequence: 1, start: None, bytes: &bytes[1432..] }));
    let given = target
        .events
        .iter()
        .filter_map(|it| if let Event::BusBatch(_, _, it) = it { Some(it) } else { None });
    assert!(given.eq(&batches));
}

#[test]
fn a_forged_stop_is_undone_by_the_senders_own_heartbeats() {
    let mut target = Target::new();
    target.meet(peer(1));
    target.feed(peer(1), &Body::Heartbeat(Heartbeat { is_last: true, ..Heartbeat::default() }));
    target.now += seconds(6);
    target.feed(peer(1), &Body::Heartbeat(Heartbeat::default()));
    assert_eq!(
        target.events[1..],
        [Event::Left(peer(1), Departure::Stopped), Event::Arrived(peer(1))]
    );
}

#[test]
fn a_request_for_repairs_needs_the_cookie_of_its_address_and_works_once() {
    let mut target = Target::with_window();
    let cookie = target.admit(peer(1));
    assert!(target.feed(peer(1), &ask_for_all(cookie ^ 1, 1)).is_empty());
    assert!(
        target.feed(Peer { address: address(2), ..peer(1) }, &ask_for_all(cookie, 1)).is_empty()
    );
    assert!(target.feed(Peer { id: DaemonId(2), ..peer(1) }, &ask_for_all(cookie, 1)).is_empty());
    assert_eq!((target.counts().rejected, target.protocol.stats(target.now).peers), (3, vec![]));

    let repairs = target.feed(peer(1), &ask_for_all(cookie, 1)).len() as u64;
    target.now += millis(500);
    target.feed(peer(1), &ask_for_all(cookie, 1));
    assert!(repairs > 0 && target.counts().repairs == repairs);
}

#[test]
fn receivers_that_ask_for_everything_again_and_again_get_only_the_allowance() {
    let mut target = Target::with_window();
    for serial in 1..=3000 {
        target.now += millis(1);
        // Each is replaced before it can be isolated.
        let receiver = peer(1 + serial as usize / 100);
        let cookie = target.admit(receiver);
        target.feed(receiver, &ask_for_all(cookie, serial));
    }
    let counts = target.counts();
    assert!(counts.repairs as f64 <= REPAIR_BURST + 3.0 * REPAIRS_PER_SECOND, "{counts:?}");
    assert!(counts.repairs as f64 > REPAIR_BURST && counts.repairs_refused > 0, "{counts:?}");
}

#[test]
fn a_time_that_was_read_a_while_ago_does_no_harm() {
    let mut target = Target::new();
    target.meet(peer(1));
    let load = Load { to: Some(peer(1).id), ..Load::new(1, 10) };
    assert!(target.protocol.publish(load.to, load.bus_batch(0), seconds(2)));
    target.protocol.stop(seconds(3));
    target.protocol.advance(seconds(1));
    assert!(!target.protocol.is_finished(seconds(1)));
}
