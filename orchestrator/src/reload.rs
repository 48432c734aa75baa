//! Compares a reloaded `ems.yaml` with the settings in effect, decides which changes a running node
//! can apply, and describes them for `tpo reload`.

use std::fmt;
use std::net::IpAddr;

use tp_net::access::Security;

use crate::config::RoutesConfig;
use crate::{BusConfig, Config};

/// The difference between the settings in effect and those of a file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    pub added: Vec<String>,
    pub removed: Vec<String>,
    /// Each stream that needs a new worker, and the keys that differ.
    pub changed: Vec<(String, Vec<String>)>,
    /// Each stream whose `capture`, `republish` or `kdb` differs in what its worker never learns.
    pub rebridged: Vec<(String, Vec<String>)>,
    /// Each stream whose kdb+ gateway starts, ends or moves.
    pub gateways: Vec<String>,
    /// A change that starts, stops or replaces the daemon.
    pub bus: Option<BusChange>,
    /// A line for each change to routes, which a running daemon applies with no restart.
    pub routes: Vec<String>,
    /// What differs in security, and is applied with no restart.
    pub security: Vec<&'static str>,
    /// Top-level keys that differ, and keep their old values until the node is restarted.
    pub need_restart: Vec<&'static str>,
    /// Each stream whose worker did not stop cleanly or did not answer when this was applied.
    pub problems: Vec<(String, String)>,
    /// The same for the bus daemon.
    pub bus_problem: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BusChange {
    Added,
    Removed,
    /// With the keys that differ.
    Changed(Vec<String>),
}

const BUS_CHANGE: &str = "the change to bus";
const KDB_CHANGE: &str = "a change to kdb.listen";

impl Changes {
    pub fn between(old: &Config, new: &Config) -> Self {
        let (was, now) = (&old.network, &new.network);
        let loses_users = old.security.users.is_some() && new.security.users.is_none();
        let node_keys = [
            ("logRoot", old.log_root != new.log_root),
            ("host", was.host != now.host),
            ("advertise", was.advertise != now.advertise),
            ("insecure", was.insecure != now.insecure),
            ("discovery.listen", was.discovery != now.discovery),
            ("http.listen", was.http != now.http),
            ("http.allowOrigins", was.allow_origins != now.allow_origins),
            ("logGroup", old.log_group != new.log_group),
            ("turning tls on or off", old.security.tls.is_some() != new.security.tls.is_some()),
            ("removing the users key", loses_users),
        ];
        let need_restart = node_keys.into_iter().filter(|it| it.1).map(|it| it.0).collect();
        let mut changes = Self { need_restart, ..Self::default() };
        let security = security_after(&old.security, &new.security);
        changes.security.extend((security.tls != old.security.tls).then_some("the certificate"));
        changes.security.extend((security.users != old.security.users).then_some("users"));
        for stream in &new.streams {
            let [was, now] = [old.stream(&stream.name), Some(stream)].map(|it| it?.kdb.as_ref());
            let is_moved = was.map(|it| it.listen) != now.map(|it| it.listen);
            let must_wait =
                is_moved && now.is_some_and(|it| must_wait(it.listen.ip(), old, new, &security));
            changes.gateways.extend((is_moved && !must_wait).then(|| stream.name.clone()));
            if must_wait && !changes.need_restart.contains(&KDB_CHANGE) {
                changes.need_restart.push(KDB_CHANGE);
            }
            let Some(before) = old.stream(&stream.name) else {
                changes.added.push(stream.name.clone());
                continue;
            };
            let named = |keys: Vec<_>| (!keys.is_empty()).then(|| (stream.name.clone(), keys));
            changes.changed.extend(named(before.differences(stream)));
            let mut keys = before.bridging.differences(&stream.bridging);
            if let Some((was, now)) = was.zip(now).filter(|_| !must_wait) {
                keys.extend(is_moved.then_some("kdb.listen"));
                keys.extend((was.log != now.log).then_some("kdb.log"));
            }
            changes.rebridged.extend(named(keys.into_iter().map(str::to_owned).collect()));
        }
        let gone = old.streams.iter().filter(|stream| new.stream(&stream.name).is_none());
        changes.removed = gone.clone().map(|stream| stream.name.clone()).collect();
        changes.gateways.extend(gone.filter(|it| it.kdb.is_some()).map(|it| it.name.clone()));
        match (&old.bus, &new.bus) {
            (None, None) => {}
            _ if bus_must_wait(old, new, &security) => changes.need_restart.push(BUS_CHANGE),
            (_, None) => changes.bus = Some(BusChange::Removed),
            (None, Some(_)) => changes.bus = Some(BusChange::Added),
            (Some(before), Some(after)) => {
                let keys = before.differences(after);
                changes.bus = (!keys.is_empty()).then_some(BusChange::Changed(keys));
                changes
                    .security
                    .extend((before.keys() != after.keys()).then_some("the bus's keys"));
                changes.routes = route_changes(&before.routes, &after.routes);
            }
        }
        changes
    }

    /// The settings in effect once these changes, from `old` to `new`, are applied.
    pub fn outcome(&self, old: &Config, new: Config) -> Config {
        let mut outcome = old.clone();
        outcome.security = security_after(&old.security, &new.security);
        outcome.streams = new.streams;
        for stream in outcome.streams.iter_mut().filter(|it| !self.gateways.contains(&it.name)) {
            let before = old.stream(&stream.name).and_then(|it| it.kdb.as_ref());
            if before.map(|it| it.listen) != stream.kdb.as_ref().map(|it| it.listen) {
                stream.kdb = before.cloned();
            }
        }
        if !self.need_restart.contains(&BUS_CHANGE) {
            outcome.bus = new.bus;
        }
        outcome
    }
}

fn bus_must_wait(old: &Config, new: &Config, security: &Security) -> bool {
    let ips = |bus: &BusConfig| [bus.listen, bus.routes.listen].map(|it| Some(it?.ip()));
    let [before, after] = [old, new].map(|it| it.bus.as_ref().map(ips).unwrap_or_default());
    let mut moved =
        after.into_iter().zip(before).filter_map(|(now, was)| now.filter(|_| now != was));
    // Like TLS, a key is never taken away by a reload, and `insecure` waits for a restart.
    let is_secured = !old.network.insecure && (security.tls.is_some() || security.users.is_some());
    let had_key = old.bus.as_ref().is_some_and(|it| it.key_file.is_some());
    let [was_exposed, is_exposed] = [old, new].map(|it| it.bus.iter().any(BusConfig::is_exposed));
    // TLS and users do not protect the Rendezvous listener, so only `insecure` can expose it.
    let mut rendezvous = new.bus.iter().flat_map(|it| &it.rendezvous);
    (is_exposed && !was_exposed && (had_key || is_secured))
        || rendezvous
            .any(|it| !old.network.insecure && !it.listen.ip().to_canonical().is_loopback())
        || moved.any(|ip| must_wait(ip, old, new, security))
}

/// Whether a listener's new address rests on keys which a reload does not apply: another `host`, or
/// the `tls` or `insecure` that lets it be beyond loopback.
fn must_wait(ip: IpAddr, old: &Config, new: &Config, security: &Security) -> bool {
    let may_expose = old.network.insecure || (security.tls.is_some() && security.users.is_some());
    let is_next_host = ip == new.network.host && ip != old.network.host;
    is_next_host || !(may_expose || ip.to_canonical().is_loopback())
}

fn route_changes(old: &RoutesConfig, new: &RoutesConfig) -> Vec<String> {
    let changed = |what: &str, keys: Vec<String>| {
        (!keys.is_empty()).then(|| format!("changed {what}: {}", keys.join(", ")))
    };
    let kept = new.neighbours.iter().filter_map(|it| match old.neighbour(&it.address) {
        Some(before) => changed(&format!("neighbour {}", it.address), before.differences(it)),
        None => Some(format!("added neighbour {}", it.address)),
    });
    let gone = old.neighbours.iter().filter(|it| new.neighbour(&it.address).is_none());
    let gone = gone.map(|it| format!("removed neighbour {}", it.address));
    kept.chain(gone).chain(changed("routes", old.caller_differences(new))).collect()
}

/// A reload never takes TLS or signing in away, because the listeners stay where they are, and may
/// be beyond loopback only because of those. Nor does it add TLS under open connections.
fn security_after(old: &Security, new: &Security) -> Security {
    Security {
        tls: old.tls.as_ref().map(|old| new.tls.as_ref().unwrap_or(old).clone()),
        users: new.users.clone().or_else(|| old.users.clone()),
    }
}

/// One line for each change.
impl fmt::Display for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::default() {
            return writeln!(f, "nothing has changed");
        }
        for name in &self.added {
            writeln!(f, "added {name}")?;
        }
        for name in &self.removed {
            writeln!(f, "removed {name}; its log is kept")?;
        }
        for (name, keys) in self.changed.iter().chain(&self.rebridged) {
            writeln!(f, "changed {name}: {}", keys.join(", "))?;
        }
        match &self.bus {
            Some(BusChange::Added) => writeln!(f, "added the bus")?,
            Some(BusChange::Removed) => writeln!(f, "removed the bus")?,
            Some(BusChange::Changed(keys)) => writeln!(f, "changed the bus: {}", keys.join(", "))?,
            None => {}
        }
        self.routes.iter().try_for_each(|change| writeln!(f, "{change}"))?;
        for what in &self.security {
            writeln!(f, "changed {what}")?;
        }
        for key in &self.need_restart {
            writeln!(f, "not applied: {key} needs a restart of the node")?;
        }
        Ok(())
    }
}
