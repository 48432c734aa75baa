//! Reads a client's frames under limits on size, memory and time, so that a slow or hostile client
//! cannot exhaust the server.

use std::time::Duration;

use tokio::time::{Instant, timeout};
use tp_net::access::TokenHash;
use tp_net::{Connection, Frame, FrameReader, HANDSHAKE_TIME, LocalServer, NetError, hash_token};
use tp_proto::subject::check_name;
use tp_proto::wire::{Code, MAX_HELLO_BYTES, PEER_TIMEOUT, Reply, Request};

use super::{CloseReason, MemoryBudget, Reservation, unexpected_request};

/// A half-received batch holds part of the budget, so it must keep coming at this rate.
const SLOWEST_BYTES_PER_SECOND: f64 = 16_384.0;

/// Returns the stream that a client asks for, what it calls itself, and its token. With `local`, a
/// client on this host may first move the connection to shared memory.
pub async fn read_hello(
    connection: &mut Connection,
    local: Option<&LocalServer>,
) -> Result<(String, String, Option<TokenHash>), CloseReason> {
    // A hello is too small to need a reservation.
    let budget = MemoryBudget::new(0);
    let mut hello = read_request(&mut connection.reader, &budget, "hello", MAX_HELLO_BYTES).await?;
    if let Request::Local(offer) = hello {
        match local {
            Some(local) => local.answer(connection, &offer).await?,
            None => connection.writer.send(&Reply::Local(false)).await?,
        }
        hello = read_request(&mut connection.reader, &budget, "hello", MAX_HELLO_BYTES).await?;
    }
    let Request::Hello { stream, client, token } = hello else {
        return Err(unexpected_request().into());
    };
    check_name("client name", client.as_bytes()).map_err(|error| Code::INVALID.because(error))?;
    Ok((stream, client, token.map(|token| hash_token(token.reveal()))))
}

/// Reads a step of the handshake, which errors call `what`.
pub async fn read_request(
    reader: &mut FrameReader,
    budget: &MemoryBudget,
    what: &str,
    limit: usize,
) -> Result<Request, CloseReason> {
    let read = async {
        let (header, mut reservation) = (reader.header().await?, Reservation::default());
        loop {
            // A small request never waits, however many large ones there are.
            if reader.received() >= MAX_HELLO_BYTES {
                budget.extend(&mut reservation, reader.growth(header)).await;
            }
            if let Some(frame) = reader.advance(limit).await? {
                return Ok(frame);
            }
        }
    };
    let frame = timeout(HANDSHAKE_TIME, read).await;
    match frame.unwrap_or(Err(NetError::Silent(HANDSHAKE_TIME))) {
        Err(NetError::TooLong { length, .. }) => Err(CloseReason::Refused(
            Code::LIMIT.because(format!("a {what} of {length} bytes is over the limit of {limit}")),
        )),
        frame => Ok(frame?.message()?),
    }
}

/// Reads one frame, reserving memory for it as it arrives, and `overhead` besides.
pub async fn read_frame(
    reader: &mut FrameReader,
    budget: &MemoryBudget,
    limit: usize,
    mut overhead: usize,
) -> Result<(Frame, Reservation), NetError> {
    let (header, mut reservation) = (reader.header().await?, Reservation::default());
    if header.length > limit {
        return Err(NetError::TooLong { length: header.length, limit });
    }
    let mut allowance = PEER_TIMEOUT;
    loop {
        let growth = reader.growth(header) + std::mem::take(&mut overhead);
        budget.extend(&mut reservation, growth).await;
        // A small batch has arrived with its header, and needs no timer.
        if reader.holds_rest(header)
            && let Some(frame) = reader.advance(limit).await?
        {
            return Ok((frame, reservation));
        }
        let (began, had) = (Instant::now(), reader.received());
        let step = timeout(allowance, reader.advance(limit)).await;
        if let Some(frame) = step.map_err(|_| NetError::Silent(PEER_TIMEOUT))?? {
            return Ok((frame, reservation));
        }
        let earned = (reader.received() - had) as f64 / SLOWEST_BYTES_PER_SECOND;
        allowance += Duration::from_secs_f64(earned);
        allowance = allowance.saturating_sub(began.elapsed()).min(PEER_TIMEOUT);
    }
}
