//! A proxy on loopback that cuts, stalls and half-closes connections at seeded random bytes.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{array, io};

use fastrand::Rng;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};

#[derive(Clone, Copy)]
enum Fault {
    /// Ends both sides at once.
    Cut,
    /// Holds one direction up for a while.
    Stall,
    /// Ends one direction, and lets the other go on.
    HalfClose,
}

/// Each direction takes these in turn, so that a short run has them all.
const FAULTS: [Fault; 3] = [Fault::Cut, Fault::Stall, Fault::HalfClose];

/// How many faults have fired towards the worker, and towards the client.
type Fired = Arc<[Mutex<usize>; 2]>;

/// It stops when dropped.
pub struct Proxy {
    address: SocketAddr,
    fired: Fired,
    _runtime: Runtime,
}

impl Proxy {
    pub fn start(worker: String, seed: u64) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (address, fired) = (listener.local_addr().unwrap(), Fired::default());
        let (counts, mut random) = (fired.clone(), Rng::with_seed(seed));
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, worker.clone(), random.fork(), counts.clone()));
            }
        });
        Self { address, fired, _runtime: runtime }
    }

    pub fn address(&self) -> String {
        self.address.to_string()
    }

    /// How many connections it has cut, not counting stalls and half-closes.
    pub fn cuts(&self) -> usize {
        self.fired.iter().map(|way| *way.lock().unwrap() / FAULTS.len()).sum()
    }

    #[track_caller]
    pub fn assert_every_fault_fired_both_ways(&self) {
        let fired: [usize; 2] = array::from_fn(|way| *self.fired[way].lock().unwrap());
        assert!(fired.iter().all(|count| *count >= FAULTS.len()), "only {fired:?} faults fired");
    }
}

async fn relay(
    mut client: TcpStream,
    worker: String,
    mut rng: Rng,
    fired: Fired,
) -> io::Result<()> {
    let mut worker = TcpStream::connect(worker).await?;
    client.set_nodelay(true)?;
    worker.set_nodelay(true)?;
    let ((from_client, to_client), (from_worker, to_worker)) = (client.split(), worker.split());
    tokio::try_join!(
        carry(from_client, to_worker, rng.fork(), &fired[0]),
        carry(from_worker, to_client, rng.fork(), &fired[1]),
    )?;
    Ok(())
}

/// Handshakes and acknowledgements are small and batches are large, and each must be hit.
fn bytes_until_fault(random: &mut Rng) -> usize {
    match random.u8(..10) {
        0 => random.usize(1..150),
        1..4 => random.usize(150..1000),
        _ => random.usize(1000..4 << 20),
    }
}

/// Carries one direction. An error ends the other too.
async fn carry(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut random: Rng,
    fired: &Mutex<usize>,
) -> io::Result<()> {
    loop {
        let length = bytes_until_fault(&mut random) as u64;
        if tokio::io::copy(&mut (&mut from).take(length), &mut to).await? < length {
            return to.shutdown().await;
        }
        let fault = {
            let mut fired = fired.lock().unwrap();
            *fired += 1;
            FAULTS[*fired % FAULTS.len()]
        };
        match fault {
            Fault::Cut => return Err(io::ErrorKind::ConnectionAborted.into()),
            Fault::Stall => tokio::time::sleep(Duration::from_millis(random.u64(20..300))).await,
            Fault::HalfClose => {
                to.shutdown().await?;
                return tokio::io::copy(&mut from, &mut tokio::io::sink()).await.map(drop);
            }
        }
    }
}
