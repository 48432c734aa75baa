//! The daemon's side of the handshake.

use std::net::Ipv4Addr;

use tp_rendezvous::handshake::{Handshake, HandshakeError, Identity, Progress};
use tp_rendezvous::test_client::{self, data_field};

/// Feeds the input in pieces of random sizes. Returns the outcome and all of the output.
fn run(input: &[u8], seed: u64) -> (Result<Progress, HandshakeError>, Vec<u8>) {
    let (mut random, mut left) = (fastrand::Rng::with_seed(seed), input);
    let (mut held, mut out) = (Vec::new(), Vec::new());
    let mut handshake = Handshake::new(Ipv4Addr::new(10, 0, 0, 1), 7500, 0xfff0_0000_0000_00ab);
    loop {
        held.extend(left.split_off(..random.usize(1..=left.len().min(40))).unwrap());
        let mut rest = &held[..];
        match handshake.handle(&mut rest, &mut out) {
            Ok(Progress::Incomplete) if !left.is_empty() => held = rest.to_vec(),
            outcome => return (outcome, out),
        }
    }
}

fn input(service: &str, session: &str) -> Vec<u8> {
    let [first, second] = [None, Some(session)].map(|it| test_client::init("ann", service, it));
    [test_client::opening(), first, second].concat()
}

#[test]
fn both_styles_of_session_are_accepted_however_the_bytes_arrive() {
    for (seed, (service, session)) in (0..50).zip(
        [("7500", "0A000001.AB"), ("", "0A000001.5F2C9"), ("rendezvous", "0A000001.x")]
            .iter()
            .cycle(),
    ) {
        let (outcome, out) = run(&input(service, session), seed);
        let identity = Identity { session: session.to_string(), user: "ann".into() };
        assert_eq!(outcome, Ok(Progress::Done(identity)));
        let words = b"\0\0\0\x02\0\0\0\0\0\0\0\x01\0\0\0\0\x04\0\0\0\x04\0\0\0";
        let info = |first: u8| [&[0, 0, 0, first][..], words, &[0; 36]].concat();
        assert_eq!(out[..128], [info(2), info(1)].concat());
        assert_eq!(test_client::session(&out[128..], None).unwrap(), "0A000001.00000000000AB");
        assert_eq!(data_field(&out[128..], "ipport").unwrap().data, 7500_u16.to_be_bytes());
    }
}

#[test]
fn another_service_is_refused_in_the_librarys_own_terms() {
    let (outcome, out) = run(&input("7501", "0A000001.AB"), 0);
    assert_eq!(outcome, Err(HandshakeError::Service { asked: "7501".into(), served: 7500 }));
    assert_eq!(data_field(&out[128..], "error").unwrap().data, 18_i32.to_be_bytes());
}

#[test]
fn another_hosts_session_a_bad_name_and_another_protocol_are_refused() {
    for session in ["0A000002.AB", "0A000001.A.B", "0A000001.*", "0A000001", "é", ""] {
        let expected = Err(HandshakeError::Session(session.into()));
        assert_eq!(run(&input("7500", session), 0).0, expected);
    }
    let error = run(b"GET / HTTP/1.1\r\n", 0).0.unwrap_err();
    assert!(error.to_string().contains("does not begin as"), "{error}");
}
