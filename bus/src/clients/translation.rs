//! Converts a batch for the programs of the other kind: Rendezvous envelopes to typed fields for
//! native subscribers, and native payloads to envelopes for Rendezvous listeners.
//!
//! A message is converted once for all who want it, and only if someone does. An envelope passes
//! unchanged only if it is well formed and belongs on its topic, since grants apply to the topic.

use std::time::Duration;

use tp_proto::batch::{BatchBuilder, BatchDecoder, Encoding, Entry};
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::rendezvous::{announcement_subject, is_announcement, session_of};
use tp_proto::bus::wire::Loss;
use tp_proto::bus::{ADVISORY_PREFIX, Inbox, is_reserved};
use tp_proto::fields::Fields;
use tp_rendezvous::advisory::Advisory;
use tp_rendezvous::convert::{ConvertError, to_envelope, to_fields};
use tp_rendezvous::envelope::{self, Envelope, Verb};

use super::Clients;
use super::fan_out::{Audience, Dialect, Recipients};
use crate::rendezvous::Inboxes;

/// The advisories that a Rendezvous program gets from its own queue, in the place of the loss.
const LOSS_ADVISORIES: [&str; 2] =
    ["ERROR.SYSTEM.DATALOSS.INBOUND.", "ERROR.SYSTEM.CLIENT.SLOWCONSUMER"];

/// What a subscriber gets for a message.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Unchanged,
    /// The translator's payload, in this encoding.
    Converted(Encoding),
    Nothing,
}

#[derive(Default)]
struct Translator {
    subject: Vec<u8>,
    payload: Vec<u8>,
    /// Whether the last envelope that was read has a reply subject.
    has_reply: bool,
}

impl Translator {
    fn for_native(&mut self, entry: &Entry<'_>) -> Result<Form, ConvertError> {
        let Some(envelope) = Envelope::parse(entry.payload, &mut self.subject)? else {
            return Ok(Form::Nothing);
        };
        self.has_reply = envelope.reply.is_some();
        to_fields(&envelope, &mut self.payload).map(|()| Form::Converted(Encoding::FIELDS))
    }

    /// Whether the payload is the valid envelope of a message. Its subject is left in `subject`.
    #[inline]
    fn is_envelope(&mut self, entry: &Entry<'_>) -> bool {
        entry.encoding == Encoding::RENDEZVOUS
            && Envelope::parse(entry.payload, &mut self.subject)
                .is_ok_and(|it| it.is_some_and(|it| it.verb == Verb::Data))
    }

    /// Whether a listener with these inboxes can be sent the payload as it is.
    #[inline]
    fn is_ready(&mut self, entry: &Entry<'_>, inboxes: &Inboxes) -> bool {
        self.is_envelope(entry)
            && match entry.topic {
                topic if !is_reserved(topic) => self.subject == topic,
                topic if is_announcement(topic) => {
                    announcement_subject(&self.subject).is_some_and(|it| it == topic)
                }
                topic if Inbox::parse(topic).is_some() => inboxes.owns(&self.subject),
                topic => self.subject == topic,
            }
    }

    fn for_rendezvous(
        &mut self,
        entry: &Entry<'_>,
        reply: Option<&str>,
        inboxes: &Inboxes,
    ) -> Result<Form, ConvertError> {
        if self.is_ready(entry, inboxes) {
            return Ok(Form::Unchanged);
        }
        let named = Inbox::parse(entry.topic).map(|it| inboxes.subject(it.request));
        let is_own = |it: &Vec<u8>| session_of(it).is_none() || inboxes.owns(it);
        let named =
            named.map(|it| it.filter(is_own).ok_or(ConvertError::ReplySubject)).transpose()?;
        let subject = named.as_deref().unwrap_or(entry.topic);
        let advisory =
            str::from_utf8(entry.topic).ok().and_then(|it| it.strip_prefix(ADVISORY_PREFIX));
        match advisory {
            Some(name) if LOSS_ADVISORIES.iter().any(|it| name.starts_with(it)) => {
                return Ok(Form::Nothing);
            }
            Some(name) => {
                let Some(advisory) = Advisory::of_bus(name, &Fields::decode(entry.payload)?) else {
                    return Ok(Form::Nothing);
                };
                self.payload = advisory.envelope;
            }
            None if named.is_some() && self.is_envelope(entry) => {
                self.payload.clear();
                envelope::readdress(entry.payload, subject, &mut self.payload)?;
            }
            None => {
                let subjects = (subject, reply.map(str::as_bytes));
                to_envelope(subjects, entry.encoding, entry.payload, &mut self.payload)?;
            }
        }
        Ok(Form::Converted(Encoding::RENDEZVOUS))
    }
}

impl Clients {
    /// Whether the batch can be queued as it is for these clients, which are of one dialect.
    pub(super) fn is_ready_for(&self, ids: &[u32], batch: &BusBatch, audience: Audience) -> bool {
        if audience.dialect == Some(Dialect::Native) {
            return !audience.is_of_session;
        }
        // This daemon has just checked these envelopes, and made their topics of their subjects.
        if audience.is_of_session && audience.recipients == Recipients::AllAndDispatchers {
            return true;
        }
        let (mut translator, mut decoder) = (Translator::default(), BatchDecoder::default());
        let mut entries = std::iter::from_fn(|| decoder.next(batch.batch()).ok()?);
        // With several inboxes, some are not the first client's, and the batch takes the slow way.
        self.inboxes(ids[0])
            .is_some_and(|own| entries.all(|it| translator.is_ready(&it.entry(batch.batch()), own)))
    }

    fn inboxes(&self, id: u32) -> Option<&Inboxes> {
        self.clients.get(id as usize)?.as_ref()?.rendezvous.as_deref()
    }

    /// Converts what these clients want of a batch, and queues it in batches of the usual size.
    pub(super) fn translate(
        &mut self,
        batch: &BusBatch,
        ids: &[u32],
        audience: Audience,
        now: Duration,
    ) {
        let wanted =
            ids.iter().filter_map(|&id| Some((id, std::mem::take(&mut self.client(id)?.wanted))));
        let wanted = Vec::from_iter(wanted);
        // By topic number, a client that wants it. An inbox has only one.
        let mut takers = Vec::new();
        for (id, number) in
            wanted.iter().flat_map(|(id, all)| all.iter().map(|&it| (*id, usize::from(it))))
        {
            takers.resize(takers.len().max(number + 1), None);
            takers[number] = Some(id);
        }
        let (mut translator, mut builder) = (Translator::default(), BatchBuilder::default());
        let (mut decoder, mut has_reply) = (BatchDecoder::default(), false);
        let reply = batch.reply().filter(|_| !audience.is_of_participant).map(|it| it.to_string());
        while let Ok(Some(slot)) = decoder.next(batch.batch()) {
            let Some(&Some(taker)) = takers.get(usize::from(slot.topic_number)) else { continue };
            let mut entry = slot.entry(batch.batch());
            let form = match self.inboxes(taker) {
                Some(inboxes) => translator.for_rendezvous(&entry, reply.as_deref(), inboxes),
                None => translator.for_native(&entry),
            };
            if let Ok(Form::Converted(encoding)) = form {
                (entry.encoding, entry.payload) = (encoding, &translator.payload);
            }
            if form.is_err() || !builder.has_room(entry.payload.len()) {
                self.route_translated(
                    &mut builder,
                    batch.reply().filter(|_| has_reply),
                    audience,
                    now,
                );
            }
            has_reply = translator.has_reply;
            match form {
                Ok(Form::Nothing) => {}
                // This cannot be refused, since the whole batch has been validated.
                Ok(_) => _ = builder.push(&entry),
                Err(error) => {
                    let losers =
                        wanted.iter().filter(|it| it.1.binary_search(&slot.topic_number).is_ok());
                    let loss = Loss {
                        count: Some(1),
                        is_unconverted: true,
                        is_of_replies: audience.is_reply,
                        ..Loss::default()
                    };
                    losers.for_each(|&(id, _)| self.give_loss(id, loss.clone(), now));
                    self.totals.unconverted += 1;
                    self.unconverted = Some((String::from_utf8_lossy(entry.topic).into(), error));
                }
            }
        }
        self.route_translated(&mut builder, batch.reply().filter(|_| has_reply), audience, now);
    }

    fn route_translated(
        &mut self,
        builder: &mut BatchBuilder,
        reply: Option<Inbox>,
        audience: Audience,
        now: Duration,
    ) {
        let (bytes, count) = builder.finish();
        if count > 0 {
            let (batch, mut decoder) =
                (BusBatch::new(count, reply, &bytes), BatchDecoder::default());
            while let Ok(Some(_)) = decoder.next(batch.batch()) {}
            let ids = self.find_subscribers(&batch, &decoder, audience).concat();
            self.share(&batch, &mut decoder, &ids, now);
        }
    }
}
