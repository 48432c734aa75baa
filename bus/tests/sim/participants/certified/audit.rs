//! Holds senders and listeners to the promise, from what their programs see.
//!
//! The main check is made whenever a sender's account of a listener moves on: that listener's
//! program must have dealt with each matching message in between, or have heard that it expired.
//! So once no sender is owed a confirmation, everything has been delivered.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use tp_client::bus::Message;
use tp_client::bus::certified::{Debt, Expired};
use tp_proto::subject::Filters;
use tp_proto::time::Timestamp;

use crate::sweep::Counts;

pub type SharedAudit = Rc<RefCell<Audit>>;

pub struct Sent {
    pub subject: &'static str,
    pub deadline: Option<Timestamp>,
    /// The start of its payload, which no other message has, even one with the same number.
    pub tag: u64,
}

/// One listener's dealings with one ledger.
#[derive(Default)]
struct Account {
    /// What the sender shows, while it is registered.
    next: Option<u64>,
    /// Whether that registration must outlast a crash.
    is_flushed: bool,
    /// Where its latest registration began, and the furthest that any before it did.
    start: u64,
    waived: u64,
    /// What its program has confirmed, or has heard to have expired.
    dealt: BTreeSet<u64>,
    /// What the sender's program has heard to have expired.
    expired: BTreeSet<u64>,
    /// Its own ledger is known to have synced a confirmation of all before this.
    sealed: u64,
}

#[derive(Default)]
struct Book {
    sender: String,
    sent: Vec<Sent>,
    synced_end: u64,
    accounts: BTreeMap<String, Account>,
}

#[derive(Default)]
pub struct Audit {
    books: BTreeMap<u64, Book>,
    filters: BTreeMap<String, Filters>,
    tags: u64,
    pub counts: Counts,
}

impl Book {
    fn sent(&self, number: u64) -> &Sent {
        &self.sent[number as usize - 1]
    }

    fn account(&mut self, listener: &str) -> &mut Account {
        self.accounts.entry(listener.to_owned()).or_default()
    }

    fn has_passed(&self, number: u64, wall: Timestamp) -> bool {
        let sent = self.sent.get(number as usize - 1);
        sent.and_then(|it| it.deadline).is_some_and(|it| it <= wall)
    }
}

impl Audit {
    pub fn count(&mut self, name: &'static str, count: u64) {
        *self.counts.entry(name).or_default() += count;
    }

    pub fn next_tag(&self) -> u64 {
        self.tags
    }

    pub fn listen(&mut self, listener: &str, filter: &str) {
        self.filters.insert(listener.to_owned(), Filters::parse([filter]).unwrap());
    }

    /// A sender has started, and found this in its ledger.
    pub fn open(&mut self, ledger: u64, sender: &str, end: u64, debts: &[Debt]) {
        let book = self.books.entry(ledger).or_default();
        assert!(end >= book.synced_end, "{sender} has lost synced messages from {end}");
        book.sender = sender.to_owned();
        book.sent.truncate(end as usize - 1);
        for (name, account) in &mut book.accounts {
            let next = debts.iter().find(|it| it.listener == *name).map(|it| it.next);
            account.expired.retain(|&number| number < end);
            if account.is_flushed {
                assert!(next.is_some() && next <= account.next, "{sender} has lost {name}'s place");
            }
            account.next = next;
        }
    }

    /// A ledger has been put back to an earlier state, on purpose.
    pub fn rewind(&mut self, ledger: u64) {
        let book = self.book(ledger);
        book.synced_end = 0;
        book.accounts.clear();
    }

    pub fn send(&mut self, ledger: u64, number: u64, sent: Sent) {
        let book = self.book(ledger);
        book.sent.push(sent);
        assert_eq!(book.sent.len() as u64, number);
        self.tags += 1;
    }

    pub fn flush_registration(&mut self, ledger: u64, listener: &str) {
        self.book(ledger).account(listener).is_flushed = true;
    }

    pub fn remove(&mut self, ledger: u64, listener: &str) {
        let account = self.book(ledger).account(listener);
        (account.next, account.is_flushed) = (None, false);
        account.waived = account.waived.max(account.start);
    }

    pub fn review(&mut self, ledger: u64, synced_end: u64, debts: &[Debt]) {
        let book = self.books.get_mut(&ledger).unwrap();
        book.synced_end = synced_end;
        for Debt { listener, next, .. } in debts {
            let account = book.account(listener);
            let Some(before) = account.next.replace(*next) else {
                account.start = *next;
                continue;
            };
            assert!(before <= *next, "{listener} has gone back from {before} to {next}");
            if before < *next {
                account.sealed = account.sealed.max(*next);
            }
            let account = &book.accounts[listener];
            for number in before.max(account.waived)..*next {
                let is_wanted =
                    self.filters[listener].matches(book.sent(number).subject.as_bytes());
                let is_owed = is_wanted && !account.dealt.contains(&number);
                assert!(!is_owed, "{} has let {listener} off message {number}", book.sender);
            }
        }
        let is_shown = |name: &str| debts.iter().any(|it| it.listener == name);
        for (name, account) in &book.accounts {
            assert!(account.next.is_none() || is_shown(name), "{name} has been forgotten");
        }
    }

    pub fn expire_at_sender(&mut self, ledger: u64, it: &Expired, wall: Timestamp) {
        let book = self.book(ledger);
        assert!((it.first..=it.last).all(|it| book.has_passed(it, wall)), "too early: {it}");
        book.account(&it.listener).expired.extend(it.first..=it.last);
    }

    /// The event does not say which of its sender's ledgers it is about, so any that fits will do.
    pub fn expire_at_listener(&mut self, it: &Expired) {
        let mut is_known = false;
        for book in self.books.values_mut().filter(|book| book.sender == it.sender) {
            let account = book.account(&it.listener);
            if (it.first..=it.last).all(|number| account.expired.contains(&number)) {
                account.dealt.extend(it.first..=it.last);
                is_known = true;
            }
        }
        assert!(is_known, "only the listener has heard that {it}");
        self.count("messages expired", it.count);
    }

    /// Checks a message that a listener is given. `after` is the one before it in this run, unless
    /// a loss has been reported since.
    pub fn give(
        &mut self,
        listener: &str,
        message: &Message,
        after: Option<u64>,
        has_ledger: bool,
    ) {
        let (book, number) =
            (self.books.get_mut(&message.ledger_id().unwrap()).unwrap(), message.id());
        assert!(number < book.synced_end, "{message:?} was sent before it was synced");
        let sent = book.sent(number);
        assert_eq!((message.origin(), message.subject()), (book.sender.as_str(), sent.subject));
        assert_eq!(message.payload()[..8], sent.tag.to_le_bytes(), "{message:?} has changed");
        let is_repeat = has_ledger && number < book.account(listener).sealed;
        assert!(!is_repeat, "{listener} has confirmed {message:?} before");
        book.account(listener);
        let (account, filters) = (&book.accounts[listener], &self.filters[listener]);
        assert!(filters.matches(message.subject().as_bytes()));
        for skipped in after.map_or(number, |it| it + 1)..number {
            let is_wanted = filters.matches(book.sent(skipped).subject.as_bytes());
            assert!(!is_wanted || account.dealt.contains(&skipped), "{listener} missed {skipped}");
        }
        let is_again = account.dealt.contains(&number);
        self.count("messages given", 1);
        self.count("messages given again, as no confirmation was synced", is_again.into());
    }

    pub fn confirm(&mut self, listener: &str, message: &Message) {
        self.book(message.ledger_id().unwrap()).account(listener).dealt.insert(message.id());
    }

    /// The listener has said that its confirmation is synced.
    pub fn seal(&mut self, listener: &str, message: &Message) {
        let account = self.book(message.ledger_id().unwrap()).account(listener);
        account.sealed = account.sealed.max(message.id() + 1);
    }

    /// Whether a listener has dealt with the last message in a ledger that matches its filter.
    pub fn has_had_last(&self, ledger: u64, listener: &str) -> bool {
        let (book, filters) = (&self.books[&ledger], &self.filters[listener]);
        let last = book.sent.iter().rposition(|it| filters.matches(it.subject.as_bytes()));
        let account = book.accounts.get(listener).zip(last);
        account.is_some_and(|(it, last)| it.dealt.contains(&(last as u64 + 1)))
    }

    fn book(&mut self, ledger: u64) -> &mut Book {
        self.books.get_mut(&ledger).unwrap()
    }
}
