//! Checks the protocol's promise of ordered delivery or a reported loss, against a plain record of
//! what was published.
//!
//! Each batch that a listener is given must be the very next of its channel, after as many messages
//! as losses have counted. So a count that is one out fails, as does a repeat. A loss of unknown
//! size excuses only what no one can count: the last messages of a sender that has gone, and what a
//! late joiner missed before it could first reach the sender.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tp_bus::protocol::{Channel, Event};
use tp_proto::batch::BatchDecoder;
use tp_proto::bus::DaemonId;
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::datagram::Head;
use tp_proto::record::checksum;

/// A sender, and the one daemon that the channel is for, if not everyone.
type Key = (DaemonId, Option<DaemonId>);

struct Published {
    first: u64,
    checksum: u32,
    time: Duration,
}

#[derive(Default)]
struct History {
    batches: Vec<Published>,
    messages: u64,
}

/// What one listener has had of one channel.
#[derive(Clone, Copy, Debug, Default)]
pub struct Account {
    pub delivered: u64,
    /// The sum of the losses that had a count, and how many had none.
    pub lost: u64,
    pub warnings: u64,
    /// Whether its first news was one of those, on a host that has had another daemon. It cannot
    /// tell whether what it heard as it started was its predecessor's.
    pub began_in_doubt: bool,
    /// The number of the first message that was delivered or counted, once that is known.
    pub first: Option<u64>,
    /// Whether the last news was that an unknown number may be missing.
    is_warned: bool,
    /// When a datagram of the channel first reached it, and the longest that a join then took.
    heard: Option<Duration>,
    join_time: Duration,
}

#[derive(Default)]
pub struct Audit {
    started: BTreeMap<DaemonId, Duration>,
    pub successors: BTreeSet<DaemonId>,
    channels: BTreeMap<Key, History>,
    accounts: BTreeMap<(DaemonId, Key), Account>,
}

impl Audit {
    pub fn start(&mut self, daemon: DaemonId, now: Duration) {
        self.started.insert(daemon, now);
    }

    pub fn publish(
        &mut self,
        from: DaemonId,
        to: Option<DaemonId>,
        bus_batch: &BusBatch,
        time: Duration,
    ) {
        let history = self.channels.entry((from, to)).or_default();
        history.batches.push(Published {
            first: history.messages,
            checksum: checksum(bus_batch.bytes()),
            time,
        });
        history.messages += u64::from(bus_batch.count());
    }

    /// Notes that data or a heartbeat has reached a listener.
    pub fn hear(&mut self, listener: DaemonId, head: Head, now: Duration) {
        self.accounts.entry((listener, (head.from, head.to))).or_default().heard.get_or_insert(now);
    }

    /// Notes how long a join took to be read, which its sender cannot know. Joins count in
    /// microseconds.
    pub fn join(&mut self, head: Head, time: Duration) {
        if let Some(sender) = head.to.filter(|_| head.channel == 0) {
            let account = self.accounts.entry((head.from, (sender, None))).or_default();
            account.join_time = account.join_time.max(time + Duration::from_micros(1));
        }
    }

    pub fn published(&self, from: DaemonId, to: Option<DaemonId>) -> u64 {
        self.channels.get(&(from, to)).map_or(0, |history| history.messages)
    }

    pub fn account(&self, listener: DaemonId, key: Key) -> Account {
        self.accounts.get(&(listener, key)).copied().unwrap_or_default()
    }

    /// Each account, with its sender.
    pub fn accounts(&self) -> impl Iterator<Item = (DaemonId, &Account)> {
        self.accounts.iter().map(|((_, (sender, _)), account)| (*sender, account))
    }

    /// Panics if the event breaks the promise.
    pub fn check(&mut self, listener: DaemonId, event: &Event, now: Duration) {
        let channel = match *event {
            Event::BusBatch(channel, ..) | Event::Loss(channel, _) => channel,
            Event::Arrived(peer) => Channel { peer, is_direct: false },
            _ => return,
        };
        let key = (channel.peer.id, channel.is_direct.then_some(listener));
        let mut account = self.account(listener, key);
        let whose = || format!("at {now:?}, listener {listener} of {channel:?}");
        account.is_warned = matches!(event, Event::Loss(_, None));
        match *event {
            Event::BusBatch(_, _, ref bus_batch) => {
                let number = BatchDecoder::default().next(bus_batch.batch()).unwrap().unwrap().id;
                let batches = &self.channels[&key].batches;
                let published = &batches[batches.partition_point(|it| it.first < number)];
                assert_eq!(
                    published.checksum,
                    checksum(bus_batch.bytes()),
                    "{} got a changed batch",
                    whose()
                );
                assert!(
                    self.may_be_at(listener, key, number),
                    "{} got message {number} after {account:?}",
                    whose()
                );
                account.first = Some(number - account.delivered - account.lost);
                account.delivered += u64::from(bus_batch.count());
            }
            Event::Loss(_, Some(count)) => {
                account.lost += count;
                let reached = account.first.unwrap_or(0) + account.delivered + account.lost;
                let is_possible = count > 0 && reached <= self.published(key.0, key.1);
                assert!(is_possible, "{} was told of {count} lost, making {account:?}", whose());
            }
            Event::Loss(_, None) => {
                let is_first = account.delivered + account.lost + account.warnings == 0;
                account.began_in_doubt |=
                    is_first && !channel.is_direct && self.successors.contains(&listener);
                account.warnings += 1;
            }
            _ => {}
        }
        self.accounts.insert((listener, key), account);
    }

    /// Whether all before this message, and nothing else, is accounted for.
    fn may_be_at(&self, listener: DaemonId, key: Key, number: u64) -> bool {
        let account = self.account(listener, key);
        let Some(first) = number.checked_sub(account.delivered + account.lost) else {
            return false;
        };
        match (account.first, self.first_owed(listener, key)) {
            (Some(known), _) => first == known,
            (None, 0) => first == 0 || account.began_in_doubt,
            (None, owed) => first <= owed || account.warnings > 0,
        }
    }

    /// A listener is owed all since it started. It may miss what was sent in the time that its join
    /// took, but only if none of that reached it.
    fn first_owed(&self, listener: DaemonId, key: Key) -> u64 {
        let (account, history) = (self.account(listener, key), &self.channels[&key]);
        let since = (self.started[&listener] + account.join_time)
            .min(account.heard.unwrap_or(Duration::MAX));
        let index = history.batches.partition_point(|it| it.time < since && key.1.is_none());
        history.batches.get(index).map_or(history.messages, |it| it.first)
    }

    /// Describes a channel whose last messages a listener has neither had nor been told of.
    pub fn find_debt(
        &self,
        listeners: &[DaemonId],
        is_alive: impl Fn(DaemonId) -> bool,
    ) -> Option<String> {
        for (&key @ (sender, to), history) in &self.channels {
            for &listener in
                listeners.iter().filter(|&&it| it != sender && to.is_none_or(|to| to == it))
            {
                let both = [key, (sender, None)].map(|key| self.account(listener, key));
                let is_excused =
                    both.iter().any(|it| it.is_warned) || both.iter().all(|it| it.heard.is_none());
                if !self.may_be_at(listener, key, history.messages)
                    && (is_alive(sender) || !is_excused)
                {
                    let (messages, account) = (history.messages, both[0]);
                    return Some(format!(
                        "of {messages} messages on {key:x?}, listener {listener} has {account:?}"
                    ));
                }
            }
        }
        None
    }
}
