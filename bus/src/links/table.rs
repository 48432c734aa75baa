//! The table of links: which daemon is at the other end of each, what may cross it, and which
//! connection it uses. There is no I/O here.
//!
//! Two daemons that list each other both dial. They have one link, and both ends keep the
//! connection that the daemon with the lower id has made.

use std::sync::Arc;

use tp_net::access::{TokenHash, User};
use tp_proto::bus::DaemonId;
use tp_runtime::config::forwarding::{LinkFilters, MAX_LINKS, Neighbour, RouteSettings};

use crate::routes::{LinkError, LinkHandle, LinkPolicy};

/// How a daemon signed in when it connected to this one.
#[derive(Clone)]
pub(super) struct Caller {
    pub token: Option<TokenHash>,
    pub user: Arc<User>,
}

#[derive(Default)]
pub(super) struct LinkEntry {
    pub name: String,
    /// Absent for a caller that the configuration does not list.
    pub neighbour: Option<Neighbour>,
    pub daemon: Option<DaemonId>,
    pub caller: Option<Caller>,
    pub error: Option<LinkError>,
    pub handle: LinkHandle,
    /// The id of the connection in use, and whether both ends would choose that one.
    connection: Option<(u64, bool)>,
    /// How many immediate dials have been requested, and how many of those have been made.
    pub dials: (u64, u64),
    /// The daemon that this one last dialed. A caller is dialed back once, so that both ends apply
    /// their grants whichever connection is kept.
    pub dialed: Option<DaemonId>,
}

#[derive(Default)]
pub(super) struct LinkTable {
    id: DaemonId,
    /// The neighbours, and then the other callers.
    entries: Vec<LinkEntry>,
    callers: LinkFilters,
    pub insecure: bool,
    /// How many connections are being served.
    pub connections: usize,
    last_id: u64,
    is_stopping: bool,
    /// What the routes have yet to be told.
    ended: Vec<DaemonId>,
    has_new_policy: bool,
}

impl LinkEntry {
    pub fn is_connected(&self) -> bool {
        self.connection.is_some()
    }

    /// Ends its link, and returns the daemon that was at the other end.
    fn clear(&mut self) -> Option<DaemonId> {
        (self.connection, self.caller) = (None, None);
        self.daemon.take()
    }
}

impl LinkTable {
    pub fn new(id: DaemonId) -> Self {
        Self { id, ..Self::default() }
    }

    pub fn entries(&self) -> impl Iterator<Item = &LinkEntry> {
        self.entries.iter()
    }

    pub fn entry(&self, name: &str) -> Option<&LinkEntry> {
        self.entries.iter().find(|it| it.name == name)
    }

    pub fn entry_mut(&mut self, name: &str) -> Option<&mut LinkEntry> {
        self.entries.iter_mut().find(|it| it.name == name)
    }

    pub fn configure(&mut self, settings: RouteSettings) {
        let mut old = std::mem::take(&mut self.entries);
        for neighbour in settings.neighbours {
            let kept = old.iter().position(|it| it.name == neighbour.address);
            let mut entry = kept.map(|index| old.remove(index)).unwrap_or_default();
            // The link resumes where it was, once a dial with the new token or CA has succeeded.
            let has_changed =
                |old: &Neighbour| (&old.token, &old.ca) != (&neighbour.token, &neighbour.ca);
            entry.connection.take_if(|_| entry.neighbour.as_ref().is_some_and(has_changed));
            entry.dials.0 += u64::from(entry.neighbour.as_ref() != Some(&neighbour));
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
        self.has_new_policy = true;
    }

    fn takes_callers(&self) -> bool {
        !(self.callers.import.is_empty() && self.callers.export.is_empty())
    }

    pub fn sign_in_again(&mut self, sign_in: impl Fn(Option<&TokenHash>) -> Option<Arc<User>>) {
        for entry in &mut self.entries {
            let Some(caller) = &mut entry.caller else { continue };
            match sign_in(caller.token.as_ref()).filter(|user| user.uses_bus()) {
                Some(user) => caller.user = user,
                None => self.ended.extend(entry.clear()),
            }
        }
        self.has_new_policy = true;
    }

    pub fn stop(&mut self) {
        self.is_stopping = true;
        self.entries.iter_mut().for_each(|it| it.connection = None);
    }

    /// Requests a dial to each neighbour that is not connected, since a caller may be any of them.
    pub fn dial_absent(&mut self) -> Vec<(String, u64)> {
        let absent =
            self.entries.iter_mut().filter(|it| it.neighbour.is_some() && !it.is_connected());
        let dial = |it: &mut LinkEntry| {
            it.dials.0 += 1;
            (it.name.clone(), it.dials.0)
        };
        absent.map(dial).collect()
    }

    /// Records who is at the other end of a new connection, which this daemon has dialed unless
    /// there is a `caller`. Returns the connection's id, or `None` if another connection is kept.
    pub fn register(
        &mut self,
        name: &str,
        daemon: DaemonId,
        caller: Option<Caller>,
    ) -> Result<Option<u64>, LinkError> {
        if daemon == self.id {
            return Err(LinkError::lasting(
                "that address is this daemon itself; take it out of bus.routes.neighbours",
            ));
        }
        if self.is_stopping {
            return Err(LinkError::transient("the bus daemon is stopping"));
        }
        let index = self.find_or_add(name, daemon, caller.is_some())?;
        let is_preferred = (self.id < daemon) == caller.is_none();
        let entry = &mut self.entries[index];
        if entry.daemon != Some(daemon) {
            self.ended.extend(entry.clear());
        }
        (entry.daemon, entry.caller) = (Some(daemon), caller.or(entry.caller.take()));
        self.has_new_policy = true;
        if entry.connection.is_some_and(|(_, is_kept)| is_kept && !is_preferred) {
            return Ok(None);
        }
        self.last_id += 1;
        (entry.connection, entry.error) = (Some((self.last_id, is_preferred)), None);
        Ok(Some(self.last_id))
    }

    fn find_or_add(
        &mut self,
        name: &str,
        daemon: DaemonId,
        is_caller: bool,
    ) -> Result<usize, LinkError> {
        let known = self.entries.iter().position(|it| it.daemon == Some(daemon));
        let named = self.entries.iter().position(|it| it.name == name);
        match (known, named) {
            (Some(known), _) if is_caller || named == Some(known) => Ok(known),
            (Some(known), Some(_)) if self.entries[known].neighbour.is_some() => {
                let name = &self.entries[known].name;
                let reason = format!("it is the same daemon as the neighbour {name}; list it once");
                Err(LinkError::lasting(reason))
            }
            // What was taken for another caller turns out to be this neighbour.
            (Some(known), Some(named)) => {
                let LinkEntry { caller, connection, .. } = self.entries.remove(known);
                let entry = &mut self.entries[named];
                self.ended.extend(entry.clear());
                (entry.daemon, entry.caller, entry.connection) = (Some(daemon), caller, connection);
                Ok(named)
            }
            (None, Some(named)) => Ok(named),
            (_, None) if !is_caller => Err(LinkError::transient("it is no longer a neighbour")),
            (_, None) if !self.takes_callers() => Err(LinkError::lasting(
                "it takes calls only from its neighbours; list this node under bus.routes.neighbours there",
            )),
            (_, None) if self.entries.len() >= MAX_LINKS => {
                Err(LinkError::lasting(format!("it has its limit of {MAX_LINKS} links")))
            }
            (_, None) => {
                self.entries.push(LinkEntry { name: name.to_owned(), ..LinkEntry::default() });
                Ok(self.entries.len() - 1)
            }
        }
    }

    pub fn by_connection(&self, id: u64) -> Option<&LinkEntry> {
        self.entries.iter().find(|it| it.connection.is_some_and(|(it, _)| it == id))
    }

    /// The reason to send to a daemon whose connection is being closed, if its link has ended too.
    pub fn close_reason(&self, daemon: DaemonId) -> Option<&'static str> {
        match self.entries.iter().any(|it| it.daemon == Some(daemon)) {
            _ if self.is_stopping => Some("its daemon has stopped"),
            true => None,
            false => Some("its settings no longer allow this link"),
        }
    }

    /// Records that a connection has ended. Returns whether it was the one in use.
    pub fn release(&mut self, id: u64, error: Option<LinkError>) -> bool {
        let is_it = |it: &&mut LinkEntry| it.connection.is_some_and(|(it, _)| it == id);
        let entry = self.entries.iter_mut().find(is_it);
        entry.map(|it| (it.connection, it.error) = (None, error)).is_some()
    }

    pub fn policy(&self, entry: &LinkEntry) -> LinkPolicy {
        let link_filters = entry.neighbour.as_ref().map_or(&self.callers, |it| &it.link_filters);
        LinkPolicy::new(link_filters, entry.caller.as_ref().map(|it| &it.user.bus))
    }

    /// The daemons whose links have ended since the last call.
    pub fn take_ended(&mut self) -> Vec<DaemonId> {
        std::mem::take(&mut self.ended)
    }

    /// Each link's policy, if any may have changed since the last call.
    pub fn take_policies(&mut self) -> Vec<(DaemonId, LinkPolicy)> {
        let has_new_policy = std::mem::take(&mut self.has_new_policy);
        let changed = self.entries.iter().filter(|_| has_new_policy);
        changed.filter_map(|it| Some((it.daemon?, self.policy(it)))).collect()
    }

    /// Forgets each caller that is no neighbour, once its link has ended.
    pub fn forget_callers(&mut self, has_ended: impl Fn(DaemonId) -> bool) {
        let is_live =
            |it: &LinkEntry| it.is_connected() || it.daemon.is_some_and(|id| !has_ended(id));
        self.entries.retain(|it| it.neighbour.is_some() || is_live(it));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(id: u64, addresses: &[&str]) -> LinkTable {
        let neighbour = |it: &&str| Neighbour {
            address: it.to_string(),
            link_filters: LinkFilters::default(),
            token: None,
            ca: None,
        };
        let (neighbours, mut table) =
            (addresses.iter().map(neighbour).collect(), LinkTable::new(DaemonId(id)));
        table.configure(RouteSettings { neighbours, ..RouteSettings::default() });
        table
    }

    fn caller() -> Option<Caller> {
        Some(Caller { token: None, user: Arc::new(User::anyone()) })
    }

    #[test]
    fn two_that_call_each_other_keep_the_same_connection_in_any_order() {
        for (id, peer) in [(1, 2), (2, 1)] {
            for dials in [[true, false], [false, true]] {
                let mut table = table(id, &["b:1"]);
                let ids = dials.map(|is_own| {
                    table.register("b:1", DaemonId(peer), caller().filter(|_| !is_own)).unwrap()
                });
                let kept = ids.map(|it| it.is_some_and(|it| table.by_connection(it).is_some()));
                assert_eq!(kept, dials.map(|is_own| is_own == (id < peer)));
                assert!(
                    table.entry("b:1").unwrap().caller.is_some() && table.take_ended().is_empty()
                );
            }
        }
    }

    #[test]
    fn a_caller_becomes_the_neighbour_that_it_turns_out_to_be() {
        let mut table = table(5, &["b:1", "c:1"]);
        let id = table.register("10.0.0.2:1", DaemonId(2), caller()).unwrap().unwrap();
        assert_eq!(table.register("b:1", DaemonId(2), None), Ok(None));
        assert_eq!((table.entries().count(), &*table.by_connection(id).unwrap().name), (2, "b:1"));
        assert!(
            table.register("c:1", DaemonId(2), None).unwrap_err().reason.contains("same daemon")
        );
        assert!(table.register("c:1", DaemonId(5), None).unwrap_err().reason.contains("itself"));
        table.register("b:1", DaemonId(3), None).unwrap();
        assert_eq!(table.take_ended(), [DaemonId(2)]);
    }
}
