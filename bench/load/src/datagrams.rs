//! Sends bare multicast datagrams flat out, in batches, to show what the link allows. Nothing is
//! retransmitted, so the rate counts only those that arrive.

use std::io::{IoSlice, IoSliceMut};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, MultiHeaders, SockaddrIn, recvmmsg, sendmmsg};
use serde_json::{Value, json};
use socket2::{Domain, Socket, Type};
use tp_bench::{Load, Plan, Scratch, both_ends};

use crate::namespaces;

const BATCH: usize = 64;

/// After this long with no datagram, the rest are taken to be lost.
const SILENCE: Duration = Duration::from_secs(1);

pub fn run(plan: &Plan) -> Result<Value> {
    let Load { messages, size, .. } = plan.load;
    let ((received, ended), began) = both_ends(plan, |ready| receive(plan, ready), || send(plan))?;
    ensure!(received > 0, "no datagram arrived");
    Ok(json!({
        "rate": f64::from(received) / (ended - began).as_secs_f64(),
        "payloadBytes": messages * size as u64,
        "received": received,
    }))
}

/// Returns when it began.
fn send(plan: &Plan) -> Result<Instant> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
    socket.set_multicast_if_v4(&namespaces::address()?)?;
    socket.set_multicast_loop_v4(false)?;
    socket.set_send_buffer_size(namespaces::BUFFER_BYTES)?;
    socket.connect(&namespaces::GROUP.into())?;
    let mut headers = MultiHeaders::<SockaddrIn>::preallocate(BATCH, None);
    let mut scratches: [Scratch; BATCH] = std::array::from_fn(|_| Scratch::default());
    let (began, mut next) = (Instant::now(), 0);
    while next < plan.load.messages {
        let batch = (next..plan.load.messages)
            .zip(&mut scratches)
            .map(|(number, scratch)| Ok([IoSlice::new(plan.payload(number, scratch)?.1)]))
            .collect::<Result<Vec<_>>>()?;
        let (to, flags) = ([None; BATCH], MsgFlags::empty());
        next += sendmmsg(socket.as_raw_fd(), &mut headers, &batch, to, [], flags)?.count() as u64;
    }
    Ok(began)
}

/// Returns how many arrived, and when the last did.
fn receive(plan: &Plan, ready: impl FnOnce()) -> Result<(u32, Instant)> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
    socket.join_multicast_v4(namespaces::GROUP.ip(), &namespaces::address()?)?;
    socket.set_recv_buffer_size(namespaces::BUFFER_BYTES)?;
    socket.set_read_timeout(Some(SILENCE))?;
    socket.bind(&namespaces::GROUP.into())?;
    let mut headers = MultiHeaders::<SockaddrIn>::preallocate(BATCH, None);
    let mut buffers = vec![vec![0; plan.load.size + 1]; BATCH];
    let mut is_seen = vec![false; plan.load.messages as usize];
    let (mut received, mut ended, mut scratch) = (0, Instant::now(), Scratch::default());
    ready();
    while is_seen.last() == Some(&false) {
        let mut batch: Vec<_> = buffers.iter_mut().map(|it| [IoSliceMut::new(it)]).collect();
        let flags = MsgFlags::MSG_WAITFORONE;
        let datagrams = match recvmmsg(socket.as_raw_fd(), &mut headers, &mut batch, flags, None) {
            Err(Errno::EAGAIN) => break,
            other => other?,
        };
        for datagram in datagrams {
            let is_seen = (datagram.iovs().next())
                .and_then(|payload| is_seen.get_mut(plan.identify(payload, &mut scratch)? as usize))
                .context("a datagram was received that was never sent")?;
            ensure!(!std::mem::replace(is_seen, true), "a datagram was received twice");
            received += 1;
        }
        ended = Instant::now();
    }
    Ok((received, ended))
}
