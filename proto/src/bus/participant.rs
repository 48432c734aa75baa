//! Programs that take part in certified delivery or in a group.
//!
//! Each party speaks on one reserved subject, which ends in its name, and its daemon lets no other
//! program use that subject. What it says is a [note](super::control_message), in the last message of a parcel.

use minicbor::{Decode, Encode};

use super::Inbox;
use super::bus_batch::{Addressing, BusBatch};
use crate::batch;
use crate::subject::Subject;
use crate::wire;

const MAX_NAME_BYTES: usize = 128;

const SENDERS: &str = "_CM.SENDER.";
const LISTENERS: &str = "_CM.LISTENER.";
const GROUPS: &str = "_FT.";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum Role {
    #[n(0)]
    Sender,
    #[n(1)]
    Listener,
    #[n(2)]
    Member,
    /// It hears a group, and says nothing.
    #[n(3)]
    Monitor,
}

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
    let is_sound = name.len() <= MAX_NAME_BYTES && Subject::check(name.as_bytes()).is_ok();
    if is_sound { Ok(()) } else { Err(BadName(name.chars().take(255).collect())) }
}

/// The role and the name of whoever speaks on a subject, if it is a party's.
pub fn speaker(subject: &[u8]) -> Option<(Role, &str)> {
    let roles = [(SENDERS, Role::Sender), (LISTENERS, Role::Listener), (GROUPS, Role::Member)];
    let (role, name) = roles
        .into_iter()
        .find_map(|(prefix, role)| Some((role, subject.strip_prefix(prefix.as_bytes())?)))?;
    Some((role, str::from_utf8(name).ok().filter(|it| it.len() <= MAX_NAME_BYTES)?))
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

    /// What it hears: the other side, and whoever else has its own name.
    pub fn filters(&self) -> Vec<String> {
        match self.role {
            Role::Sender => vec![self.subject(), format!("{LISTENERS}>")],
            Role::Listener => vec![self.subject(), format!("{SENDERS}>")],
            Role::Member | Role::Monitor => vec![self.subject()],
        }
    }

    /// A note alone, for one program or else for all. Whoever gets it can answer.
    pub fn say(&self, to: Option<Inbox>, note: &impl Encode<()>) -> BusBatch {
        self.enclose(
            to.map_or(Addressing::Request(Inbox::default()), Addressing::Addressed),
            &[],
            0,
            note,
        )
    }

    /// A batch of fewer than the most messages, and a note behind them.
    pub fn enclose(
        &self,
        way: Addressing,
        batch: &[u8],
        count: u16,
        note: &impl Encode<()>,
    ) -> BusBatch {
        let mut payload = Vec::new();
        wire::encode_into(note, &mut payload);
        self.enclose_bytes(way, batch, count, &payload)
    }

    /// The same, for a note that is encoded already.
    pub fn enclose_bytes(
        &self,
        way: Addressing,
        batch: &[u8],
        count: u16,
        note: &[u8],
    ) -> BusBatch {
        let mut last = Vec::new();
        batch::append(&mut last, self.subject().as_bytes(), self.name.as_bytes(), note);
        BusBatch::join(count.saturating_add(1), way, [batch, &last])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::{BatchBuilder, BatchDecoder, Encoding, Entry};
    use crate::bus::{DaemonId, Scope};
    use crate::time::Timestamp;

    #[test]
    fn a_note_follows_any_batch_and_leaves_its_messages_as_they_were() {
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
        let [first, note] = [(); 2].map(|()| decoder.next(batch).unwrap().unwrap().entry(batch));
        assert_eq!(first, entry);
        assert_eq!(speaker(note.topic), Some((Role::Sender, "orders.london")));
        assert_eq!(wire::decode::<u8>(note.payload).unwrap(), 5);
        assert_eq!(participant.say(None, &5u8).validate(&mut decoder), Ok(Scope::Everywhere));
    }

    #[test]
    fn a_name_cannot_widen_a_filter() {
        for name in ["", "*", "a.>", "a b", "a..b", &"x".repeat(129)] {
            assert!(check_name(name).is_err(), "{name}");
        }
    }
}
