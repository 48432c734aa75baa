//! The connections of a daemon's links. The [routes](crate::routes) decide what goes over them.
//!
//! Each neighbour has a task that calls it (`dial`), and others may call this daemon (`answer`).
//! The `book` says which link a connection is, and `carry` then serves it.

mod answer;
mod book;
mod carry;
mod dial;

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

use self::book::Book;
use crate::hub::Hub;

/// How long a stopping daemon waits for its backlogs to be confirmed, and then for its last words.
const DRAIN_TIME: Duration = Duration::from_secs(1);
const FAREWELL_TIME: Duration = Duration::from_millis(250);

/// What the tasks of the links share.
struct Site {
    hub: Rc<Hub>,
    /// Where it listens.
    address: Option<SocketAddr>,
    /// Borrowed only between waits.
    book: RefCell<Book>,
    /// Fires when the book has changed.
    changed: watch::Sender<()>,
}

pub(crate) struct Links {
    site: Rc<Site>,
    tasks: JoinSet<()>,
    /// By the neighbour's address.
    dialers: BTreeMap<String, AbortHandle>,
}

impl Links {
    pub fn start(hub: Rc<Hub>, settings: RouteSettings) -> Result<Self> {
        let open = |address| listen(address, false, "set another bus.routes.listen");
        let listener = settings.listen.map(open).transpose()?;
        let address = listener.as_ref().map(|it| it.local_addr()).transpose()?;
        let (book, changed) = (Book::new(hub.id).into(), watch::Sender::new(()));
        let (site, mut tasks) = (Rc::new(Site { hub, address, book, changed }), JoinSet::new());
        tasks.spawn_local(site.hub.clone().keep_routes());
        if let Some((listener, address)) = listener.zip(address) {
            tracing::info!("listening for routes on {address}");
            let site = site.clone();
            tasks.spawn_local(async move {
                let serve = |socket, from, pass| answer::serve(site.clone(), socket, from, pass);
                accept(listener, "bus's route port", &mut JoinSet::new(), serve).await;
            });
        }
        let mut links = Self { site, tasks, dialers: BTreeMap::new() };
        links.assign(settings);
        Ok(links)
    }

    /// Leaves alone each link whose settings are as they were.
    pub fn assign(&mut self, settings: RouteSettings) {
        while self.tasks.try_join_next().is_some() {}
        self.dialers.retain(|_, task| !task.is_finished());
        for neighbour in &settings.neighbours {
            let (site, address) = (self.site.clone(), neighbour.address.clone());
            let entry = self.dialers.entry(address.clone());
            entry.or_insert_with(|| self.tasks.spawn_local(dial::keep(site, address)));
        }
        self.site.revise(|book| book.assign(settings));
    }

    /// Holds each caller to the users as they now are.
    pub fn secure(&self) {
        self.site.revise(|book| {
            book.sign_in_again(|token| self.site.hub.authenticator.sign_in(token).ok())
        });
    }

    pub fn endpoint(&self) -> Option<String> {
        self.site.address.map(|it| it.to_string())
    }

    pub fn stats(&self) -> Vec<LinkStats> {
        self.site.revise(|_| ());
        let (book, state) = (self.site.book.borrow(), self.site.hub.state());
        let describe = |it: &book::Entry| {
            let is_up = it.daemon.is_some_and(|id| state.routes().is_up(id));
            let counts = it.daemon.and_then(|id| state.routes().counts(id));
            let trouble = it.trouble.clone().filter(|_| !is_up);
            LinkStats {
                neighbour: it.name.clone(),
                state: match &trouble {
                    _ if is_up => LinkState::Up,
                    Some(trouble) if trouble.is_lasting => LinkState::Failed,
                    _ => LinkState::Connecting,
                },
                error: trouble.map(|it| it.reason),
                daemon: it.daemon.map(|id| id.to_string()),
                user: it.caller.as_ref().map(|it| it.user.name.clone()).filter(|it| !it.is_empty()),
                counts: counts.unwrap_or_else(|| *it.shared.counts.borrow()),
            }
        };
        book.entries().map(describe).collect()
    }

    /// Sends what waits, as far as a moment allows, and tells the other ends.
    pub async fn stop(self) {
        let drained = async {
            while !self.site.hub.state().routes().is_drained() {
                sleep(Duration::from_millis(5)).await;
            }
        };
        let _ = timeout(DRAIN_TIME, drained).await;
        self.site.revise(Book::stop);
        let parted = async {
            while self.site.book.borrow().connections > 0 {
                sleep(Duration::from_millis(1)).await;
            }
        };
        let _ = timeout(FAREWELL_TIME, parted).await;
    }
}

impl Site {
    /// Changes the book, and brings the routes and the tasks into line with it.
    fn revise<T>(&self, change: impl FnOnce(&mut Book) -> T) -> T {
        let (book, now) = (&mut *self.book.borrow_mut(), self.hub.now());
        let result = change(book);
        self.hub.state().steer(now, |routes| {
            book.take_ended().into_iter().for_each(|daemon| routes.close(daemon, now));
            book.take_terms().into_iter().for_each(|(daemon, it)| routes.set_terms(daemon, it));
            book.forget_callers(|daemon| routes.counts(daemon).is_none());
        });
        self.changed.send_replace(());
        result
    }

    /// Waits until the book gives an answer.
    async fn until<T>(&self, mut question: impl FnMut(&Book) -> Option<T>) -> T {
        let mut changes = self.changed.subscribe();
        loop {
            if let Some(answer) = question(&self.book.borrow()) {
                return answer;
            }
            let _ = changes.changed().await;
        }
    }

    fn greeting(&self) -> RouteMessage {
        let DaemonId(daemon) = self.hub.id;
        RouteMessage::Greeting { daemon, port: self.address.map(|it| it.port()) }
    }
}
