//! Encrypts and authenticates the datagrams between the multicast protocol and its sockets, and
//! drops replays. With no key, datagrams pass unchanged.
//!
//! `docs/reference/bus-protocol.md` has the format, and why a nonce is never used twice.

mod replay_window;
mod session;

use std::io;
use std::net::SocketAddrV4;
use std::num::NonZero;
use std::time::Duration;

use lru::LruCache;
use tp_proto::bus::datagram::{self, FULL_BYTES};
use tp_proto::bus::stats::{KeyMismatch, NetworkStats};
use tp_runtime::config::bus::BusKey;

use self::replay_window::ReplayWindow;
use self::session::{OVERHEAD_BYTES, Session, SessionId};
use crate::protocol::Transmit;

/// A session is renewed after this many datagrams, which is far within GCM's limit for one key.
const SESSION_DATAGRAMS: u64 = 1 << 26;

/// The bit of a datagram's number that says it is for one daemon. Those arrive on another socket
/// than the rest, and may overtake them by any distance, so they are numbered apart.
const UNICAST_BIT: u32 = 63;

const MAX_SESSIONS: NonZero<usize> = NonZero::new(4096).unwrap();

/// How many senders with the wrong key the stats name, and for how long after they were last heard.
const MAX_MISMATCHES: NonZero<usize> = NonZero::new(16).unwrap();
const MISMATCH_TIME: Duration = Duration::from_secs(10);

const OTHER_KEY: &str = "it has another key, or they were altered";
const NO_KEY: &str = "it has no key";
const KEY_NEEDED: &str = "it has a key, and this node has none";

/// A session of another daemon, which has sent at least one authentic datagram.
struct Heard {
    session: Session,
    key: BusKey,
    /// For datagrams to everyone, and to this daemon alone.
    windows: [ReplayWindow; 2],
}

pub struct Encryption {
    address: SocketAddrV4,
    everyone: SocketAddrV4,
    /// It sends with the first, and accepts all.
    keys: Vec<BusKey>,
    /// Its own session, and how many datagrams that has sent to everyone and to one daemon.
    own: Option<(Session, [u64; 2])>,
    heard: LruCache<SessionId, Heard>,
    mismatches: LruCache<SocketAddrV4, (KeyMismatch, Duration)>,
    wrong_key: u64,
    replayed: u64,
}

impl Encryption {
    /// It has no key at first. `address` is what this daemon sends from.
    pub fn new(address: SocketAddrV4, everyone: SocketAddrV4) -> Self {
        let (heard, mismatches) = (LruCache::sparse(MAX_SESSIONS), LruCache::new(MAX_MISMATCHES));
        let (keys, own) = (Vec::new(), None);
        Self { address, everyone, keys, own, heard, mismatches, wrong_key: 0, replayed: 0 }
    }

    /// The sessions under a key that stays are kept, with what they have seen.
    pub fn set_keys(&mut self, keys: Vec<BusKey>) {
        if keys.first() != self.keys.first() {
            self.own = None;
        }
        let revoked = self.heard.iter().filter(|(_, it)| !keys.contains(&it.key));
        for id in Vec::from_iter(revoked.map(|(&id, _)| id)) {
            self.heard.pop(&id);
        }
        self.keys = keys;
    }

    /// How large the protocol's datagrams may be, for the wire's to have at most `wire_bytes`.
    pub fn room(&self, wire_bytes: usize) -> usize {
        let overhead = if self.keys.is_empty() { 0 } else { OVERHEAD_BYTES };
        wire_bytes.saturating_sub(overhead).max(*FULL_BYTES.start())
    }

    /// Fails only if the system gives no random bytes for a new session.
    pub fn encrypt(&mut self, transmit: Transmit) -> io::Result<Transmit> {
        let Some(key) = self.keys.first() else { return Ok(transmit) };
        self.own.take_if(|(_, [to_all, to_one])| *to_all + *to_one >= SESSION_DATAGRAMS);
        let (session, sent) = match &mut self.own {
            Some(own) => own,
            none => {
                let mut id = SessionId::default();
                getrandom::fill(&mut id).map_err(|error| io::Error::other(error.to_string()))?;
                none.insert((Session::new(key, id), [0; 2]))
            }
        };
        let Transmit { to, bytes, datagram_bytes } = transmit;
        let (datagrams, is_unicast) = (bytes.chunks(datagram_bytes), to != self.everyone);
        let mut out = Vec::with_capacity(bytes.len() + datagrams.len() * OVERHEAD_BYTES);
        let sent = &mut sent[usize::from(is_unicast)];
        for datagram in datagrams {
            let number = u64::from(is_unicast) << UNICAST_BIT | *sent;
            session.encrypt(self.address, number, datagram, &mut out);
            *sent += 1;
        }
        Ok(Transmit { to, bytes: out.into(), datagram_bytes: datagram_bytes + OVERHEAD_BYTES })
    }

    /// Returns the datagram for the protocol, or counts why there is none.
    pub fn decrypt<'a>(
        &mut self,
        from: SocketAddrV4,
        bytes: &'a mut [u8],
        now: Duration,
    ) -> Option<&'a [u8]> {
        let reason = match (session::read_head(bytes), self.keys.is_empty()) {
            (None, true) => return Some(bytes),
            // The protocol counts what is of neither kind as foreign, and must not read it.
            (None, false) if !bytes.starts_with(&datagram::MAGIC) => return Some(&[]),
            (None, false) => NO_KEY,
            (Some(_), true) => KEY_NEEDED,
            (Some((id, number)), false) => match self.authenticate(from, id, number, bytes) {
                Some((heard, length)) => {
                    let window = &mut heard.windows[(number >> UNICAST_BIT) as usize];
                    let is_new = window.admit(number);
                    self.replayed += u64::from(!is_new);
                    return is_new.then(|| session::plain(bytes, length));
                }
                None => OTHER_KEY,
            },
        };
        self.wrong_key += 1;
        let first = || (KeyMismatch { address: from.to_string(), ..KeyMismatch::default() }, now);
        let (mismatch, heard) = self.mismatches.get_or_insert_mut(from, first);
        reason.clone_into(&mut mismatch.reason);
        (mismatch.datagrams, *heard) = (mismatch.datagrams + 1, now);
        None
    }

    /// Only an authentic datagram adds a session, so forgeries cannot push a real one out.
    fn authenticate(
        &mut self,
        from: SocketAddrV4,
        id: SessionId,
        number: u64,
        bytes: &mut [u8],
    ) -> Option<(&mut Heard, usize)> {
        if !self.heard.contains(&id) {
            let mut sessions = self.keys.iter().map(|key| (Session::new(key, id), key));
            let (session, key) =
                sessions.find(|(it, _)| it.decrypt(from, number, &mut bytes.to_vec()).is_some())?;
            self.heard.put(id, Heard { session, key: key.clone(), windows: Default::default() });
        }
        let heard = self.heard.get_mut(&id)?;
        let length = heard.session.decrypt(from, number, bytes)?;
        Some((heard, length))
    }

    /// Adds its own stats to the network's.
    pub fn describe(&self, mut stats: NetworkStats, now: Duration) -> NetworkStats {
        (stats.counts.wrong_key, stats.counts.replayed) = (self.wrong_key, self.replayed);
        let recent = self.mismatches.iter().filter(|(_, (_, heard))| now < *heard + MISMATCH_TIME);
        let key_mismatches = recent.map(|(_, (it, _))| it.clone()).collect();
        NetworkStats { keys: self.keys.len() as u64, key_mismatches, ..stats }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::net::Ipv4Addr;

    use super::*;

    const NOW: Duration = Duration::ZERO;
    const EVERYONE: SocketAddrV4 = host(255);
    const PLAIN: &[u8] = b"\xf0TB\x01 a subject and a payload";

    const fn host(number: u8) -> SocketAddrV4 {
        SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, number), 7310)
    }

    fn keys(digits: &str) -> Vec<BusKey> {
        digits.chars().map(|it| it.to_string().repeat(64).parse().unwrap()).collect()
    }

    fn daemon(number: u8, digits: &str) -> Encryption {
        let mut daemon = Encryption::new(host(number), EVERYONE);
        daemon.set_keys(keys(digits));
        daemon
    }

    fn send(daemon: &mut Encryption, to: SocketAddrV4) -> Vec<u8> {
        let transmit = Transmit { to, bytes: PLAIN.into(), datagram_bytes: PLAIN.len() };
        daemon.encrypt(transmit).unwrap().bytes.into()
    }

    fn accepts(daemon: &mut Encryption, from: u8, datagram: &[u8]) -> bool {
        daemon.decrypt(host(from), &mut datagram.to_vec(), NOW).is_some_and(|it| it == PLAIN)
    }

    #[test]
    fn a_datagram_is_accepted_once_whole_and_from_its_own_address() {
        let (datagram, mut receiver) = (send(&mut daemon(1, "a"), EVERYONE), daemon(2, "a"));
        assert_eq!(datagram.len(), PLAIN.len() + OVERHEAD_BYTES);
        for bit in 0..datagram.len() * 8 {
            let mut altered = datagram.clone();
            altered[bit / 8] ^= 1 << (bit % 8);
            assert!(!accepts(&mut receiver, 1, &altered));
            assert!(!accepts(&mut receiver, 1, &datagram[..bit / 8]));
        }
        assert!(!accepts(&mut receiver, 3, &datagram) && receiver.heard.is_empty());
        assert!(accepts(&mut receiver, 1, &datagram) && !accepts(&mut receiver, 1, &datagram));
        assert_eq!(receiver.replayed, 1);
    }

    #[test]
    fn no_session_and_number_come_twice_across_restarts_renewals_and_changes_of_key() {
        let mut heads = HashSet::new();
        for _ in 0..3 {
            let mut sender = daemon(1, "a");
            for digits in ["a", "ab", "ba", "a", "a"] {
                sender.set_keys(keys(digits));
                for to in [EVERYONE, host(2), host(3), EVERYONE] {
                    assert!(heads.insert(session::read_head(&send(&mut sender, to)).unwrap()));
                }
            }
            sender.own.as_mut().unwrap().1 = [SESSION_DATAGRAMS, 0];
            let renewed = session::read_head(&send(&mut sender, EVERYONE)).unwrap();
            assert!(renewed.1 == 0 && heads.insert(renewed));
        }
    }

    #[test]
    fn datagrams_for_one_daemon_may_overtake_any_number_of_the_others() {
        let (mut sender, mut receiver) = (daemon(1, "a"), daemon(2, "a"));
        let early = send(&mut sender, EVERYONE);
        for _ in 0..2 * replay_window::SPAN {
            assert!(accepts(&mut receiver, 1, &send(&mut sender, host(2))));
        }
        assert!(accepts(&mut receiver, 1, &early));
    }

    #[test]
    fn a_second_key_is_accepted_until_it_is_removed_and_a_reload_forgets_no_replay() {
        let (mut sender, mut receiver) = (daemon(1, "a"), daemon(2, "ba"));
        let first = send(&mut sender, EVERYONE);
        assert!(accepts(&mut receiver, 1, &first));
        receiver.set_keys(keys("ab"));
        assert!(!accepts(&mut receiver, 1, &first));
        receiver.set_keys(keys("b"));
        assert!(!accepts(&mut receiver, 1, &send(&mut sender, EVERYONE)));
    }

    #[test]
    fn each_kind_of_mismatch_names_its_sender_for_a_while() {
        for (theirs, ours, reason) in
            [("a", "b", OTHER_KEY), ("", "b", NO_KEY), ("a", "", KEY_NEEDED)]
        {
            let mut receiver = daemon(2, ours);
            assert!(!accepts(&mut receiver, 1, &send(&mut daemon(1, theirs), EVERYONE)));
            let named = |now| receiver.describe(NetworkStats::default(), now).key_mismatches;
            let (address, reason) = (host(1).to_string(), reason.into());
            assert_eq!(named(NOW), [KeyMismatch { address, reason, datagrams: 1 }]);
            assert_eq!(named(MISMATCH_TIME), []);
        }
    }
}
