//! Connects to one configured neighbour, and reconnects with backoff whenever the link is down.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tp_net::{Connection, Credentials, HANDSHAKE_TIME, NetError};
use tp_proto::bus::route::{HELLO_NAME, RouteMessage};
use tp_proto::bus::wire::BusReply;
use tp_proto::bus::{BUS_NAME, DaemonId};
use tp_proto::wire::{Code, MAX_HELLO_BYTES, Reply, Request};
use tp_runtime::config::forwarding::Neighbour;

use super::LinkContext;
use super::connection::serve_link;
use super::table::LinkTable;
use crate::routes::LinkError;

/// The pause between attempts doubles up to the longest. The last is for a lasting error.
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const FAILED_PAUSE: Duration = Duration::from_secs(5);

/// Ends once the address is no longer a neighbour's.
pub(super) async fn run(links: Rc<LinkContext>, address: String) {
    let mut pause = Duration::ZERO;
    loop {
        let next_dial = |has_paused: bool| {
            let address = &address;
            move |table: &LinkTable| {
                let Some(entry) = table.entry(address).filter(|it| it.neighbour.is_some()) else {
                    return Some(None);
                };
                let is_needed = match entry.is_connected() {
                    true => entry.dialed != entry.daemon,
                    false => has_paused || entry.dials.0 > entry.dials.1,
                };
                is_needed
                    .then(|| entry.neighbour.clone().map(|it| (it, entry.dials.0, table.insecure)))
            }
        };
        let next = match timeout(pause, links.until(next_dial(false))).await {
            Ok(next) => next,
            Err(_) => links.until(next_dial(true)).await,
        };
        let Some((neighbour, serial, insecure)) = next else { return };
        let (began, dialed) = (links.context.now(), dial(&links, &neighbour, insecure).await);
        let registered = links.update(|table| {
            let registered = dialed.and_then(|(connection, daemon)| {
                Ok((connection, daemon, table.register(&address, daemon, None)?))
            });
            if let Some(entry) = table.entry_mut(&address) {
                (entry.dials.1, entry.dialed) = (serial, entry.daemon);
                if let Err(error) = &registered
                    && entry.error.replace(error.clone()).as_ref() != Some(error)
                {
                    let reason = &error.reason;
                    match error.is_lasting {
                        true => tracing::error!("cannot route to {address}: {reason}"),
                        false => tracing::warn!("cannot reach the neighbour {address}: {reason}"),
                    }
                }
            }
            registered
        });
        let error = match registered {
            Ok((connection, daemon, Some(id))) => serve_link(&links, connection, daemon, id).await,
            Ok((_, _, None)) => None,
            Err(error) => Some(error),
        };
        pause = match error {
            // This part is never cut short, or daemons that refuse each other could dial in a ring.
            Some(error) if error.is_lasting => {
                sleep(LONGEST_PAUSE).await;
                FAILED_PAUSE - LONGEST_PAUSE
            }
            _ if links.context.now() - began > FAILED_PAUSE => FIRST_PAUSE,
            _ => (2 * pause).clamp(FIRST_PAUSE, LONGEST_PAUSE),
        };
    }
}

async fn dial(
    links: &LinkContext,
    neighbour: &Neighbour,
    insecure: bool,
) -> Result<(Connection, DaemonId), LinkError> {
    let mut credentials = Credentials::default();
    (credentials.token, credentials.insecure) = (neighbour.token.clone(), insecure);
    if let Some(ca) = &neighbour.ca {
        let unusable = |error| LinkError::lasting(format!("its `ca` cannot be used: {error}"));
        credentials.trust_pem(ca.as_bytes()).map_err(unusable)?;
    }
    let mut connection = Connection::connect(&neighbour.address, &credentials).await?;
    let Connection { reader, writer, .. } = &mut connection;
    let (stream, client) = (HELLO_NAME.to_owned(), BUS_NAME.to_owned());
    writer.queue(&Request::Hello { stream, client, token: credentials.token });
    let handshake = async {
        writer.send(&links.greeting()).await?;
        match reader.next(MAX_HELLO_BYTES).await?.message()? {
            Reply::Bus(BusReply::Welcome) => {}
            Reply::Refused(refusal) if refusal.code == Code::BUSY => {
                return Err(LinkError::transient(refusal));
            }
            // That is how a worker and a daemon's other port answer a name that is not theirs.
            Reply::Refused(refusal) if refusal.code == Code::TRY_AGAIN => {
                return Err(LinkError::lasting(format!("{refusal}; {WRONG_PORT}")));
            }
            Reply::Refused(refusal) => return Err(LinkError::lasting(refusal)),
            _ => return Err(LinkError::lasting(WRONG_PORT)),
        }
        match reader.next(MAX_HELLO_BYTES).await?.message()? {
            RouteMessage::Greeting { daemon, .. } => Ok(DaemonId(daemon)),
            _ => Err(LinkError::lasting(WRONG_PORT)),
        }
    };
    let outcome = timeout(HANDSHAKE_TIME, handshake).await;
    let daemon = outcome.map_err(|_| NetError::Silent(HANDSHAKE_TIME))??;
    Ok((connection, daemon))
}

const WRONG_PORT: &str = "give the address of that node's bus.routes.listen";

impl From<NetError> for LinkError {
    fn from(error: NetError) -> Self {
        match error {
            NetError::Foreign => Self::lasting(format!("it is not a tpo route; {WRONG_PORT}")),
            NetError::Version(_) => Self::lasting(error),
            // These are worded for a command, whose flags a neighbour has as keys.
            NetError::Security(reason) => {
                let flags =
                    [("--ca or TPO_CA", "`ca`"), ("--ca", "`ca`"), ("--insecure", "`insecure`")];
                Self::lasting(flags.iter().fold(reason, |it, (flag, key)| it.replace(flag, key)))
            }
            _ => Self::transient(error),
        }
    }
}
