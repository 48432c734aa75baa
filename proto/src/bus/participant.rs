//! Names the participants in certified delivery and fault-tolerant groups, and packs their control
//! messages into bus batches.
//!
//! Each participant publishes on one reserved subject, which ends in its name, and its daemon lets
//! no other program use that subject. A [control message](super::control_message) is the last
//! message of its batch.

use minicbor::{Decode, Encode};

use super::Inbox;
use super::bus_batch::{Addressing, BusBatch};
use super::scope::{GROUPS, LISTENERS, MAX_NAME_BYTES, SENDERS};
pub use super::scope::{Role, speaker};
use crate::batch;
use crate::cbor;
use crate::subject::Subject;

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Participant {
    #[n(0)]
    pub role: Role,
    /// A certified name, or a group's.
    #[n(1)]
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "bad name {0:?}; write up to {MAX_NAME_BYTES} bytes with no white space, * or >, and no empty \
     part between dots, such as desk or orders.london"
)]
pub struct BadName(String);

/// Checks a certified name or a group's, which must be able to end a subject.
pub fn check_name(name: &str) -> Result<(), BadName> {
    let is_valid = name.len() <= MAX_NAME_BYTES && Subject::check(name.as_bytes()).is_ok();
    if is_valid { Ok(()) } else { Err(BadName(name.chars().take(255).collect())) }
}

impl Participant {
    pub fn new(role: Role, name: &str) -> Result<Self, BadName> {
        check_name(name).map(|()| Self { role, name: name.to_owned() })
    }

    pub fn subject(&self) -> String {
        let prefix = match self.role {
            Role::Sender => SENDERS,
            Role::Listener => LISTENERS,
            Role::Member | Role::Monitor => GROUPS,
        };
        [prefix, &self.name].concat()
    }

    /// The filters that it listens to: the other role's subjects, and its own.
    pub fn filters(&self) -> Vec<String> {
        match self.role {
            Role::Sender => vec![self.subject(), format!("{LISTENERS}>")],
            Role::Listener => vec![self.subject(), format!("{SENDERS}>")],
            Role::Member | Role::Monitor => vec![self.subject()],
        }
    }

    /// Packs a control message alone, for one program or else for all. A receiver can reply.
    pub fn say(&self, to: Option<Inbox>, control: &impl Encode<()>) -> BusBatch {
        let addressing = to.map_or(Addressing::Request(Inbox::default()), Addressing::Addressed);
        self.enclose(addressing, &[], 0, control)
    }

    /// Appends a control message to a batch, which must have room for one more message.
    pub fn enclose(
        &self,
        addressing: Addressing,
        batch: &[u8],
        count: u16,
        control: &impl Encode<()>,
    ) -> BusBatch {
        let mut payload = Vec::new();
        cbor::encode_into(control, &mut payload);
        self.enclose_bytes(addressing, batch, count, &payload)
    }

    /// The same, for a control message that is encoded already.
    pub fn enclose_bytes(
        &self,
        addressing: Addressing,
        batch: &[u8],
        count: u16,
        control: &[u8],
    ) -> BusBatch {
        let mut last = Vec::new();
        batch::append(&mut last, self.subject().as_bytes(), self.name.as_bytes(), control);
        BusBatch::join(count.saturating_add(1), addressing, [batch, &last])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::{BatchBuilder, BatchDecoder, Encoding, Entry};
    use crate::bus::{DaemonId, Scope};
    use crate::time::Timestamp;

    #[test]
    fn a_control_message_follows_any_batch_and_leaves_its_messages_as_they_were() {
        let participant = Participant::new(Role::Sender, "orders.london").unwrap();
        let (time, encoding) = (Timestamp::now(), Encoding::TEXT);
        let entry =
            Entry { topic: b"A", origin: b"o", id: u64::MAX, time, encoding, payload: b"x" };
        let mut builder = BatchBuilder::default();
        builder.push(&entry).unwrap();
        let to = Inbox { daemon: DaemonId(7), secret: 8, request: 0 };
        let bus_batch =
            participant.enclose(Addressing::Addressed(to), &builder.finish().0, 1, &5u8);

        let (mut decoder, batch) = (BatchDecoder::default(), bus_batch.batch());
        assert_eq!(bus_batch.validate(&mut decoder), Ok(Scope::Daemon(to.daemon)));
        assert_eq!(bus_batch.addressee(), Some(to));
        decoder.restart();
        let [first, control] = [(); 2].map(|()| decoder.next(batch).unwrap().unwrap().entry(batch));
        assert_eq!(first, entry);
        assert_eq!(speaker(control.topic), Some((Role::Sender, "orders.london")));
        assert_eq!(cbor::decode::<u8>(control.payload).unwrap(), 5);
        assert_eq!(participant.say(None, &5u8).validate(&mut decoder), Ok(Scope::Everywhere));
    }

    #[test]
    fn a_name_cannot_widen_a_filter() {
        for name in ["", "*", "a.>", "a b", "a..b", &"x".repeat(129)] {
            assert!(check_name(name).is_err(), "{name}");
        }
    }
}
