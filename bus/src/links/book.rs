//! Which daemon is at the other end of each link, on what terms, and by which connection. There is
//! no I/O here.
//!
//! Two daemons that list each other both call. They are one link, and both ends keep the connection
//! that the daemon with the lower id has made.

use std::sync::Arc;

use tp_net::access::{TokenHash, User};
use tp_proto::bus::DaemonId;
use tp_runtime::config::forwarding::{LinkFilters, MAX_LINKS, Neighbour, RouteSettings};

use crate::routes::{Shared, Terms};

/// Why a link is not up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Trouble {
    pub reason: String,
    /// Whether somebody must put it right.
    pub is_lasting: bool,
}

impl Trouble {
    pub fn passing(reason: impl ToString) -> Self {
        Self { reason: reason.to_string(), is_lasting: false }
    }

    pub fn lasting(reason: impl ToString) -> Self {
        Self { reason: reason.to_string(), is_lasting: true }
    }
}

/// How a daemon signed in, when it called this one.
#[derive(Clone)]
pub(super) struct Caller {
    pub token: Option<TokenHash>,
    pub user: Arc<User>,
}

#[derive(Default)]
pub(super) struct Entry {
    pub name: String,
    /// Absent for a caller that the file does not list.
    pub neighbour: Option<Neighbour>,
    pub daemon: Option<DaemonId>,
    pub caller: Option<Caller>,
    pub trouble: Option<Trouble>,
    pub shared: Shared,
    /// The number of the connection in use, and whether both ends would choose that one.
    seat: Option<(u64, bool)>,
    /// How many calls have been asked for at once, and how many of those have been made.
    pub calls: (u64, u64),
    /// The daemon that this one last tried to call. One that has called is called back once, so
    /// that both ends apply their grants whichever connection is kept.
    pub called: Option<DaemonId>,
}

pub(super) struct Book {
    id: DaemonId,
    /// The neighbours, and then the other callers.
    entries: Vec<Entry>,
    callers: LinkFilters,
    pub insecure: bool,
    /// How many connections are being served, and how many ever have been.
    pub connections: usize,
    seats: u64,
    is_stopping: bool,
    /// What the routes have yet to be told.
    ended: Vec<DaemonId>,
    has_new_terms: bool,
}

impl Entry {
    pub fn is_connected(&self) -> bool {
        self.seat.is_some()
    }

    pub fn seat(&self) -> Option<u64> {
        self.seat.map(|(number, _)| number)
    }

    /// Leaves it with no link. Gives the daemon that it had one with.
    fn vacate(&mut self) -> Option<DaemonId> {
        (self.seat, self.caller) = (None, None);
        self.daemon.take()
    }
}

impl Book {
    pub fn new(id: DaemonId) -> Self {
        Self {
            id,
            entries: Vec::new(),
            callers: LinkFilters::default(),
            insecure: false,
            connections: 0,
            seats: 0,
            is_stopping: false,
            ended: Vec::new(),
            has_new_terms: false,
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter()
    }

    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.entries.iter().find(|it| it.name == name)
    }

    pub fn entry_mut(&mut self, name: &str) -> Option<&mut Entry> {
        self.entries.iter_mut().find(|it| it.name == name)
    }

    pub fn assign(&mut self, settings: RouteSettings) {
        let mut old = std::mem::take(&mut self.entries);
        for neighbour in settings.neighbours {
            let kept = old.iter().position(|it| it.name == neighbour.address);
            let mut entry = kept.map(|index| old.remove(index)).unwrap_or_default();
            // The link goes on where it was, once a call with the new token or CA has succeeded.
            let has_new_credentials =
                |old: &Neighbour| (&old.token, &old.ca) != (&neighbour.token, &neighbour.ca);
            entry.seat.take_if(|_| entry.neighbour.as_ref().is_some_and(has_new_credentials));
            entry.calls.0 += u64::from(entry.neighbour.as_ref() != Some(&neighbour));
            (entry.name, entry.neighbour) = (neighbour.address.clone(), Some(neighbour));
            self.entries.push(entry);
        }
        (self.callers, self.insecure) = (settings.callers, settings.insecure);
        let takes_callers = self.takes_callers();
        for entry in old {
            match entry.neighbour.is_none() && takes_callers {
                true => self.entries.push(entry),
                false => self.ended.extend(entry.daemon),
            }
        }
        self.has_new_terms = true;
    }

    fn takes_callers(&self) -> bool {
        !(self.callers.import.is_empty() && self.callers.export.is_empty())
    }

    pub fn sign_in_again(&mut self, sign_in: impl Fn(Option<&TokenHash>) -> Option<Arc<User>>) {
        for entry in &mut self.entries {
            let Some(caller) = &mut entry.caller else { continue };
            match sign_in(caller.token.as_ref()).filter(|user| user.uses_bus()) {
                Some(user) => caller.user = user,
                None => self.ended.extend(entry.vacate()),
            }
        }
        self.has_new_terms = true;
    }

    pub fn stop(&mut self) {
        self.is_stopping = true;
        self.entries.iter_mut().for_each(|it| it.seat = None);
    }

    /// Asks for a call to each neighbour that is not connected, since a caller may be any of them.
    pub fn call_absent(&mut self) -> Vec<(String, u64)> {
        let absent =
            self.entries.iter_mut().filter(|it| it.neighbour.is_some() && !it.is_connected());
        let call = |it: &mut Entry| {
            it.calls.0 += 1;
            (it.name.clone(), it.calls.0)
        };
        absent.map(call).collect()
    }

    /// Takes note of who is at the other end of a new connection, which this daemon has made unless
    /// there is a `caller`. Gives the number of its seat, or nothing if another connection is kept.
    pub fn meet(
        &mut self,
        name: &str,
        daemon: DaemonId,
        caller: Option<Caller>,
    ) -> Result<Option<u64>, Trouble> {
        if daemon == self.id {
            return Err(Trouble::lasting(
                "that address is this daemon itself; take it out of bus.routes.neighbours",
            ));
        }
        if self.is_stopping {
            return Err(Trouble::passing("the bus daemon is stopping"));
        }
        let (index, is_preferred) =
            (self.place(name, daemon, caller.is_some())?, (self.id < daemon) == caller.is_none());
        let entry = &mut self.entries[index];
        if entry.daemon != Some(daemon) {
            self.ended.extend(entry.vacate());
        }
        (entry.daemon, entry.caller) = (Some(daemon), caller.or(entry.caller.take()));
        self.has_new_terms = true;
        if entry.seat.is_some_and(|(_, is_kept)| is_kept && !is_preferred) {
            return Ok(None);
        }
        self.seats += 1;
        (entry.seat, entry.trouble) = (Some((self.seats, is_preferred)), None);
        Ok(Some(self.seats))
    }

    /// Finds or makes the entry for a connection.
    fn place(&mut self, name: &str, daemon: DaemonId, is_caller: bool) -> Result<usize, Trouble> {
        let known = self.entries.iter().position(|it| it.daemon == Some(daemon));
        let named = self.entries.iter().position(|it| it.name == name);
        match (known, named) {
            (Some(known), _) if is_caller || named == Some(known) => Ok(known),
            (Some(known), Some(_)) if self.entries[known].neighbour.is_some() => {
                Err(Trouble::lasting(format!(
                    "it is the same daemon as the neighbour {}; list it once",
                    self.entries[known].name
                )))
            }
            // What was taken for another caller turns out to be this neighbour.
            (Some(known), Some(named)) => {
                let Entry { caller, seat, .. } = self.entries.remove(known);
                let entry = &mut self.entries[named];
                self.ended.extend(entry.vacate());
                (entry.daemon, entry.caller, entry.seat) = (Some(daemon), caller, seat);
                Ok(named)
            }
            (None, Some(named)) => Ok(named),
            (_, None) if !is_caller => Err(Trouble::passing("it is no longer a neighbour")),
            (_, None) if !self.takes_callers() => Err(Trouble::lasting(
                "it takes calls only from its neighbours; list this node under bus.routes.neighbours there",
            )),
            (_, None) if self.entries.len() >= MAX_LINKS => {
                Err(Trouble::lasting(format!("it has its limit of {MAX_LINKS} links")))
            }
            (_, None) => {
                self.entries.push(Entry { name: name.to_owned(), ..Entry::default() });
                Ok(self.entries.len() - 1)
            }
        }
    }

    pub fn seated(&self, seat: u64) -> Option<&Entry> {
        self.entries.iter().find(|it| it.seat.is_some_and(|(number, _)| number == seat))
    }

    /// Why a connection has lost its seat, if its link has ended too.
    pub fn farewell(&self, daemon: DaemonId) -> Option<&'static str> {
        match self.entries.iter().any(|it| it.daemon == Some(daemon)) {
            _ if self.is_stopping => Some("its daemon has stopped"),
            true => None,
            false => Some("its settings no longer allow this link"),
        }
    }

    /// Gives whether that connection was the one in use.
    pub fn unseat(&mut self, seat: u64, trouble: Option<Trouble>) -> bool {
        let is_it = |it: &&mut Entry| it.seat() == Some(seat);
        let entry = self.entries.iter_mut().find(is_it);
        entry.map(|it| (it.seat, it.trouble) = (None, trouble)).is_some()
    }

    pub fn terms(&self, entry: &Entry) -> Terms {
        let link_filters = entry.neighbour.as_ref().map_or(&self.callers, |it| &it.link_filters);
        Terms::new(link_filters, entry.caller.as_ref().map(|it| &it.user.bus))
    }

    /// The daemons whose links have ended since the last call.
    pub fn take_ended(&mut self) -> Vec<DaemonId> {
        std::mem::take(&mut self.ended)
    }

    /// Each link's terms, if any may have changed since the last call.
    pub fn take_terms(&mut self) -> Vec<(DaemonId, Terms)> {
        let has_new_terms = std::mem::take(&mut self.has_new_terms);
        let changed = self.entries.iter().filter(|_| has_new_terms);
        changed.filter_map(|it| Some((it.daemon?, self.terms(it)))).collect()
    }

    /// Forgets each caller that is no neighbour, once its link has ended.
    pub fn forget_callers(&mut self, has_ended: impl Fn(DaemonId) -> bool) {
        let is_live = |it: &Entry| it.is_connected() || it.daemon.is_some_and(|id| !has_ended(id));
        self.entries.retain(|it| it.neighbour.is_some() || is_live(it));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn book(id: u64, addresses: &[&str]) -> Book {
        let neighbour = |it: &&str| Neighbour {
            address: it.to_string(),
            link_filters: LinkFilters::default(),
            token: None,
            ca: None,
        };
        let (neighbours, mut book) =
            (addresses.iter().map(neighbour).collect(), Book::new(DaemonId(id)));
        book.assign(RouteSettings { neighbours, ..RouteSettings::default() });
        book
    }

    fn caller() -> Option<Caller> {
        Some(Caller { token: None, user: Arc::new(User::anyone()) })
    }

    #[test]
    fn two_that_call_each_other_keep_the_same_connection_in_any_order() {
        for (id, peer) in [(1, 2), (2, 1)] {
            for calls in [[true, false], [false, true]] {
                let mut book = book(id, &["b:1"]);
                let seats = calls.map(|is_own| {
                    book.meet("b:1", DaemonId(peer), caller().filter(|_| !is_own)).unwrap()
                });
                let kept = seats.map(|it| it.is_some_and(|seat| book.seated(seat).is_some()));
                assert_eq!(kept, calls.map(|is_own| is_own == (id < peer)));
                assert!(
                    book.entry("b:1").unwrap().caller.is_some() && book.take_ended().is_empty()
                );
            }
        }
    }

    #[test]
    fn a_caller_becomes_the_neighbour_that_it_turns_out_to_be() {
        let mut book = book(5, &["b:1", "c:1"]);
        let seat = book.meet("10.0.0.2:1", DaemonId(2), caller()).unwrap().unwrap();
        assert_eq!(book.meet("b:1", DaemonId(2), None), Ok(None));
        assert_eq!((book.entries().count(), &*book.seated(seat).unwrap().name), (2, "b:1"));
        assert!(book.meet("c:1", DaemonId(2), None).unwrap_err().reason.contains("same daemon"));
        assert!(book.meet("c:1", DaemonId(5), None).unwrap_err().reason.contains("itself"));
        book.meet("b:1", DaemonId(3), None).unwrap();
        assert_eq!(book.take_ended(), [DaemonId(2)]);
    }
}
