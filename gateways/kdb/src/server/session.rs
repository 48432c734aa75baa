//! Serves one connection: it takes the messages in order, and sends responses and updates.

use std::future::pending;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context as _, Error, Result, anyhow, bail, ensure};
use tokio::net::TcpStream;
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, timeout};
use tp_client::Event;
use tp_net::HANDSHAKE_TIME;
use tp_runtime::server::ConnectionSlot;

use super::answer::answer;
use super::context::{Context, Counted};
use super::feed::{Feed, FeedOrderGuard, Unstored};
use super::inbox::Inbox;
use super::outbox::Outbox;
use super::peer::{Peer, greet};
use super::subscription::Subscription;
use crate::codec::frame::{self, Call, Header};
use crate::codec::{Value, write};
use crate::request::{Query, Request};

/// After this long with a full socket, a subscriber gives up what it has read ahead.
const STALL_TIME: Duration = Duration::from_millis(500);

/// How long a closing connection has to take its last frames, and to send those that are on their way.
const LINGER_TIME: Duration = Duration::from_secs(1);
const QUIET_TIME: Duration = Duration::from_millis(50);

/// After reading this much, a connection yields to the others.
const YIELD_BYTES: usize = 16 << 10;

pub(super) async fn serve(
    context: Rc<Context>,
    socket: TcpStream,
    address: SocketAddr,
    mut slot: ConnectionSlot,
) {
    let greeted = timeout(HANDSHAKE_TIME, greet(&context, socket, address, &mut slot)).await;
    let (peer, transport, unread) =
        match greeted.unwrap_or_else(|_| Err(anyhow!("it sent no greeting"))) {
            Ok(greeted) => greeted,
            Err(error) => {
                context.count(|it| it.refused_connections += 1);
                return report(&context, format!("refused {address}: {error:#}"));
            }
        };
    let (_counted, peer) = (Counted::new(&context, |it| &mut it.connections), Rc::new(peer));
    let (reader, writer) = tokio::io::split(transport);
    let (inbox, outbox) = (Inbox::new(reader, unread, context.frames.clone()), Outbox::new(writer));
    let (unstored, (feed, turn, subscription)) =
        (Unstored::new(&context, &peer), Default::default());
    let (context, peer) = (&context, &peer);
    let mut session = Session { context, peer, inbox, outbox, feed, turn, unstored, subscription };
    let outcome = tokio::select! {
        outcome = session.run() => outcome,
        () = peer.is_revoked(context) => Err(anyhow!("its token no longer has a grant")),
    };
    if let Err(error) = outcome {
        report(context, format!("closed the connection of {}: {error:#}", peer.label));
    }
    let Session { inbox, outbox, feed, turn, subscription, .. } = session;
    drop((inbox, subscription));
    let close_feed = async move {
        let Some(feed) = feed else { return };
        let _turn = if let Some(turn) = turn { turn } else { FeedOrderGuard::take(context).await };
        feed.close().await;
    };
    let _ = tokio::join!(timeout(LINGER_TIME, outbox.close()), close_feed);
}

fn report(context: &Context, problem: String) {
    let problem = format!("{:.1000}", problem.replace(char::is_control, " "));
    tracing::warn!("{problem}");
    context.count(|it| it.last_refusal = Some(problem));
}

/// An error from any of its methods ends the connection.
struct Session<'a> {
    context: &'a Rc<Context>,
    peer: &'a Rc<Peer>,
    inbox: Inbox,
    outbox: Outbox,
    feed: Option<Feed>,
    /// A new feed has it until its first rows are stored.
    turn: Option<FeedOrderGuard>,
    unstored: Unstored,
    subscription: Option<Subscription>,
}

/// What is left to do for a message, once its bytes are no longer needed.
enum Next {
    Acknowledge,
    Answer(Query),
    /// It says whether a sender that cannot be told would then be missing rows.
    Refuse(Error, bool),
}

impl Session<'_> {
    async fn run(&mut self) -> Result<()> {
        let mut stopping = self.context.is_stopping.subscribe();
        let mut stopping = std::pin::pin!(stopping.wait_for(|it| *it));
        self.handle_frames().await?;
        let mut is_paused = false;
        loop {
            if self.turn.as_ref().is_some_and(FeedOrderGuard::is_over) {
                self.flush().await?;
            }
            let Self { inbox, outbox, subscription, turn, .. } = self;
            let is_sending = !outbox.is_empty();
            subscription.take_if(|_| outbox.is_broken);
            if let Some(subscription) = subscription.as_mut().filter(|_| is_paused && !is_sending) {
                (_, is_paused) = (subscription.subscriber.resume(), false);
            }
            let may_stall = is_sending && !is_paused && subscription.is_some();
            tokio::select! {
                () = outbox.send(), if is_sending => {}
                read = inbox.fill() => match read {
                    Ok(0) => return self.handle_end(),
                    Ok(count) => {
                        self.handle_frames().await?;
                        if count >= YIELD_BYTES {
                            yield_now().await;
                        }
                    }
                    Err(error) if error.kind() == ErrorKind::TimedOut => return Err(error.into()),
                    Err(_) => return self.handle_end(),
                },
                event = next_event(subscription), if !is_sending => {
                    if let Some(subscription) = subscription {
                        subscription.handle(event?, outbox)?;
                    }
                    if outbox.is_empty() || outbox.bytes.len() >= YIELD_BYTES {
                        yield_now().await;
                    }
                }
                () = async { sleep(STALL_TIME).await }, if may_stall => {
                    subscription.iter_mut().for_each(|it| _ = it.subscriber.pause());
                    is_paused = true;
                }
                () = async { sleep(FeedOrderGuard::QUIET_TIME).await }, if turn.is_some() => self.flush().await?,
                _ = &mut stopping => return self.drain().await,
            }
        }
    }

    /// Takes what a feed has sent already, since it will not send that again.
    async fn drain(&mut self) -> Result<()> {
        let deadline = Instant::now() + LINGER_TIME;
        while let Ok(Ok(1..)) = timeout(QUIET_TIME, self.inbox.fill()).await {
            self.handle_frames().await?;
            if Instant::now() >= deadline {
                ensure!(self.feed.is_none(), "it was still publishing when the gateway stopped");
                break;
            }
        }
        Ok(())
    }

    /// Waits until every row so far is synced, which ends any turn.
    async fn flush(&mut self) -> Result<()> {
        let Some(feed) = &self.feed else { return Ok(()) };
        let flushed = feed.flush().await;
        self.turn = None;
        flushed
    }

    fn handle_end(&self) -> Result<()> {
        if !self.inbox.unread().is_empty() {
            self.context.count(|it| it.bad_messages += 1);
            bail!("it ended in the middle of a message");
        }
        Ok(())
    }

    async fn handle_frames(&mut self) -> Result<()> {
        self.feed.iter_mut().for_each(Feed::handle_arrival);
        loop {
            let header = match self.inbox.next() {
                Ok(Some(header)) => header,
                Ok(None) => return Ok(()),
                Err(error) => {
                    self.context.count(|it| it.bad_messages += 1);
                    if self.inbox.unread().get(1) == Some(&(Call::Sync as u8)) {
                        self.respond_with_error(&error.into());
                    }
                    return Err(error.into());
                }
            };
            let next = self.read(header).await;
            self.inbox.release();
            if header.call == Call::Sync || !matches!(next, Next::Acknowledge) {
                // More updates may be waiting behind it.
                self.unstored.is_waiting = self.feed.is_some() && !self.inbox.unread().is_empty();
                let finished = Box::pin(self.finish(next, header.call == Call::Sync)).await;
                self.unstored.is_waiting = false;
                finished?;
            }
        }
    }

    /// Takes a frame, and publishes it if it is an update.
    #[inline]
    async fn read(&mut self, header: Header) -> Next {
        let Self { context, peer, inbox, feed, turn, unstored, .. } = self;
        let published = match inbox.take(header).await.map(Request::of) {
            // Nothing was asked, so there is nothing to do with it.
            Ok(_) if header.call == Call::Response => Ok(()),
            Ok(Ok(Request::Query(query))) => return Next::Answer(query),
            Ok(Ok(Request::Update { table, data })) => {
                unstored.is_waiting = true;
                let published = match feed {
                    Some(feed) => feed.publish(table, data).await,
                    None => {
                        Box::pin(async {
                            let new;
                            (new, *turn) =
                                Feed::connect(context, peer).await.map(|it| (it.0, Some(it.1)))?;
                            feed.insert(new).publish(table, data).await
                        })
                        .await
                    }
                };
                unstored.is_waiting = false;
                published
            }
            Ok(Err(unknown)) => {
                context.count(|it| it.unknown_requests += 1);
                let is_vital = unknown.is_vital;
                return Next::Refuse(unknown.into(), is_vital);
            }
            Err(error) => Err(error.into()),
        };
        match published {
            Ok(()) => Next::Acknowledge,
            Err(error) => {
                context.count(|it| it.bad_messages += 1);
                Next::Refuse(error, true)
            }
        }
    }

    async fn finish(&mut self, next: Next, is_sync: bool) -> Result<()> {
        // An async flush asks for nothing, and a feed may send one after each update.
        let is_idle = !is_sync && matches!(next, Next::Answer(Query::Nil) | Next::Refuse(..));
        if !is_idle && let Err(error) = self.flush().await {
            if is_sync {
                self.respond_with_error(&error);
            }
            return Err(error);
        }
        let outcome = match next {
            Next::Acknowledge | Next::Answer(Query::Nil) => Ok(None),
            Next::Answer(query) => self.answer(&query).await?.map(Some).map_err(|it| (it, true)),
            Next::Refuse(error, is_vital) => Err((error, is_vital)),
        };
        match outcome {
            Ok(_) if !is_sync => {}
            Ok(value) => frame::write(&mut self.outbox.bytes, Call::Response, |out| match value {
                Some(value) => out.extend(value),
                None => write::value(out, Value::Nil),
            }),
            // The end of its connection is all that its sender can be told.
            Err((error, true)) if !is_sync => return Err(error),
            Err((error, _)) => {
                report(
                    self.context,
                    format!("refused a request from {}: {error:#}", self.peer.label),
                );
                if is_sync {
                    self.respond_with_error(&error);
                }
            }
        }
        if is_sync && self.outbox.is_full() {
            self.outbox.send().await;
        }
        Ok(())
    }

    /// The inner error is a refusal, which has left the subscription as it was.
    async fn answer(&mut self, query: &Query) -> Result<Result<Vec<u8>>> {
        let answer = match answer(self.context, self.peer, query, self.subscription.as_ref()).await
        {
            Ok(answer) => answer,
            Err(refusal) => return Ok(Err(refusal)),
        };
        if let Some(new) = answer.subscription {
            let start = new.subscriber.bookmark();
            if let Some(old) = self.subscription.replace(new) {
                old.finish(&self.peer.client, start, &mut self.outbox).await?;
            }
        }
        Ok(Ok(answer.value))
    }

    fn respond_with_error(&mut self, error: &Error) {
        let text = format!("{error:#}").replace('\0', " ");
        let error = Value::Error(text.as_bytes());
        frame::write(&mut self.outbox.bytes, Call::Response, |out| write::value(out, error));
    }
}

async fn next_event(subscription: &mut Option<Subscription>) -> Result<Event> {
    let Some(subscription) = subscription else { return pending().await };
    subscription.subscriber.next().await?.context("its subscription has ended")
}
