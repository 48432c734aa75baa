//! The TCP connections between daemons on different networks. The [routes](crate::routes) decide
//! what is sent over them.
//!
//! Each neighbour has a task that connects to it (`dialer`), and other daemons may connect to this
//! one (`acceptor`). The `table` says which link a connection belongs to, and `connection` serves
//! it.

mod acceptor;
mod connection;
mod dialer;
mod table;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tp_proto::bus::DaemonId;
use tp_proto::bus::route::RouteMessage;
use tp_proto::bus::stats::{LinkState, LinkStats};
use tp_runtime::config::forwarding::RouteSettings;
use tp_runtime::server::{accept, listen};

use self::table::LinkTable;
use crate::context::DaemonContext;

/// How long a stopping daemon waits for its backlogs to drain, and then for its farewells.
const DRAIN_TIME: Duration = Duration::from_secs(1);
const FAREWELL_TIME: Duration = Duration::from_millis(250);

/// What the tasks of the links share.
struct LinkContext {
    context: Rc<DaemonContext>,
    /// Where it listens.
    address: Option<SocketAddr>,
    /// Never borrowed across an `await`.
    table: RefCell<LinkTable>,
    /// Fires when the table has changed.
    changed: watch::Sender<()>,
}

pub(crate) struct LinkManager {
    links: Rc<LinkContext>,
    tasks: JoinSet<()>,
    /// By the neighbour's address.
    dialers: BTreeMap<String, AbortHandle>,
}

impl LinkManager {
    pub fn start(context: Rc<DaemonContext>, settings: RouteSettings) -> Result<Self> {
        let open = |address| listen(address, false, "set another bus.routes.listen");
        let listener = settings.listen.map(open).transpose()?;
        let address = listener.as_ref().map(|it| it.local_addr()).transpose()?;
        let (table, changed) = (LinkTable::new(context.id).into(), watch::Sender::new(()));
        let (links, mut tasks) =
            (Rc::new(LinkContext { context, address, table, changed }), JoinSet::new());
        tasks.spawn_local(links.context.clone().run_timers());
        if let Some((listener, address)) = listener.zip(address) {
            tracing::info!("listening for routes on {address}");
            let links = links.clone();
            tasks.spawn_local(async move {
                let serve = |tasks: &mut JoinSet<()>, socket, from, slot| {
                    tasks.spawn_local(acceptor::serve(links.clone(), socket, from, slot))
                };
                accept(listener, "bus's route port", &mut JoinSet::new(), serve).await;
            });
        }
        let mut manager = Self { links, tasks, dialers: BTreeMap::new() };
        manager.configure(settings);
        Ok(manager)
    }

    /// Leaves alone each link whose settings are as they were.
    pub fn configure(&mut self, settings: RouteSettings) {
        while self.tasks.try_join_next().is_some() {}
        self.dialers.retain(|_, task| !task.is_finished());
        for neighbour in &settings.neighbours {
            let (links, address) = (self.links.clone(), neighbour.address.clone());
            let entry = self.dialers.entry(address.clone());
            entry.or_insert_with(|| self.tasks.spawn_local(dialer::run(links, address)));
        }
        self.links.update(|table| table.configure(settings));
    }

    /// Checks each caller again after the users have changed.
    pub fn update_security(&self) {
        let authenticator = &self.links.context.authenticator;
        self.links.update(|table| table.sign_in_again(|token| authenticator.sign_in(token).ok()));
    }

    pub fn endpoint(&self) -> Option<String> {
        self.links.address.map(|it| it.to_string())
    }

    pub fn stats(&self) -> Vec<LinkStats> {
        self.links.update(|_| ());
        let (table, state) = (self.links.table.borrow(), self.links.context.exchange());
        let describe = |it: &table::LinkEntry| {
            let is_up = it.daemon.is_some_and(|id| state.routes().is_up(id));
            let counts = it.daemon.and_then(|id| state.routes().counts(id));
            let error = it.error.clone().filter(|_| !is_up);
            LinkStats {
                neighbour: it.name.clone(),
                state: match &error {
                    _ if is_up => LinkState::Up,
                    Some(error) if error.is_lasting => LinkState::Failed,
                    _ => LinkState::Connecting,
                },
                error: error.map(|it| it.reason),
                daemon: it.daemon.map(|id| id.to_string()),
                user: it.caller.as_ref().map(|it| it.user.name.clone()).filter(|it| !it.is_empty()),
                counts: counts.unwrap_or_else(|| *it.handle.counts.borrow()),
            }
        };
        table.entries().map(describe).collect()
    }

    /// Waits briefly for the backlogs to drain, and then sends each link a farewell.
    pub async fn stop(self) {
        let drained = async {
            while !self.links.context.exchange().routes().is_drained() {
                sleep(Duration::from_millis(5)).await;
            }
        };
        let _ = timeout(DRAIN_TIME, drained).await;
        self.links.update(LinkTable::stop);
        let parted = async {
            while self.links.table.borrow().connections > 0 {
                sleep(Duration::from_millis(1)).await;
            }
        };
        let _ = timeout(FAREWELL_TIME, parted).await;
    }
}

impl LinkContext {
    /// Changes the table, applies the change to the routes, and wakes the tasks.
    fn update<T>(&self, change: impl FnOnce(&mut LinkTable) -> T) -> T {
        let table = &mut *self.table.borrow_mut();
        let result = change(table);
        self.context.with_routes(|routes, now| {
            table.take_ended().into_iter().for_each(|daemon| routes.close(daemon, now));
            table.take_policies().into_iter().for_each(|(id, it)| routes.set_policy(id, it));
            table.forget_callers(|daemon| routes.counts(daemon).is_none());
        });
        self.changed.send_replace(());
        result
    }

    /// Waits until `check` returns a value, trying again whenever the table changes.
    async fn until<T>(&self, mut check: impl FnMut(&LinkTable) -> Option<T>) -> T {
        let mut changes = self.changed.subscribe();
        loop {
            if let Some(result) = check(&self.table.borrow()) {
                return result;
            }
            let _ = changes.changed().await;
        }
    }

    fn greeting(&self) -> RouteMessage {
        let DaemonId(daemon) = self.context.id;
        RouteMessage::Greeting { daemon, port: self.address.map(|it| it.port()) }
    }
}
