//! Wraps the NATS client. It connects, creates the stream and the lease's bucket, reads, appends
//! and trims entries, and reads and writes the lease.
//!
//! Entries are read by their sequence, and not through a consumer, which would be one more thing
//! to restore after each fault.

use std::error::Error;
use std::ops::RangeInclusive;
use std::time::Duration;

use async_nats::jetstream::context::GetStreamErrorKind;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::{Info, LastRawMessageErrorKind, Stream};
use async_nats::jetstream::{self, Context, ErrorCode, kv};
use async_nats::{Client, ConnectOptions};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::time::timeout;
use tp_runtime::config::jetstream::{Replication, SignIn};

use crate::capacity;
use crate::entry::Entry;
use crate::error::ReplicationError::{self, Fatal, Full, Lost, Transient};
use crate::error::{Result, unavailable};
use crate::stream_config::Layout;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

/// The client moves to another server if one misses a few pings.
const PING_INTERVAL: Duration = Duration::from_secs(2);

/// Larger entries gain nothing, and hold up the servers' own heartbeats.
const MAX_ENTRY_BYTES: usize = 256 << 10;

/// Room for an entry's header, and for NATS's own headers.
const OVERHEAD_BYTES: usize = 512;

const READS_AHEAD: usize = 16;
const LEASE_KEY: &str = "lease";

/// The sequences that the stream holds.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub first: u64,
    pub last: u64,
    /// The stream's creation time, which distinguishes it from an earlier one with the same name.
    pub created: i128,
}

#[derive(Clone)]
pub struct JetStream {
    context: Context,
    entries: Stream,
    subject: String,
    bucket: kv::Store,
}

pub async fn connect(settings: &Replication, label: &str) -> Result<Client> {
    let mut options = ConnectOptions::new()
        .name(label)
        // Only the listed servers have been checked for TLS, so those that gossip names are not called.
        .ignore_discovered_servers()
        .connection_timeout(REQUEST_TIMEOUT)
        .ping_interval(PING_INTERVAL)
        .reconnect_delay_callback(|attempts| Duration::from_millis(50 * attempts.min(10) as u64));
    options = match &settings.sign_in {
        SignIn::None => options,
        SignIn::Token(token) => options.token(token.reveal().into()),
        SignIn::Password(user, password) => {
            options.user_and_password(user.clone(), password.reveal().into())
        }
        SignIn::Credentials(text) => options.credentials(text.reveal()).map_err(|error| {
            Fatal(format!("jetstream.credentialsFile is not a NATS .creds file: {error}"))
        })?,
    };
    if let Some(ca) = &settings.ca {
        options = options.add_root_certificates(ca.clone()).require_tls(true);
    }
    if let Some([cert, key]) = &settings.identity {
        options = options.add_client_certificate(cert.clone(), key.clone()).require_tls(true);
    }
    options.connect(&settings.servers).await.map_err(|error| {
        Transient(format!("cannot connect to NATS at {}: {error}", settings.servers.join(", ")))
    })
}

pub fn context(client: Client) -> Context {
    let mut context = jetstream::new(client);
    context.set_timeout(REQUEST_TIMEOUT);
    context
}

impl JetStream {
    /// Opens the stream of entries and the lease's bucket, creating them if necessary.
    pub async fn open(client: Client, layout: &Layout) -> Result<Self> {
        let (context, Layout { name, subject, replicas }) = (context(client), layout);
        let cannot_make = |error: &dyn std::fmt::Display| {
            Transient(format!("cannot make {name} in JetStream, with {replicas} replicas: {error}"))
        };
        let entries = context.get_or_create_stream(layout.for_entries());
        let entries = entries.await.map_err(|error| cannot_make(&error))?;
        layout.check_entries(&entries.cached_info().config).map_err(Fatal)?;
        // `create_key_value` asks about the account first, and cannot read the answer of NATS 2.9.
        let leases = context.get_or_create_stream(layout.for_lease());
        let leases = leases.await.map_err(|error| cannot_make(&error))?;
        layout.check_lease(&leases.cached_info().config).map_err(Fatal)?;
        let bucket = context.get_key_value(name).await.map_err(unavailable)?;
        Ok(Self { context, entries, subject: subject.clone(), bucket })
    }

    pub fn name(&self) -> &str {
        &self.entries.cached_info().config.name
    }

    /// The most of the log that one entry can hold.
    pub fn limit_bytes(&self) -> usize {
        self.context.client().max_payload().saturating_sub(OVERHEAD_BYTES).clamp(1, MAX_ENTRY_BYTES)
    }

    pub async fn span(&self) -> Result<Span> {
        let name = self.name();
        let stream = self.context.get_stream(name).await.map_err(|error| match error.kind() {
            GetStreamErrorKind::JetStream(it) if it.error_code() == ErrorCode::STREAM_NOT_FOUND => {
                Lost(format!("{name} has gone from JetStream"))
            }
            _ => unavailable(error),
        })?;
        let info = stream.cached_info();
        if !has_leader(info) {
            return Err(unavailable("its stream has no leader"));
        }
        let (first, last) = (info.state.first_sequence.max(1), info.state.last_sequence);
        Ok(Span { first, last, created: info.created.unix_timestamp_nanos() })
    }

    /// Any server may give an entry, which is quicker. Only the leader can say that there is none.
    pub async fn read(&self, sequence: u64) -> Result<Option<Entry>> {
        if self.entries.cached_info().config.allow_direct
            && let Ok(Ok(message)) =
                timeout(REQUEST_TIMEOUT / 2, self.entries.direct_get(sequence)).await
            && let Some(entry) = Entry::decode(sequence, message.payload)?
        {
            return Ok(Some(entry));
        }
        let message =
            self.entries.get_raw_message(sequence).await.map_err(|error| match error.kind() {
                LastRawMessageErrorKind::NoMessageFound => {
                    Lost(format!("entry {sequence} is missing from {} in JetStream", self.name()))
                }
                _ => unavailable(error),
            })?;
        Entry::decode(sequence, message.payload)
    }

    pub fn read_all(
        &self,
        sequences: RangeInclusive<u64>,
    ) -> impl stream::Stream<Item = Result<Option<Entry>>> + Unpin {
        stream::iter(sequences).map(|sequence| self.read(sequence)).buffered(READS_AHEAD)
    }

    /// Sends an entry. The returned future succeeds only if it is committed at its own sequence.
    pub async fn append(&self, entry: &Entry) -> Result<impl Future<Output = Result<()>> + use<>> {
        let sequence = entry.header.sequence;
        let message = PublishMessage::build()
            .payload(entry.bytes.clone())
            .expected_last_sequence(sequence - 1);
        let sent = self.context.send_publish(self.subject.clone(), message);
        let ack = sent.await.map_err(unavailable)?;
        Ok(async move {
            let refused =
                |cause: String| Transient(format!("JetStream has not committed a write: {cause}"));
            let ack = ack.await;
            match ack.map_err(|it| full(&it).unwrap_or_else(|| refused(it.to_string())))?.sequence {
                given if given == sequence => Ok(()),
                given => Err(refused(format!("it got sequence {given}, and not {sequence}"))),
            }
        })
    }

    /// Whether trimming is safe. Until mid-2023, a clustered server that restarted replayed each
    /// trim in its Raft log as a purge of all that the stream had held at the time.
    pub fn can_trim(&self) -> bool {
        self.entries.cached_info().config.num_replicas == 1
            || self.context.client().is_server_compatible(2, 10, 0)
    }

    /// Removes the entries before `sequence`.
    pub async fn trim(&self, sequence: u64) -> Result<()> {
        self.entries.purge().sequence(sequence).await.map(drop).map_err(unavailable)
    }

    /// The lease's revision and value, from the leader. One that has never been held has revision 0.
    pub async fn read_lease(&self) -> Result<(u64, Bytes)> {
        let subject = format!("{}{LEASE_KEY}", self.bucket.prefix);
        match self.bucket.stream.get_last_raw_message_by_subject(&subject).await {
            Ok(message) => Ok((message.sequence, message.payload)),
            Err(error) => Err(match error.kind() {
                LastRawMessageErrorKind::NoMessageFound => return Ok((0, Bytes::new())),
                LastRawMessageErrorKind::JetStream(it)
                    if it.error_code() == ErrorCode::STREAM_NOT_FOUND =>
                {
                    Lost("the lease's bucket has gone from JetStream".into())
                }
                _ => unavailable(error),
            }),
        }
    }

    /// Writes the lease if it is still at `revision`, and returns the new revision.
    pub async fn write_lease(&self, revision: u64, value: Bytes) -> Result<u64> {
        let written = self.bucket.update(LEASE_KEY, value, revision).await;
        written.map_err(|error| full(&error).unwrap_or_else(|| unavailable(error)))
    }
}

pub fn has_leader(info: &Info) -> bool {
    info.cluster.as_ref().is_none_or(|it| it.replicas.is_empty() || it.leader.is_some())
}

/// Returns a [`Full`] error if a storage limit is what refused the write.
fn full(error: &(dyn Error + 'static)) -> Option<ReplicationError> {
    let mut causes = std::iter::successors(Some(error), |&it| it.source());
    let refusal: &jetstream::Error = causes.find_map(|it| it.downcast_ref())?;
    let limit = match refusal.error_code() {
        ErrorCode::INSUFFICIENT_RESOURCES | ErrorCode::STORAGE_RESOURCES_EXCEEDED => {
            "a server's max_file_store"
        }
        ErrorCode::ACCOUNT_RESOURCES_EXCEEDED => "the account's limit",
        ErrorCode::STREAM_STORE_FAILED if refusal.to_string().contains("maximum") => {
            "its stream's max_bytes or max_msgs"
        }
        _ => return None,
    };
    Some(Full(format!(
        "JetStream's storage is full: it has reached {limit}, and says \"{refusal}\"; {}",
        capacity::ADVICE
    )))
}
