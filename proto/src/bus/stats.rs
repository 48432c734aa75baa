//! Defines the bus daemon's stats, in the form that `tpo status --json` prints.

use serde::{Deserialize, Serialize};

/// Counters start from zero with each daemon.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BusStats {
    /// Messages published on this node and received from others, in the last whole second.
    pub messages_per_second: u64,
    pub totals: BusTotals,
    /// The memory held for subscribers that have yet to take it.
    pub queued_bytes: u64,
    /// The longest queue comes first.
    pub clients: Vec<ClientStats>,
    /// Absent on a bus for one host.
    pub network: Option<NetworkStats>,
    /// Where it listens for the daemons of other networks.
    pub route_endpoint: Option<String>,
    /// One for each neighbour, in the file's order, and then one for each other caller.
    pub links: Vec<LinkStats>,
    /// The streams that capture or republish.
    pub streams: Vec<BridgeStats>,
    /// Absent if it has no listener for Rendezvous programs.
    pub rendezvous: Option<RendezvousStats>,
}

/// The listener for Rendezvous programs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RendezvousStats {
    pub endpoint: String,
    pub service: u16,
    /// The programs that are connected. Each is among the bus's clients too.
    pub sessions: u64,
    /// The connections that it has refused or ended for a fault, each with a line in the log.
    pub failed_connections: u64,
    /// The messages and listens that it has refused for their subjects.
    pub refused_subjects: u64,
}

/// Counts of messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BusTotals {
    /// By this node's programs.
    pub published: u64,
    /// From other daemons.
    pub received: u64,
    /// Once for each subscriber that got it.
    pub delivered: u64,
    /// From the queues of slow subscribers.
    pub dropped: u64,
    /// Replies for a daemon that has gone, or for a Rendezvous session that is not known.
    pub undeliverable: u64,
    /// How often messages for a queue group have reached no member, or may have. It counts reports.
    #[serde(default)]
    pub queue_losses: u64,
    /// Those that could not be converted for a Rendezvous program, or from one.
    #[serde(default)]
    pub unconverted: u64,
}

/// One program's connection.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClientStats {
    pub name: String,
    pub address: String,
    /// Who it signed in as, on a node with users.
    pub user: Option<String>,
    pub filters: u64,
    /// A few of those filters.
    #[serde(default)]
    pub subjects: Vec<String>,
    /// Whether it has moved from TCP to shared memory.
    #[serde(default)]
    pub shared_memory: bool,
    /// The name of its session, if it is a Rendezvous program.
    pub rendezvous_session: Option<String>,
    /// The queue group that it is a member of.
    pub queue: Option<String>,
    /// Whether messages have waited for some seconds, in which its program has taken none.
    #[serde(default)]
    pub stalled: bool,
    pub published: u64,
    pub delivered: u64,
    pub dropped: u64,
    pub queued_bytes: u64,
    /// The messages that its program has yet to take, whether they are queued or on their way. It
    /// is unknown for a program that does not report its progress.
    #[serde(rename = "lagMessages")]
    pub lag: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NetworkStats {
    pub interface: String,
    /// What the daemon sends from, and to.
    pub address: String,
    pub sends_to: String,
    /// What the kernel gave each socket.
    pub receive_buffer_bytes: u64,
    /// How long datagrams are kept: `reliability`, or less while `reliabilityBytes` ends it first.
    pub reliability_millis: u64,
    pub kept_bytes: u64,
    /// What publishers have handed in, and receivers have no room for yet.
    pub backlog_bytes: u64,
    /// The size of a full datagram, which fits the smallest MTU of this daemon and its receivers.
    #[serde(default)]
    pub datagram_bytes: u64,
    #[serde(flatten)]
    pub counts: NetworkCounts,
    pub peers: Vec<PeerStats>,
    /// How many keys it accepts. With none, its datagrams are not encrypted.
    #[serde(default)]
    pub keys: u64,
    /// The senders whose datagrams have lately been dropped for their key.
    #[serde(default)]
    pub key_mismatches: Vec<KeyMismatch>,
}

/// A sender that does not share this daemon's key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyMismatch {
    pub address: String,
    pub reason: String,
    pub datagrams: u64,
}

/// Counts of datagrams, unless they say otherwise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NetworkCounts {
    /// Data, sent for the first time.
    #[serde(rename = "sentDatagrams")]
    pub sent: u64,
    pub repairs: u64,
    /// Repairs that were asked for beyond the budget.
    pub repairs_refused: u64,
    pub naks_received: u64,
    /// Of every kind, from other daemons.
    #[serde(rename = "receivedDatagrams")]
    pub received: u64,
    pub naks_sent: u64,
    /// Malformed, foreign or forged.
    #[serde(rename = "rejectedDatagrams")]
    pub rejected: u64,
    /// Under another key or none, or altered on the way.
    #[serde(default, rename = "wrongKeyDatagrams")]
    pub wrong_key: u64,
    /// Authentic, but seen before or too late to tell.
    #[serde(default, rename = "replayedDatagrams")]
    pub replayed: u64,
    pub send_errors: u64,
    /// Gaps that could not be repaired.
    pub losses: u64,
    /// The messages in those whose size is known.
    pub lost_messages: u64,
}

/// Another daemon that this one hears, or is heard by.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PeerStats {
    pub id: String,
    pub address: String,
    /// Its messages that were received here, and those that were lost.
    #[serde(rename = "receivedMessages")]
    pub received: u64,
    #[serde(rename = "lostMessages")]
    pub lost: u64,
    /// How many of this daemon's datagrams it has yet to confirm.
    #[serde(rename = "lagDatagrams")]
    pub lag: u64,
    pub repairs: u64,
    /// Why it is no longer waited for.
    #[serde(rename = "isolationReason")]
    pub isolated: Option<String>,
}

/// A route to a daemon of another network.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LinkStats {
    /// A neighbour's address as the file has it. For another caller, its IP address, and the port
    /// that it listens on or else its daemon's id. No two links have the same.
    pub neighbour: String,
    pub state: LinkState,
    /// Why it is not up.
    pub error: Option<String>,
    /// The id of the daemon at the other end, once that has been reached.
    pub daemon: Option<String>,
    /// Who that daemon signed in as, if it has called this one.
    pub user: Option<String>,
    #[serde(flatten)]
    pub counts: LinkCounts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum LinkState {
    /// It has not been reached yet, or has been lost.
    #[default]
    Connecting,
    Up,
    /// Something must be put right, such as a token. It is still tried, slowly.
    Failed,
    /// What a later version says, and this one has no name for.
    #[serde(other)]
    Unknown,
}

impl LinkState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Connecting => "connecting",
            Self::Up => "up",
            Self::Failed => "failed",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LinkCounts {
    /// What the other end has yet to confirm.
    pub backlog_messages: u64,
    pub backlog_bytes: u64,
    pub sent_messages: u64,
    pub received_messages: u64,
    /// All of its frames, keep-alives included.
    pub sent_bytes: u64,
    pub received_bytes: u64,
    /// Messages that left the backlog unconfirmed, for its size or their age.
    pub dropped_messages: u64,
    /// How many filters the other end is asking for, and this end is.
    pub exported_filters: u64,
    pub imported_filters: u64,
    /// How often it has come up.
    pub connections: u64,
}

/// What the daemon has done for one stream.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BridgeStats {
    pub name: String,
    pub capture: Option<CaptureStats>,
    pub republish: Option<RepublishStats>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CaptureStats {
    /// Messages that the stream has acknowledged.
    pub messages: u64,
    /// The places at which messages are missing or may be, and the messages in those of known size.
    pub losses: u64,
    pub lost_messages: u64,
    /// Why it is held up, while it is.
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RepublishStats {
    pub messages: u64,
    /// Messages that the bus cannot carry, for their size or a reserved topic, or that retention
    /// removed first.
    pub skipped_messages: u64,
    /// Why it is held up, while it is.
    pub error: Option<String>,
}
