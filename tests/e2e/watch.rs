//! `tpo status --watch`, in a terminal and into a file.

use std::fs::File;
use std::process::Stdio;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::pty::{Winsize, openpty};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::{Node, Process, signal, wait_until};

const TRADES: &str = "streams: [{name: trades}]";

#[test]
fn watch_prints_snapshots_and_outlasts_the_node() {
    let mut node = Node::start(TRADES);
    node.run(&["status", "trade", "--watch"]).failure(1, &["did you mean \"trades\"?"]);
    let mut watch = Process::spawn(&mut node.command(&["status", "--watch", "--json"]), b"");
    let has_shown = |position: u64| {
        let snapshots = watch.stdout();
        let mut snapshots = serde_json::Deserializer::from_slice(&snapshots).into_iter::<Value>();
        snapshots.any(|it| it.is_ok_and(|it| it["streams"][0]["positions"]["durable"] == position))
    };
    wait_until("the first snapshot", || has_shown(0));
    node.stop(Signal::SIGTERM);
    wait_until("the loss to be noted", || watch.stderr().contains("lost the node"));
    node.start_again();
    node.run(&["pub", "trades", "A", "x"]).success();
    wait_until("a snapshot of the new node", || has_shown(1));
    signal(watch.pid(), Signal::SIGINT);
    assert!(!watch.finish().success().contains('\x1b'));
}

#[test]
fn watch_redraws_a_terminal_and_restores_it() {
    let mut node = Node::start(TRADES);
    node.run(&["pub", "trades", "A", "x"]).success();
    node.run(&["sub", "trades", "--name", "rdb", "--until-end"]).success();
    let size = Winsize { ws_row: 20, ws_col: 60, ws_xpixel: 0, ws_ypixel: 0 };
    let terminal = openpty(&size, None).unwrap();
    fcntl(&terminal.master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();

    // `Process` takes standard output for itself, so a shell points it back at the terminal.
    let mut command = std::process::Command::new("sh");
    command.args(["-c", r#"exec "$0" status --watch --discovery "$1" >&0"#]);
    command.args([env!("CARGO_BIN_EXE_tpo"), &node.address()]);
    let mut watch = Process::spawn_with(&mut command, Stdio::from(terminal.slave));

    let (mut master, mut drawn) = (File::from(terminal.master), Vec::new());
    let mut wait_to_see = |text: &str| {
        wait_until(text, || {
            // This always ends in an error, once there is no more for now.
            let _ = std::io::Read::read_to_end(&mut master, &mut drawn);
            String::from_utf8_lossy(&drawn).contains(text)
        });
    };
    for text in ["\x1b[?1049h", "well: 1 of 1 streams running", "rdb", "…"] {
        wait_to_see(text);
    }
    node.stop(Signal::SIGTERM);
    wait_to_see("lost the node");
    signal(watch.pid(), Signal::SIGINT);
    wait_to_see("\x1b[?1049l");
    watch.finish().success();
}
