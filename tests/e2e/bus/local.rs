//! Programs that share memory with their daemon, and misbehave.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use nix::sys::signal::Signal;
use tokio::net::{TcpListener, TcpStream};
use tp_client::Client;

use super::lan::Lan;
use super::programs::{
    listening, local_bus, next_message, numbered, publish, stats_when, subscribed, take,
};
use crate::harness::{Node, Process, descriptors, signal, wait_until};

/// The addresses of a process's rings.
fn rings(pid: u32) -> Vec<std::ops::Range<u64>> {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let range = |line: &str| {
        let mut bounds = line.split([' ', '-']).map(|it| u64::from_str_radix(it, 16).unwrap());
        bounds.next().unwrap()..bounds.next().unwrap()
    };
    maps.lines().filter(|it| it.contains("tpo-ring")).map(range).collect()
}

fn memory(pid: u32) -> File {
    File::options().read(true).write(true).open(format!("/proc/{pid}/mem")).unwrap()
}

/// Whether a process can read this text in the memory that it shares.
pub fn shares_text(pid: u32, text: &str) -> bool {
    rings(pid).into_iter().any(|ring| {
        let mut bytes = vec![0; (ring.end - ring.start) as usize];
        memory(pid).read_exact_at(&mut bytes, ring.start).unwrap();
        bytes.windows(text.len()).any(|it| it == text.as_bytes())
    })
}

fn transports(node: &Node, clients: usize) -> Vec<bool> {
    let stats = stats_when(node, "the clients", |it| it.clients.len() == clients);
    stats.clients.iter().map(|it| it.shared_memory).collect()
}

#[test]
fn a_client_that_is_stopped_killed_or_scribbles_harms_no_other_and_leaves_nothing() {
    const COUNT: usize = 30_000;
    let (node, _) = local_bus();
    node.wait_for_bus("running");
    let (daemon, lines, mut random) =
        (node.bus_pid(), numbered(COUNT), fastrand::Rng::with_seed(1));
    let before = descriptors(daemon);
    // Each is how much of the start of both rings is overwritten, and where that begins.
    for scribble in [(0, 0), (8, 0), (8, 128), (256, 256), (1 << 19, 4096), (1 << 19, 0)] {
        let (victim, mut other) = (listening(&node, &["sub", "A"]), take(&node, "A", COUNT));
        let mut publishing = node.command(&["bus", "pub", "A"]);
        signal(victim.pid(), Signal::SIGSTOP);
        let mut publisher = Process::spawn(&mut publishing, lines.as_bytes());
        assert_eq!(rings(victim.pid()).len(), 2);
        for ring in rings(victim.pid()) {
            let mut noise = vec![0; scribble.0];
            random.fill(&mut noise);
            memory(victim.pid()).write_all_at(&noise, ring.start + scribble.1).unwrap();
            // This has the daemon read the noise as frames.
            if scribble.1 == 4096 {
                memory(victim.pid()).write_all_at(&9999_u64.to_le_bytes(), ring.start).unwrap();
            }
        }
        publisher.finish().success();
        assert!(other.finish().success() == lines);
        // A position that is out of range ends the connection, once the daemon has had to look.
        if scribble == (1 << 19, 0) {
            publish(&node, "A", "more\n");
            wait_until("the daemon to drop it", || rings(daemon).is_empty());
        }
        signal(victim.pid(), Signal::SIGKILL);
        wait_until("the rings to go", || rings(daemon).is_empty() && descriptors(daemon) <= before);
    }
    assert_eq!((node.bus_pid(), transports(&node, 0)), (daemon, vec![]));
}

#[test]
fn a_worker_shares_memory_with_its_first_clients_and_a_spinning_daemon_answers() {
    let node = Node::start("streams: [{name: s}]\nbus: {listen: 0, spin: 200us}");
    let mut sub = node.command(&["sub", "s", "--from", "earliest", "--format", "raw"]);
    let subscribers = [(); 10].map(|()| Process::spawn(&mut sub, b""));
    wait_until("all", || {
        node.stream("s")["subscribers"].as_array().is_some_and(|it| it.len() == 10)
    });
    assert_eq!(rings(node.worker_pid("s")).len(), 2 * 8);
    node.run(&["pub", "s", "A", "x"]).success();
    wait_until("the message", || subscribers.iter().all(|it| it.stdout() == b"x\n"));
    let _replier = listening(&node, &["reply", "ASK", "answer"]);
    assert_eq!(
        node.run(&["bus", "request", "ASK", "?", "--timeout", "100s"]).success(),
        "answer\n"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_past_the_limit_behind_a_proxy_or_that_ask_for_it_stay_on_tcp() {
    let (node, builder) = local_bus();
    let endpoint = node.wait_for_bus("running")["endpoint"].as_str().unwrap().to_owned();
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxied = builder.clone().daemon(&proxy.local_addr().unwrap().to_string());
    tokio::spawn(async move {
        let (mut client, _) = proxy.accept().await.unwrap();
        let mut daemon = TcpStream::connect(endpoint).await.unwrap();
        tokio::io::copy_bidirectional(&mut client, &mut daemon).await
    });
    let mut subscribers = Vec::new();
    for builder in [proxied, Client::new(&node.address()).unwrap().tcp_only().bus()] {
        subscribers.push(builder.subscribe(["A"]).await.unwrap());
    }
    assert_eq!(transports(&node, 2), [false, false]);
    for _ in 0..66 {
        subscribers.push(builder.clone().subscribe(["A"]).await.unwrap());
    }
    assert_eq!(transports(&node, 68).iter().filter(|&&it| it).count(), 64);
    publish(&node, "A", "x\n");
    for subscriber in &mut subscribers {
        assert_eq!(next_message(subscriber).await.text(), Some("x"));
    }
}

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn a_client_in_another_network_namespace_falls_back_to_tcp() {
    let lan = Lan::new();
    let [server, container] = lan.hosts();
    let node = server.run("insecure: true\nbus: {listen: '192.0.2.1:7310'}");
    let args = ["bus", "sub", "A", "--daemon", "192.0.2.1:7310", "--format", "raw", "--count", "1"];
    let mut subscriber = subscribed(&mut container.tpo(&args));
    assert_eq!(transports(&node, 1), [false]);
    publish(&node, "A", "x\n");
    assert_eq!(subscriber.finish().success(), "x\n");
}
