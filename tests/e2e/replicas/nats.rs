//! Real NATS servers on loopback, and a way to cut a node off from them.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use async_nats::jetstream::{self, Context};
use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::harness::{Port, Process, signal, wait_until};

pub struct Nats {
    servers: Vec<Option<Process>>,
    /// For clients, for routes, and for monitoring.
    ports: Vec<[Port; 3]>,
    folder: TempDir,
}

impl Nats {
    /// `more` is added to each server's file.
    pub fn start(count: usize, more: &str) -> Self {
        Self::start_with(count, "", more)
    }

    /// `store_keys` are added to each server's `jetstream` block.
    pub fn start_with(count: usize, store_keys: &str, more: &str) -> Self {
        let ports = Vec::from_iter((0..count).map(|_| [(); 3].map(|()| Port::reserve())));
        let folder = TempDir::new().unwrap();
        let scheme = if more.contains("tls {") { "https" } else { "http" };
        let routes =
            Vec::from_iter(ports.iter().map(|[_, it, _]| format!("nats://{}", it.address())));
        for (index, [client, route, monitor]) in ports.iter().enumerate() {
            let (store, client) = (folder.path().join(index.to_string()), client.address());
            let mut text = format!(
                "server_name: n{index}\nlisten: {client}\n{scheme}: {}\n\
                 jetstream {{store_dir: {store:?}\n{store_keys}}}\n{more}\n",
                monitor.address()
            );
            if count > 1 {
                text += &format!(
                    "cluster {{name: c, listen: {}, routes: {routes:?}}}",
                    route.address()
                );
            }
            fs::write(store.with_extension("conf"), text).unwrap();
        }
        let mut nats = Self { servers: (0..count).map(|_| None).collect(), ports, folder };
        (0..count).for_each(|index| nats.restart(index));
        nats
    }

    pub fn addresses(&self) -> Vec<String> {
        self.ports.iter().map(|[it, ..]| it.address()).collect()
    }

    /// The `HOST:PORT` of each server's monitoring port, which has TLS if its clients' port does.
    pub fn monitors(&self) -> Vec<String> {
        self.ports.iter().map(|[.., it]| it.address()).collect()
    }

    pub fn kill(&mut self, index: usize) {
        let mut server = self.servers[index].take().unwrap();
        signal(server.pid(), Signal::SIGKILL);
        server.finish();
    }

    pub fn restart(&mut self, index: usize) {
        let file = self.folder.path().join(format!("{index}.conf"));
        let server = Process::spawn(Command::new("nats-server").arg("--config").arg(file), b"");
        wait_until("NATS to start", || server.stderr().contains("Server is ready"));
        self.servers[index] = Some(server);
    }

    /// The store of a server that is down.
    pub fn store(&self, index: usize) -> std::path::PathBuf {
        self.folder.path().join(index.to_string())
    }

    pub fn ask<T>(&self, question: impl AsyncFnOnce(Context) -> T) -> T {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            question(jetstream::new(async_nats::connect(self.addresses()).await.unwrap())).await
        })
    }

    /// Changes the settings of a stream in JetStream, as an operator might.
    pub fn edit(&self, stream: &str, change: impl Fn(&mut jetstream::stream::Config)) {
        wait_until("the edit", || {
            self.ask(async |it| {
                let mut config = it.get_stream(stream).await.ok()?.cached_info().config.clone();
                change(&mut config);
                it.update_stream(config).await.ok()
            })
            .is_some()
        });
    }

    /// Waits until every server has all of a tpo stream, and of its lease.
    pub fn wait_until_current(&self, stream: &str) {
        for name in [format!("tpo_{stream}"), format!("KV_tpo_{stream}")] {
            wait_until("every replica to be current", || {
                let cluster = self
                    .ask(async |it| it.get_stream(&name).await.ok()?.cached_info().cluster.clone());
                cluster.is_some_and(|it| {
                    it.leader.is_some() && it.replicas.iter().all(|it| it.current)
                })
            });
        }
    }
}

impl Drop for Nats {
    fn drop(&mut self) {
        for server in self.servers.iter().flatten().filter(|_| thread::panicking()) {
            let log = server.stderr();
            let last = Vec::from_iter(log.lines().rev().take(25));
            eprintln!("--- the end of a NATS log, backwards ---\n{}", last.join("\n"));
        }
    }
}

/// Proxies that can hold back all that is sent to their servers. What they hold arrives when they
/// are opened, though its sender has hung up.
pub struct Valve {
    pub addresses: Vec<String>,
    is_shut: Arc<AtomicBool>,
}

impl Valve {
    pub fn before(servers: &[String]) -> Self {
        let is_shut = Arc::new(AtomicBool::new(false));
        let proxy = |server: &String| {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let (address, server, is_shut) =
                (listener.local_addr().unwrap(), server.clone(), Arc::downgrade(&is_shut));
            thread::spawn(move || {
                while let (Ok((client, _)), Some(is_shut)) = (listener.accept(), is_shut.upgrade())
                {
                    TcpStream::connect(&server)
                        .into_iter()
                        .for_each(|it| relay(&client, it, is_shut.clone()));
                }
            });
            address.to_string()
        };
        Self { addresses: servers.iter().map(proxy).collect(), is_shut }
    }

    pub fn set_shut(&self, is_shut: bool) {
        self.is_shut.store(is_shut, SeqCst);
    }
}

impl Drop for Valve {
    fn drop(&mut self) {
        self.set_shut(false);
    }
}

fn relay(client: &TcpStream, mut server: TcpStream, is_shut: Arc<AtomicBool>) {
    [client, &server].iter().for_each(|it| it.set_nodelay(true).unwrap());
    let [mut from_client, mut to_client, mut from_server] =
        [client, client, &server].map(|it| it.try_clone().unwrap());
    let (hold, held) = mpsc::channel::<Vec<u8>>();
    thread::spawn(move || {
        let mut buffer = [0; 1 << 16];
        while let Ok(length @ 1..) = from_client.read(&mut buffer) {
            let _ = hold.send(buffer[..length].to_vec());
        }
    });
    thread::spawn(move || {
        for bytes in held {
            while is_shut.load(SeqCst) {
                thread::sleep(Duration::from_millis(5));
            }
            let _ = server.write_all(&bytes);
        }
        let _ = server.shutdown(Shutdown::Write);
    });
    thread::spawn(move || {
        let mut buffer = [0; 1 << 16];
        while let Ok(length @ 1..) = from_server.read(&mut buffer) {
            let _ = to_client.write_all(&buffer[..length]);
        }
        let _ = to_client.shutdown(Shutdown::Both);
    });
}
