//! Fuzzes the control messages of queue groups. A peer sends each part of the input to a real daemon
//! that has a member and a publisher. The member must never be given one of its messages twice.

#![no_main]

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use tp_bus::parts::{Client, Exchange, NextFrame, Permissions};
use tp_bus::protocol::{Protocol, Settings};
use tp_proto::batch;
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::queue::QueueMessage;
use tp_proto::bus::{DaemonId, Inbox};

const DAEMON: DaemonId = DaemonId(1);

fn address(port: u16) -> SocketAddrV4 {
    SocketAddrV4::new(Ipv4Addr::LOCALHOST, port)
}

fn protocol(id: DaemonId) -> Protocol {
    let settings = Settings {
        everyone: address(9),
        datagram_bytes: 1472,
        buffer_bytes: 1 << 20,
        reliability: Duration::from_secs(60),
        reliability_bytes: 1 << 20,
    };
    Protocol::new(id, settings, [1, 2])
}

fn pass(from: &mut Protocol, port: u16, to: &mut Protocol, now: Duration) {
    from.advance(now);
    while let Some(transmit) = from.poll_transmit() {
        let datagrams = transmit.bytes.chunks(transmit.datagram_bytes);
        datagrams.for_each(|it| to.handle_datagram(address(port), it, now));
    }
}

fn job(number: usize) -> BusBatch {
    let mut bytes = Vec::new();
    batch::append(&mut bytes, b"J", b"o", &number.to_le_bytes());
    BusBatch::new(1, None, &bytes)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (mut daemon, mut peer) =
        (Exchange::new(DAEMON, Some(protocol(DAEMON))), protocol(DaemonId(2)));
    let anything = || Permissions::new(&[">".into()]);
    let client = Client::new(Default::default(), anything(), Inbox::default(), Default::default());
    let member = daemon.clients.join(client);
    daemon.join_queue("q", member).unwrap();
    daemon.clients.subscribe(member, vec!["J".parse().unwrap()]).unwrap();
    let (mut now, mut given) = (Duration::ZERO, BTreeSet::new());
    for (number, part) in input.split(|&it| it == 0xfe).take(64).enumerate() {
        let Some((&choice, payload)) = part.split_first() else { continue };
        if let Some(message) = QueueMessage::parse(payload) {
            let to = (choice & 1 != 0).then_some(DAEMON);
            let messages = (choice & 2 != 0).then(|| job(number + 64));
            peer.publish(to, message.pack("q", to, messages.as_ref()), now);
        }
        for _ in 0..6 {
            now += Duration::from_millis(1 + u64::from(choice >> 2) * 2);
            let protocol = daemon.protocol.as_mut().unwrap();
            pass(&mut peer, 2, protocol, now);
            pass(protocol, 1, &mut peer, now);
            while peer.poll_event().is_some() {}
            daemon.take_events(now);
        }
        daemon.publish(job(number), &anything(), now).unwrap();
        let queue = &mut daemon.clients.client(member).unwrap().queue;
        while let Some(frame) = queue.next(now) {
            if let NextFrame::BusBatches(batches) = frame {
                assert!(batches.iter().all(|it| given.insert(it.to_vec())));
                queue.confirm();
            }
        }
        queue.handle_consumed(queue.delivered, now);
    }
});
