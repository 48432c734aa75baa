//! One Rendezvous program's place on the bus. It turns the program's envelopes into batches and
//! subscriptions, within its user's grant, and announces its listens. It does no I/O.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tp_net::access::User;
use tp_proto::batch::{BatchBuilder, Encoding, Entry};
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::rendezvous::{
    announcement_filters, announcement_subject, is_announcement, session_of,
};
use tp_proto::bus::republished::is_trailer;
use tp_proto::bus::stats::ClientStats;
use tp_proto::bus::{ADVISORY_PREFIX, Inbox, Scope, is_control};
use tp_proto::subject::{Filter, Subject, check_name};
use tp_proto::time::Timestamp;
use tp_rendezvous::advisory::Advisory;
use tp_rendezvous::envelope::{self, Envelope, Verb};
use tp_rendezvous::handshake::Identity;
use tp_rendezvous::{ProtocolError, message};

use super::Inboxes;
use crate::authorization::{Permissions, deny};
use crate::clients::Client;
use crate::exchange::Exchange;

/// How many of a closed session's listens are announced as stopped at a time.
const STOPS_AT_ONCE: usize = 256;

/// What a session acts on, and when.
pub(super) struct Step<'a> {
    pub exchange: &'a mut Exchange,
    pub now: Duration,
    pub time: Timestamp,
}

pub(super) struct Session {
    pub client: u32,
    pub identity: Identity,
    host: Ipv4Addr,
    inbox: Inbox,
    user: Arc<User>,
    may_publish: Permissions,
    /// How many times the program listens to each filter.
    listens: BTreeMap<Filter, u32>,
    /// How many of those filters need each filter for announcements.
    announcement_listens: BTreeMap<Filter, u32>,
    /// The messages that are yet to be published, where they go, and where their replies do.
    builder: BatchBuilder,
    destination: (Scope, Inbox),
    /// It starts from the time, so a stream takes no message of a reconnected session for a repeat.
    last_id: u64,
    /// How many messages and listens it has refused since this was last taken.
    pub refused: u64,
    has_logged_refusal: bool,
}

impl Session {
    /// Joins the clients. Returns `None` if another connection has the session's name.
    pub fn open(
        step: &mut Step<'_>,
        (identity, host): (Identity, Ipv4Addr),
        (user, address): (Arc<User>, String),
        (inbox, wake): (Inbox, Rc<Notify>),
    ) -> Option<Self> {
        step.exchange.directory.add(&identity.session, inbox).then_some(())?;
        let stats = ClientStats {
            name: check_name("user", identity.user.as_bytes()).unwrap_or("unnamed").to_owned(),
            address,
            user: Some(user.name.clone()).filter(|it| !it.is_empty()),
            rendezvous_session: Some(identity.session.clone()),
            ..ClientStats::default()
        };
        let granted = user.bus.subscribe.iter().flat_map(|it| it.parse());
        let announcements = granted.flat_map(|it| Vec::from_iter(announcement_filters(&it)));
        let granted =
            user.bus.subscribe.iter().cloned().chain(announcements.map(|it| it.to_string()));
        let mut client =
            Client::new(stats, Permissions::new(&Vec::from_iter(granted)), inbox, wake);
        client.rendezvous = Some(Inboxes::new(identity.session.clone(), step.time).into());
        let mut session = Self {
            client: step.exchange.clients.join(client),
            may_publish: Permissions::new(&user.bus.publish),
            listens: BTreeMap::new(),
            announcement_listens: BTreeMap::new(),
            builder: BatchBuilder::default(),
            destination: (Scope::Everywhere, inbox),
            last_id: step.time.as_nanos().cast_unsigned(),
            refused: 0,
            has_logged_refusal: false,
            identity,
            host,
            inbox,
            user,
        };
        session.announce(step, &Advisory::session("START", host, &session.identity));
        session.flush(step);
        Some(session)
    }

    /// Handles the whole envelopes at the start of `input`, and takes them off. Those before a fault
    /// are handled too.
    pub fn handle(&mut self, step: &mut Step<'_>, input: &mut &[u8]) -> Result<(), ProtocolError> {
        let (mut subject, mut published) = (Vec::new(), 0);
        let mut handle_all = || {
            while let Some(bytes) = message::size(input)?.and_then(|it| input.split_off(..it)) {
                let Some(Envelope { verb, reply, .. }) = Envelope::parse(bytes, &mut subject)?
                else {
                    continue;
                };
                let (action, outcome) = match verb {
                    Verb::Data => ("PUBLISH", self.publish(step, &subject, reply, bytes)),
                    Verb::Listen => ("LISTEN", self.listen(step, &subject)),
                    Verb::Cancel => ("LISTEN", self.cancel(step, &subject)),
                };
                match outcome {
                    Ok(()) => published += u64::from(verb == Verb::Data),
                    Err(reason) => self.refuse(step, action, &subject, &reason),
                }
            }
            Ok(())
        };
        let outcome = handle_all();
        self.flush(step);
        if let Some(client) = step.exchange.clients.client(self.client) {
            client.stats.published += published;
        }
        outcome
    }

    fn publish(
        &mut self,
        step: &mut Step<'_>,
        subject: &[u8],
        reply: Option<&[u8]>,
        envelope: &[u8],
    ) -> Result<(), String> {
        let scope = Scope::of(subject).map_err(|it| it.to_string())?;
        let is_reply = matches!(scope, Scope::Daemon(_) | Scope::Session);
        if !is_reply && !self.may_publish.covers(subject) {
            let subject = String::from_utf8_lossy(subject);
            return Err(
                deny(&self.user, format_args!("publish to {subject:?} on the bus")).to_string()
            );
        }
        let inbox = reply.map_or(Ok(self.inbox), |it| self.reply_inbox(step.exchange, it))?;
        self.push(step, (scope, inbox), subject, envelope)
    }

    /// The inbox that native programs reply to, in place of this subject.
    fn reply_inbox(&self, exchange: &mut Exchange, subject: &[u8]) -> Result<Inbox, String> {
        if let Some(inbox) = exchange.directory.native_inbox(subject) {
            return Ok(inbox);
        }
        Subject::check(subject).map_err(|it| format!("its reply subject is a {it}"))?;
        let inboxes = exchange.clients.client(self.client).and_then(|it| it.rendezvous.as_mut());
        let request =
            inboxes.filter(|_| envelope::can_hold(subject)).map(|it| it.remember(subject));
        Ok(Inbox { request: request.ok_or("its reply subject is too long")?, ..self.inbox })
    }

    #[inline]
    fn push(
        &mut self,
        step: &mut Step<'_>,
        destination: (Scope, Inbox),
        topic: &[u8],
        payload: &[u8],
    ) -> Result<(), String> {
        if destination != self.destination || !self.builder.has_room(payload.len()) {
            self.flush(step);
            self.destination = destination;
        }
        let (origin, id, encoding) =
            (self.identity.session.as_bytes(), self.last_id + 1, Encoding::RENDEZVOUS);
        let entry = Entry { topic, origin, id, time: step.time, encoding, payload };
        self.builder.push(&entry).map(|()| self.last_id = id).map_err(|it| it.to_string())
    }

    fn flush(&mut self, step: &mut Step<'_>) {
        if self.builder.is_empty() {
            return;
        }
        let (bytes, count) = self.builder.finish();
        let batch = BusBatch::new(count, Some(self.destination.1), &bytes);
        let before = step.exchange.clients.totals.undeliverable;
        step.exchange.publish_granted(batch, step.now);
        let lost = step.exchange.clients.totals.undeliverable - before;
        if lost > 0 {
            let description = "no daemon that has that inbox is known";
            self.tell(step, &Advisory::data_loss("OUTBOUND.PTP", None, lost, description));
        }
    }

    /// Returns `None` for the session's own inboxes, which it gets without asking.
    fn parse_filter(&self, text: &[u8]) -> Result<Option<Filter>, String> {
        if session_of(text) == Some(self.identity.session.as_bytes()) {
            return Ok(None);
        }
        if is_trailer(text) || is_announcement(text) {
            return Err("those subjects are for tpo's own clients".into());
        }
        let text = str::from_utf8(text).map_err(|_| "a filter must be UTF-8")?;
        Scope::listen_to(text).map(Some).map_err(|it| it.to_string())
    }

    fn listen(&mut self, step: &mut Step<'_>, text: &[u8]) -> Result<(), String> {
        let Some(filter) = self.parse_filter(text)? else { return Ok(()) };
        // What it has sent before this must not come back to it.
        self.flush_messages(step);
        let clients = &mut step.exchange.clients;
        let is_granted =
            clients.client(self.client).is_some_and(|it| it.granted.overlaps_filter(&filter));
        // The advisories about its own losses need no grant.
        if !is_granted && !filter.as_str().starts_with(ADVISORY_PREFIX) {
            let what = format_args!("subscribe on the bus to anything that {filter} matches");
            return Err(deny(&self.user, what).to_string());
        }
        if !self.listens.contains_key(&filter) {
            let extra = Vec::from_iter(announcement_filters(&filter));
            let filters = extra.iter().chain([&filter]).cloned().collect();
            clients.subscribe(self.client, filters).map_err(|it| it.to_string())?;
            extra.into_iter().for_each(|it| *self.announcement_listens.entry(it).or_default() += 1);
        }
        let count = self.listens.entry(filter.clone()).or_default();
        *count = count.saturating_add(1);
        let count = *count;
        self.announce_listen(step, &filter, count);
        Ok(())
    }

    /// A cancel of what is not listened to is ignored, since that listen has been refused already.
    fn cancel(&mut self, step: &mut Step<'_>, text: &[u8]) -> Result<(), String> {
        let filter = self.parse_filter(text).ok().flatten();
        let Some(filter) = filter.filter(|it| release(&mut self.listens, it)) else {
            return Ok(());
        };
        self.flush_messages(step);
        let extra = announcement_filters(&filter);
        let unused = extra.filter(|it| release(&mut self.announcement_listens, it));
        step.exchange.clients.unsubscribe(self.client, unused.chain([filter.clone()]).collect());
        self.announce_listen(step, &filter, 0);
        Ok(())
    }

    /// Announcements may wait, so that a burst of listens makes few batches.
    fn flush_messages(&mut self, step: &mut Step<'_>) {
        if self.destination != self.announcements() {
            self.flush(step);
        }
    }

    /// The destination of announcements, whose number keeps them out of the batches of messages.
    fn announcements(&self) -> (Scope, Inbox) {
        (Scope::Everywhere, Inbox { request: u64::MAX, ..self.inbox })
    }

    fn announce_listen(&mut self, step: &mut Step<'_>, filter: &Filter, count: u32) {
        if !is_control(filter.as_str().as_bytes()) {
            self.announce(step, &Advisory::listen(&self.identity.session, filter, count));
        }
    }

    fn announce(&mut self, step: &mut Step<'_>, Advisory { subject, envelope }: &Advisory) {
        // Such a subject is always valid.
        let topic = announcement_subject(subject.as_bytes()).unwrap_or_default();
        let _ = self.push(step, self.announcements(), &topic, envelope);
    }

    fn refuse(&mut self, step: &mut Step<'_>, action: &str, subject: &[u8], reason: &str) {
        self.refused += 1;
        if !std::mem::replace(&mut self.has_logged_refusal, true) {
            let Identity { session, user } = &self.identity;
            tracing::warn!(
                session,
                user,
                "refused a Rendezvous program's subject, and will only count any more: {reason}"
            );
        }
        self.tell(step, &Advisory::illegal(action, subject, reason));
    }

    /// Queues an advisory for this program alone.
    fn tell(&self, step: &mut Step<'_>, Advisory { subject, envelope }: &Advisory) {
        let (topic, origin) = (subject.as_bytes(), self.identity.session.as_bytes());
        let (encoding, mut builder) = (Encoding::RENDEZVOUS, BatchBuilder::default());
        let entry = Entry { topic, origin, id: 0, time: step.time, encoding, payload: envelope };
        if builder.push(&entry).is_ok() {
            let batch = BusBatch::new(1, None, &builder.finish().0);
            step.exchange.clients.enqueue(self.client, batch, step.now);
        }
    }

    /// Leaves the clients. Then call [`Self::announce_end`].
    pub fn close(&self, step: &mut Step<'_>) {
        step.exchange.leave(self.client, step.now);
    }

    /// Announces the end of some of a closed session's listens, and at last that of the session.
    /// Only then is its name free, so that no STOP follows a successor's START. Returns whether there
    /// is more to announce.
    pub fn announce_end(&mut self, step: &mut Step<'_>) -> bool {
        for _ in 0..STOPS_AT_ONCE {
            let Some((filter, _)) = self.listens.pop_first() else { break };
            self.announce_listen(step, &filter, 0);
        }
        if self.listens.is_empty() {
            self.announce(step, &Advisory::session("STOP", self.host, &self.identity));
            self.announce(step, &Advisory::unreachable(self.host, &self.identity.session));
        }
        self.flush(step);
        if self.listens.is_empty() {
            step.exchange.directory.remove(&self.identity.session);
        }
        !self.listens.is_empty()
    }
}

/// Takes one off a filter's count. Returns whether that was its last.
fn release(counts: &mut BTreeMap<Filter, u32>, filter: &Filter) -> bool {
    let Some(count) = counts.get_mut(filter) else { return false };
    *count -= 1;
    *count == 0 && counts.remove(filter).is_some()
}
