//! Makes advisories in the shape that Rendezvous programs expect. The subject is
//! `_RV.CLASS.SYSTEM.NAME`, and the first three fields repeat those parts.

use std::net::{Ipv4Addr, SocketAddrV4};

use tp_proto::bus::ADVISORY_PREFIX;
use tp_proto::fields::{Fields, Value};
use tp_proto::subject::{Filter, MAX_SUBJECT_BYTES};

use crate::convert::write_fields;
use crate::envelope;
use crate::handshake::Identity;
use crate::message::Kind;
use crate::writer::Writer;

pub struct Advisory {
    /// That of a listen ends in the filter, wildcards and all.
    pub subject: String,
    pub envelope: Vec<u8>,
}

impl Advisory {
    pub(crate) fn new(class: &str, name: String, fill: impl FnOnce(&mut Writer<'_>)) -> Self {
        let (subject, mut envelope) = (subject(class, &name), Vec::new());
        let mut outer = envelope::begin(&mut envelope, subject.as_bytes(), None);
        let mut data = outer.message("data", None);
        fill(
            data.string("ADV_CLASS", class).string("ADV_SOURCE", "SYSTEM").string("ADV_NAME", name),
        );
        drop(data);
        drop(outer);
        Self { subject, envelope }
    }

    /// Restates an advisory of the bus, whose subject is given without its prefix. It keeps the
    /// fields that are not null, and one about a daemon also gets `hostaddr`.
    pub fn of_bus(subject: &str, fields: &Fields) -> Option<Self> {
        let (class, name) = subject.split_once(".SYSTEM.")?;
        let address = fields.get("address").and_then(Value::as_str);
        let address = address.and_then(|it| it.parse::<SocketAddrV4>().ok());
        let known = fields.iter().filter(|(_, value)| **value != Value::Null);
        let known = Fields::from_iter(known.map(|(name, it)| (name.to_owned(), it.clone())));
        Some(Self::new(class, name.into(), |data| {
            if let Some(address) = address {
                data.address("hostaddr", *address.ip());
            }
            // The bus's advisories are small, and their names are plain.
            let _ = write_fields(&known, data);
        }))
    }

    /// `event` is `START` or `STOP`.
    pub fn session(event: &str, host: Ipv4Addr, program: &Identity) -> Self {
        Self::new("INFO", format!("SESSION.{event}.{:08X}", host.to_bits()), |data| {
            data.address("hostaddr", host);
            data.string("id", &program.session).string("userid", &program.user);
        })
    }

    /// Says that a session's inboxes are gone.
    pub fn unreachable(host: Ipv4Addr, session: &str) -> Self {
        Self::new("INFO", format!("UNREACHABLE.TRANSPORT.{session}"), |data| {
            data.address("hostaddr", host).string("tport", session);
        })
    }

    /// Says how many listens to a filter a session now has.
    pub fn listen(session: &str, filter: &Filter, count: u32) -> Self {
        let event = if count == 0 { "STOP" } else { "START" };
        Self::new("INFO", format!("LISTEN.{event}.{filter}"), |data| {
            data.string("id", session).string("sub", filter.as_str());
            data.put("refcnt", Kind::UINT, &count.to_be_bytes());
        })
    }

    pub fn slow_consumer(dropped: u64) -> Self {
        Self::new("ERROR", "CLIENT.SLOWCONSUMER".into(), |data| {
            data.put("dropped", Kind::INT, &dropped.to_be_bytes()).string("reason", "size limit");
        })
    }

    /// `kind` is such as `INBOUND.BCAST`.
    pub fn data_loss(kind: &str, host: Option<Ipv4Addr>, lost: u64, description: &str) -> Self {
        Self::new("ERROR", format!("DATALOSS.{kind}"), |data| {
            data.string("ADV_DESC", description).put("lost", Kind::INT, &lost.to_be_bytes());
            if let Some(host) = host {
                data.string("host", host.to_string());
            }
        })
    }

    /// Says why a `PUBLISH` or a `LISTEN` was refused.
    pub fn illegal(action: &str, subject: &[u8], reason: &str) -> Self {
        Self::new("ERROR", format!("CLIENT.ILLEGAL_{action}"), |data| {
            let subject = &subject[..subject.len().min(MAX_SUBJECT_BYTES)];
            data.string("ADV_DESC", reason).string("sub", subject);
        })
    }
}

/// An advisory's subject, with as many of the name's elements as fit.
fn subject(class: &str, name: &str) -> String {
    let mut subject = format!("{ADVISORY_PREFIX}{class}.SYSTEM.{name}");
    while subject.len() > MAX_SUBJECT_BYTES {
        let end = subject.rfind('.').unwrap_or(0);
        subject.truncate(end);
    }
    subject
}
