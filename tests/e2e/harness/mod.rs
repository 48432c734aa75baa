//! Runs real nodes and commands in temporary directories, and ends all that it started.
//!
//! Everything here blocks. An async test whose tasks must go on meanwhile needs the multi-thread
//! runtime.

mod commands;
mod node;
mod pids;

use std::time::{Duration, Instant};

use tokio::net::TcpSocket;

pub use commands::{Namespaces, Outcome, Process, run, tpo, tpo_in, tpo_with_shim};
pub use node::Node;
pub use pids::{descriptors, is_alive, signal};

/// How long anything may take. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `probe` gives a value, and fails the test if it never does.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    let Some(value) = poll(probe) else { panic!("gave up waiting for {what}") };
    value
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(1);
    while Instant::now() < deadline {
        if let Some(value) = probe() {
            return Some(value);
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(20));
    }
    None
}

/// A loopback port that no other test is given while this lives.
///
/// The socket is bound but does not listen. So connections are refused until a server binds the
/// same port, which `SO_REUSEADDR` allows, and the port stays ours while that server is down.
pub struct Port(TcpSocket);

impl Port {
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self(socket)
    }

    pub fn number(&self) -> u16 {
        self.0.local_addr().unwrap().port()
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.number())
    }
}
