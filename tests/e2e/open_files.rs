//! A node with few open files, and peers that connect and then do nothing.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use tokio::time::timeout;
use tp_discovery::grpc::discovery::WatchRequest;
use tp_discovery::grpc::discovery::discovery_client::DiscoveryClient;

use crate::harness::{Node, PATIENCE, signal, wait_for, wait_until};
use crate::metrics::get;
use crate::publish::ONE_STREAM;

const PREFACE_AND_SETTINGS: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

/// Less than the keepalive takes to end a peer that does not answer it.
const BEFORE_KEEPALIVE: Duration = Duration::from_secs(25);

/// `tpo`, under `ulimit OPTIONS`.
fn limited(options: &str) -> Command {
    let mut command = Command::new("sh");
    let script = format!("ulimit {options} && exec \"$@\"");
    command.args(["-c", &script, "sh", env!("CARGO_BIN_EXE_tpo")]);
    command.env_remove("RT_LOG_PATH").env_remove("RUST_LOG");
    command
}

fn streams(count: usize) -> String {
    format!("streams: [{}]", String::from_iter((0..count).map(|n| format!("{{name: s{n}}},"))))
}

fn idlers(address: &str, count: usize, words: &[u8]) -> Vec<TcpStream> {
    let hard = getrlimit(Resource::RLIMIT_NOFILE).unwrap().1;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).unwrap();
    let connect = |_| {
        let mut socket = TcpStream::connect(address).unwrap();
        let _ = socket.write_all(words);
        socket
    };
    (0..count).map(connect).collect()
}

/// Whether the node has neither closed it nor answered.
fn is_waiting(mut socket: &TcpStream) -> bool {
    socket.set_nonblocking(true).unwrap();
    socket.read(&mut [0]).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
}

/// A client that had waited its turn would find that nearly all idle peers before it had timed out.
/// On a busy machine they may have anyway, so this tries again.
fn overtakes(address: &str, words: &str, client: impl Fn()) {
    wait_until("a client to be served while idle peers are still connected", || {
        let idlers = idlers(address, 3000, words.as_bytes());
        client();
        idlers.iter().filter(|it| is_waiting(it)).count() > 512
    });
}

#[test]
fn a_low_soft_limit_is_raised_for_the_streams() {
    let node = Node::launch(&streams(24), limited("-Sn 40"));
    node.run(&["pub", "s23", "A", "x"]).success();
    assert!(!node.stderr().contains("open files"), "{}", node.stderr());
}

#[test]
fn a_hard_limit_that_is_too_low_is_named_with_its_cure() {
    let node = Node::launch(ONE_STREAM, limited("-n 48"));
    node.rewrite(&streams(24));
    signal(node.pid(), Signal::SIGHUP);
    wait_for("the advice", || node.stderr().find("raise its hard limit"));
}

#[tokio::test(flavor = "multi_thread")]
async fn idle_peers_give_way_on_the_discovery_port_and_leave_a_watch_and_files_for_workers() {
    let node = Node::launch(ONE_STREAM, limited("-n 1024"));
    let mut client = DiscoveryClient::connect(format!("http://{}", node.address())).await.unwrap();
    let mut watch = client.watch(WatchRequest::default()).await.unwrap().into_inner();
    watch.message().await.unwrap();
    for (count, words) in [(3000, &[][..]), (1100, PREFACE_AND_SETTINGS)] {
        let worker = node.worker_pid("s");
        let _idlers = idlers(&node.address(), count, words);
        let began = Instant::now();
        assert_eq!(get(&node.http_address(), "/healthz").unwrap().0, 200);
        signal(worker, Signal::SIGKILL);
        // On a busy machine, the first try may reach the command's own limit of two seconds.
        wait_until("a publish", || node.run(&["pub", "s", "A", "x"]).status.success());
        assert!(began.elapsed() < BEFORE_KEEPALIVE, "it waited for idle peers to time out");
        wait_until("status", || node.run(&["status"]).status.success());
    }
    assert!(!node.stderr().contains("open files"), "{}", node.stderr());
    let mut restarts = 0;
    while restarts < 2 {
        restarts = timeout(PATIENCE, watch.message()).await.unwrap().unwrap().unwrap().restarts;
    }
}

#[test]
fn idle_peers_give_way_to_a_health_check() {
    let node = Node::start(ONE_STREAM);
    for words in ["", "GET /metrics HTTP/1.1\r\n"] {
        overtakes(&node.http_address(), words, || {
            assert_eq!(get(&node.http_address(), "/healthz").unwrap().0, 200);
        });
    }
}

#[test]
fn idle_peers_do_not_delay_the_clients_of_a_worker_or_the_bus() {
    let node = Node::start(&format!("{ONE_STREAM}\nbus: {{listen: 0}}"));
    for (server, publish) in
        [(node.stream("s"), ["pub", "s"]), (node.wait_for_bus("running"), ["bus", "pub"])]
    {
        overtakes(server["endpoint"].as_str().unwrap(), "", || {
            node.run(&[&publish[..], &["A", "x"]].concat()).success();
        });
    }
}
