//! What one released daemon sent another, over a network that lost a datagram.

use std::net::SocketAddrV4;
use std::time::Duration;

use tp_bus::protocol::{Event, Protocol, Settings};
use tp_proto::bus::DaemonId;
use tp_proto::bus::datagram::{self, Body};

use super::recording;

#[test]
fn a_daemon_joins_a_released_one_asks_for_a_repair_and_gets_every_message() {
    let address = |text: &str| text.parse::<SocketAddrV4>().unwrap();
    let (everyone, reliability) = (address("239.1.1.1:7310"), Duration::from_secs(60));
    let (datagram_bytes, buffer_bytes, reliability_bytes) = (548, 4 << 20, 16 << 20);
    let settings =
        Settings { everyone, datagram_bytes, buffer_bytes, reliability, reliability_bytes };
    let mut daemon = Protocol::new(DaemonId(2), settings, [3, 4]);
    let (mut nonce, mut gaps) = (0, Vec::new());
    // A label is when it arrived, in milliseconds.
    for (millis, mut bytes) in recording("datagrams.hex") {
        let now = Duration::from_millis(millis.parse().unwrap());
        while let Some(due) = daemon.deadline().filter(|due| *due <= now) {
            daemon.advance(due);
            while let Some(sent) = daemon.poll_transmit() {
                match datagram::decode(&sent.bytes).unwrap().1 {
                    Body::Join(join) => nonce = join.nonce,
                    Body::Status(status) => gaps.extend(status.gaps),
                    _ => {}
                }
            }
        }
        if let (_, Body::Welcome(_)) = datagram::decode(&bytes).unwrap() {
            bytes[32..40].copy_from_slice(&nonce.to_le_bytes());
            datagram::seal(&mut bytes);
        }
        daemon.handle_datagram(address("192.0.2.1:7310"), &bytes, now);
    }
    assert_eq!(gaps.first(), Some(&(1..2)));
    let mut payloads = Vec::new();
    while let Some(event) = daemon.poll_event() {
        match event {
            Event::BusBatch(_, number, bus_batch) => {
                payloads.push((number, *bus_batch.batch().last().unwrap()))
            }
            other => assert!(!matches!(other, Event::Loss(..)), "{other:?}"),
        }
    }
    assert_eq!(payloads, [(0, b'a'), (1, b'b'), (2, b'c')]);
}
