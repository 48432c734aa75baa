//! Calling a neighbour, again and again.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tp_net::{Connection, Credentials, HANDSHAKE_TIME, NetError};
use tp_proto::bus::BUS_NAME;
use tp_proto::bus::DaemonId;
use tp_proto::bus::route::{HELLO_NAME, RouteMessage};
use tp_proto::bus::wire::BusReply;
use tp_proto::wire::{Code, MAX_HELLO_BYTES, Reply, Request};
use tp_runtime::config::forwarding::Neighbour;

use super::Site;
use super::book::{Book, Trouble};
use super::carry::carry;

/// The pause between calls doubles from the first to the longest. The last is for a lasting fault.
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const FAILED_PAUSE: Duration = Duration::from_secs(5);

/// Ends once the address is no longer a neighbour's.
pub(super) async fn keep(site: Rc<Site>, address: String) {
    let mut pause = Duration::ZERO;
    loop {
        let has_rested = |has_paused: bool| {
            let address = &address;
            move |book: &Book| {
                let Some(entry) = book.entry(address).filter(|it| it.neighbour.is_some()) else {
                    return Some(None);
                };
                let is_needed = match entry.is_connected() {
                    true => entry.called != entry.daemon,
                    false => has_paused || entry.calls.0 > entry.calls.1,
                };
                is_needed
                    .then(|| entry.neighbour.clone().map(|it| (it, entry.calls.0, book.insecure)))
            }
        };
        let next = match timeout(pause, site.until(has_rested(false))).await {
            Ok(next) => next,
            Err(_) => site.until(has_rested(true)).await,
        };
        let Some((neighbour, serial, insecure)) = next else { return };
        let (began, called) = (site.hub.now(), call(&site, &neighbour, insecure).await);
        let met = site.revise(|book| {
            let met = called.and_then(|(connection, daemon)| {
                Ok((connection, daemon, book.meet(&address, daemon, None)?))
            });
            if let Some(entry) = book.entry_mut(&address) {
                (entry.calls.1, entry.called) = (serial, entry.daemon);
                if let Err(trouble) = &met
                    && entry.trouble.replace(trouble.clone()).as_ref() != Some(trouble)
                {
                    match trouble.is_lasting {
                        true => tracing::error!("cannot route to {address}: {}", trouble.reason),
                        false => tracing::warn!(
                            "cannot reach the neighbour {address}: {}",
                            trouble.reason
                        ),
                    }
                }
            }
            met
        });
        let trouble = match met {
            Ok((connection, daemon, Some(seat))) => carry(&site, connection, daemon, seat).await,
            Ok((_, _, None)) => None,
            Err(trouble) => Some(trouble),
        };
        pause = match trouble {
            // Nothing cuts this part short, or daemons that refuse each other could call in a ring.
            Some(trouble) if trouble.is_lasting => {
                sleep(LONGEST_PAUSE).await;
                FAILED_PAUSE - LONGEST_PAUSE
            }
            _ if site.hub.now() - began > FAILED_PAUSE => FIRST_PAUSE,
            _ => (2 * pause).clamp(FIRST_PAUSE, LONGEST_PAUSE),
        };
    }
}

async fn call(
    site: &Site,
    neighbour: &Neighbour,
    insecure: bool,
) -> Result<(Connection, DaemonId), Trouble> {
    let mut credentials = Credentials::default();
    (credentials.token, credentials.insecure) = (neighbour.token.clone(), insecure);
    if let Some(ca) = &neighbour.ca {
        let unusable = |error| Trouble::lasting(format!("its `ca` cannot be used: {error}"));
        credentials.trust_pem(ca.as_bytes()).map_err(unusable)?;
    }
    let mut connection = Connection::connect(&neighbour.address, &credentials).await?;
    let Connection { reader, writer, .. } = &mut connection;
    let (stream, client) = (HELLO_NAME.to_owned(), BUS_NAME.to_owned());
    writer.queue(&Request::Hello { stream, client, token: credentials.token });
    let greet = async {
        writer.send(&site.greeting()).await?;
        match reader.next(MAX_HELLO_BYTES).await?.message()? {
            Reply::Bus(BusReply::Welcome) => {}
            Reply::Refused(refusal) if refusal.code == Code::BUSY => {
                return Err(Trouble::passing(refusal));
            }
            // That is how a worker and a daemon's other port answer a name that is not theirs.
            Reply::Refused(refusal) if refusal.code == Code::TRY_AGAIN => {
                return Err(Trouble::lasting(format!("{refusal}; {WRONG_PORT}")));
            }
            Reply::Refused(refusal) => return Err(Trouble::lasting(refusal)),
            _ => return Err(Trouble::lasting(WRONG_PORT)),
        }
        match reader.next(MAX_HELLO_BYTES).await?.message()? {
            RouteMessage::Greeting { daemon, .. } => Ok(DaemonId(daemon)),
            _ => Err(Trouble::lasting(WRONG_PORT)),
        }
    };
    let greeted = timeout(HANDSHAKE_TIME, greet).await;
    let daemon = greeted.map_err(|_| NetError::Silent(HANDSHAKE_TIME))??;
    Ok((connection, daemon))
}

const WRONG_PORT: &str = "give the address of that node's bus.routes.listen";

impl From<NetError> for Trouble {
    fn from(error: NetError) -> Self {
        match error {
            NetError::Foreign => Self::lasting(format!("it is not a tpo route; {WRONG_PORT}")),
            NetError::Version(_) => Self::lasting(error),
            // These are worded for a command, whose flags a neighbour has as keys.
            NetError::Security(reason) => {
                let flags =
                    [("--ca or TPO_CA", "`ca`"), ("--ca", "`ca`"), ("--insecure", "`insecure`")];
                Self::lasting(
                    flags.iter().fold(reason, |text, (flag, key)| text.replace(flag, key)),
                )
            }
            _ => Self::passing(error),
        }
    }
}
