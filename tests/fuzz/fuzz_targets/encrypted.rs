//! Fuzzes the bus's key file and its encrypted datagrams. The input itself must never be accepted
//! under a key, and once encrypted it must come back whole, and only once.

#![no_main]

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use tp_bus::parts::Encryption;
use tp_bus::protocol::Transmit;
use tp_runtime::config::bus::BusKey;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let keys = BusKey::parse_file(&String::from_utf8_lossy(input));
    let keys = keys.or_else(|_| BusKey::parse_file(&"a".repeat(64))).unwrap();
    let [from, to] = [1, 2].map(|port| SocketAddrV4::new(Ipv4Addr::LOCALHOST, port));
    let [mut sender, mut receiver] = [from, to].map(|it| Encryption::new(it, to));
    sender.set_keys(keys.clone());
    receiver.set_keys(keys);
    let mut accepts = |bytes: &[u8]| {
        let plain = receiver.decrypt(from, &mut bytes.to_vec(), Duration::ZERO).map(<[u8]>::to_vec);
        plain.filter(|it| !it.is_empty())
    };
    assert_eq!(accepts(input), None);
    if !input.is_empty() {
        let transmit = Transmit { to, bytes: input.to_vec().into(), datagram_bytes: input.len() };
        let encrypted = sender.encrypt(transmit).unwrap().bytes;
        assert_eq!([accepts(&encrypted), accepts(&encrypted)], [Some(input.to_vec()), None]);
    }
});
