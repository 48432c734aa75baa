//! `tpo bus pub` and `tpo bus sub` with `--certified`, and `tpo bus ledger`.

use std::fs;
use std::io::{Read, Write, pipe};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::programs::{listening, numbered, publish, take};
use crate::harness::{Node, Port, Process, run, signal, tpo, wait_for, wait_until};

/// A node, and a directory for ledgers. Its sender is `desk`, which publishes to `A`.
struct Site {
    node: Node,
    dir: TempDir,
}

impl Site {
    fn start() -> Self {
        Self::with("bus: {listen: 0}")
    }

    fn with(yaml: &str) -> Self {
        Self { node: Node::start(yaml), dir: TempDir::new().unwrap() }
    }

    fn path(&self, name: &str) -> String {
        self.dir.path().join(name).display().to_string()
    }

    /// `tpo LINE`, in the directory.
    fn command(&self, line: &str) -> Command {
        let mut command = self.node.command(&Vec::from_iter(line.split_whitespace()));
        command.current_dir(&self.dir);
        command
    }

    fn sender(&self, options: &str) -> Command {
        self.command(&format!("bus pub A --certified desk --ledger desk {options}"))
    }

    fn send(&self, options: &str, lines: &str) -> Process {
        Process::spawn(&mut self.sender(options), lines.as_bytes())
    }

    /// Runs a script in which `"$@"` sends to the listener `l`, with its ledger on a disk of 4 MiB.
    fn send_on_small_disk(&self, script: &str, lines: &str) -> Process {
        let script = format!(r#"mount -t tmpfs -o size=4m tpo "$0" || exit; {script}"#);
        let mut command = Command::new("unshare");
        command.args(["-rm", "sh", "-c", &script, &self.path(""), env!("CARGO_BIN_EXE_tpo")]);
        command.args(["bus", "pub", "A", "--certified", "desk", "--listener", "l"]);
        command.args(["--ledger", &self.path("desk"), "--discovery", &self.node.address()]);
        Process::spawn(&mut command, lines.as_bytes())
    }

    #[track_caller]
    fn listen(&self, name: &str, options: &str) -> Process {
        let ledger = self.path(name);
        let mut args =
            vec!["sub", "A", "--format", "raw", "--certified", name, "--ledger", &ledger];
        args.extend(options.split_whitespace());
        listening(&self.node, &args)
    }

    /// What a listener prints when it is run for so many messages.
    #[track_caller]
    fn collect(&self, name: &str, count: usize) -> String {
        let line = format!("bus sub A --format raw --certified {name} --ledger {name}");
        run(self.command(&line).args(["--count", &count.to_string()])).success()
    }

    /// Null while there is no ledger.
    fn ledger(&self, name: &str) -> Value {
        let shown = run(&mut tpo(&["bus", "ledger", &self.path(name), "--json"]));
        serde_json::from_slice(&shown.stdout).unwrap_or_default()
    }

    /// Waits until the sender's ledger has these listeners, each with so many unconfirmed.
    #[track_caller]
    fn wait_for_debts(&self, wanted: &[(&str, usize)]) {
        wait_until(&format!("the debts {wanted:?}"), || {
            let ledger = self.ledger("desk");
            let listeners = ledger["listeners"].as_array().into_iter().flatten();
            let debts = listeners.map(|it| json!([it["name"], it["unconfirmed"]]));
            Value::from_iter(debts) == json!(wanted)
        });
    }
}

#[track_caller]
fn wait_for_words(process: &Process, words: &str) {
    wait_until(words, || process.stderr().contains(words));
}

#[test]
fn a_listener_that_stays_away_through_a_kill_and_a_restart_gets_it_all_and_holds_nobody_up() {
    const COUNT: usize = 50_000;
    let (mut site, lines) = (Site::with("bus: {listen: 0, reliability: 1s}"), numbered(COUNT));
    let mut present = site.listen("present", "");
    let mut sender = site.send("--listener present --listener absent", &lines);
    site.wait_for_debts(&[("absent", COUNT), ("present", 0)]);
    let stored = Instant::now();
    wait_until("the reliability interval to pass", || stored.elapsed() > Duration::from_secs(1));
    wait_for_words(&sender, "waiting for absent (50000 messages, away)\n");
    assert!(present.stdout() == lines.as_bytes());

    signal(sender.pid(), Signal::SIGKILL);
    sender.finish();
    site.node.restart(Signal::SIGKILL);
    let mut sender = site.send("", "last\n");
    site.wait_for_debts(&[("absent", COUNT + 1), ("present", 0)]);
    let lines = lines + "last\n";
    assert!(site.collect("absent", COUNT + 1) == lines);
    sender.finish().failure(0, &["1 message sent", "confirmed by absent, present"]);

    wait_for_words(&present, "\nuncertified only: ");
    signal(present.pid(), Signal::SIGTERM);
    assert!(present.finish().success() == lines);
}

#[test]
fn a_running_listener_registers_itself_and_ordinary_ones_see_ordinary_messages() {
    let site = Site::start();
    site.send("", "unheard").finish().failure(0, &["no listener was registered", "--listener"]);

    let (mut certified, mut ordinary) = (site.listen("l", "--count 3"), take(&site.node, "A", 3));
    publish(&site.node, "A", "plain");
    let (input, mut feed) = pipe().unwrap();
    let mut sender = Process::spawn_with(&mut site.sender(""), input.into());
    feed.write_all(b"one\ntwo\n").unwrap();
    wait_for_words(&sender, "listener l has registered");
    drop(feed);
    sender.finish().failure(0, &["2 messages sent", "confirmed by l"]);
    assert_eq!(certified.finish().success(), "plain\none\ntwo\n");
    assert_eq!(ordinary.finish().success(), "plain\none\ntwo\n");
}

#[test]
fn an_interrupted_sender_says_what_is_left_and_its_next_run_delivers_that() {
    let site = Site::start();
    let mut sender = site.send("--listener l", "1\n2\n3\n4\n5\n");
    assert_eq!(site.collect("l", 2), "1\n2\n");
    site.wait_for_debts(&[("l", 3)]);
    signal(sender.pid(), Signal::SIGINT);
    sender.finish().failure(1, &["interrupted", "stored 5 messages", "in desk: 3 messages for l"]);

    let mut sender = site.send("", "");
    assert_eq!(site.collect("l", 3), "3\n4\n5\n");
    sender.finish().failure(0, &["0 messages sent", "confirmed by l"]);

    let mut forgetful =
        Process::spawn(&mut site.command("bus pub A x --certified m --listener l"), b"");
    wait_for_words(&forgetful, "waiting for l (1 message, away)");
    signal(forgetful.pid(), Signal::SIGTERM);
    forgetful.finish().failure(1, &["lost", "--ledger: 1 message for l"]);
}

#[test]
fn a_listener_whose_pipe_closes_confirms_nothing_that_it_did_not_write() {
    const COUNT: usize = 20_000;
    let (site, lines) = (Site::start(), numbered(COUNT));
    let mut sender = site.send("--listener l", &lines);
    site.wait_for_debts(&[("l", COUNT)]);
    let mut command = site.command("bus sub A --format raw --certified l --ledger l");
    let mut piped = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    piped.stdout.take().unwrap().read_exact(&mut [0; 101]).unwrap();
    assert!(wait_for("the exit", || piped.try_wait().unwrap()).success() && piped.wait().is_ok());

    let confirmed = site.ledger("l")["senders"][0]["confirmedTo"].as_u64().unwrap_or(0) as usize;
    assert!(confirmed * 101 <= 101 + (64 << 10), "a pipe cannot have taken {confirmed} lines");
    assert!(site.collect("l", COUNT - confirmed) == lines[confirmed * 101..]);
    sender.finish().success();
}

#[test]
fn both_sides_fail_for_a_message_that_passes_its_time_limit() {
    let site = Site::start();
    let expiry = "message 1 from desk passed the time limit before l confirmed";
    let mut hasty = site.send("--listener l --time-limit 50ms", "late");
    hasty.finish().failure(1, &[expiry, "not all were confirmed in time"]);

    let _sender = site.send("", "timely");
    let outcome = run(&mut site.command("bus sub A --format raw --certified l --count 1"));
    assert_eq!(outcome.stdout, b"timely\n");
    outcome.failure(1, &[&format!("loss: {expiry}")]);
}

#[test]
fn two_running_listeners_with_one_name_are_told_and_fail() {
    let site = Site::start();
    let twins = [(); 2].map(|()| listening(&site.node, &["sub", "A", "--certified", "l"]));
    twins.iter().for_each(|twin| wait_for_words(twin, "loss: another running listener"));
    for mut twin in twins {
        signal(twin.pid(), Signal::SIGINT);
        twin.finish().failure(1, &["may have been missed"]);
    }
}

#[test]
fn a_sender_goes_on_storing_while_its_node_is_away() {
    let (mut site, (input, mut feed)) = (Site::start(), pipe().unwrap());
    let mut sender = Process::spawn_with(&mut site.sender("--listener l"), input.into());
    site.wait_for_debts(&[("l", 0)]);
    site.node.stop(Signal::SIGTERM);
    feed.write_all(b"one\ntwo\n").unwrap();
    drop(feed);
    site.wait_for_debts(&[("l", 2)]);
    site.node.start_again();
    assert_eq!(site.collect("l", 2), "one\ntwo\n");
    sender.finish().success();
}

#[test]
fn a_sender_at_its_ledgers_limit_names_the_listener_and_waits_for_it() {
    const COUNT: usize = 150_000;
    let (site, lines) = (Site::start(), numbered(COUNT));
    let mut sender = site.send("--listener l --ledger-limit 1MiB", &lines);
    wait_for_words(&sender, "the ledger is at its limit, and waits for listener l");
    assert!(site.ledger("desk")["bytes"].as_u64().unwrap() < 4 << 20);
    assert!(site.collect("l", COUNT) == lines);
    sender.finish().success();
}

#[test]
#[ignore = "needs unshare and mount"]
fn a_full_disk_says_how_many_were_stored_and_the_next_run_delivers_just_those() {
    let (site, lines) = (Site::start(), numbered(100_000));
    let twice = r#""$@"; echo "first status: $?" >&2; exec "$@" </dev/null"#;
    let mut sender = site.send_on_small_disk(twice, &lines);
    wait_for_words(&sender, "first status: 1\n");
    let said = sender.stderr();
    let count = said.split_once("has stored ").expect(&said).1.split(' ').next().unwrap();
    let count: usize = count.parse().unwrap();
    assert!(count > 10_000 && said.contains(&format!("{count} messages for l")), "{said}");
    assert!(site.collect("l", count) == lines[..count * 101]);
    sender.finish().failure(0, &["is full", "0 messages sent"]);
}

#[test]
#[ignore = "needs unshare and mount"]
fn a_sender_says_that_it_waits_for_a_full_disk_and_waits_no_longer_than_its_timeout() {
    let site = Site::start();
    let mut sender = site.send_on_small_disk(r#"exec "$@" --timeout 1s"#, &numbered(100_000));
    sender.finish().failure(1, &["waiting up to 1s for space", "is full", "has stored"]);
}

#[test]
#[ignore = "needs unshare and mount"]
fn more_than_the_disk_holds_gets_through_to_a_listener_that_keeps_up() {
    let (site, lines) = (Site::start(), numbered(100_000));
    let mut listener = site.listen("l", "--count 100000");
    site.send_on_small_disk(r#"exec "$@""#, &lines).finish().success();
    assert!(listener.finish().success() == lines);
}

#[test]
fn a_ledger_in_use_can_be_read_by_anyone_and_changed_by_nobody_else() {
    let site = Site::start();
    let _listener = site.listen("near", "");
    let _sender = site.send("--listener near --listener far", "one\ntwo\n");
    site.wait_for_debts(&[("far", 2), ("near", 0)]);
    for line in [
        "bus pub A x --certified desk --ledger desk",
        "bus sub A --certified near --ledger near",
        "bus ledger desk --remove-listener far",
        "log repair desk",
    ] {
        run(&mut site.command(line)).failure(1, &["in use", "stop that"]);
    }

    let id = site.ledger("desk")["ledgerId"].as_str().unwrap().to_owned();
    assert_eq!(site.ledger("near")["senders"][0]["confirmedTo"], 2);
    for (line, wanted) in [
        ("bus ledger desk", &["sender desk", "messages 1 to 2", "far 2 1", "near 0 3"][..]),
        ("bus ledger near", &["listener near", &format!("desk {id} 2")]),
        ("log verify desk", &["messages 2", "damage none"]),
        ("log verify near", &["messages 0", "damage none"]),
        ("log dump desk", &["A desk#1 one", "A desk#2 two"]),
        ("log dump near", &[&id]),
    ] {
        let printed = run(&mut site.command(line)).success();
        let words = Vec::from_iter(printed.split_whitespace()).join(" ");
        assert!(wanted.iter().all(|part| words.contains(part)), "{line}:\n{printed}");
    }
}

#[test]
fn removing_a_listener_needs_no_node_and_frees_what_was_kept_for_it() {
    let mut site = Site::start();
    let mut sender = site.send("--listener gone --ledger-limit 8MiB", &numbered(50_000));
    site.wait_for_debts(&[("gone", 50_000)]);
    signal(sender.pid(), Signal::SIGKILL);
    sender.finish();
    site.node.stop(Signal::SIGTERM);

    let remove = |name| run(site.command("bus ledger desk --remove-listener").arg(name));
    remove("other").failure(1, &["no listener named \"other\"; it has gone"]);
    remove("gone").failure(0, &["removed gone, which was owed 50000 messages"]);
    let ledger = site.ledger("desk");
    assert!(
        ledger["listeners"] == json!([]) && ledger["bytes"].as_u64() < Some(2 << 20),
        "{ledger}"
    );
    site.node.start_again();
    site.send("", "more").finish().failure(0, &["no listener was registered"]);
}

#[test]
fn a_directory_that_is_not_the_right_ledger_is_named_for_what_it_is() {
    let site = Site::with("streams: [{name: s}]\nbus: {listen: 0}");
    site.node.run(&["pub", "s", "A", "x"]).success();
    site.collect("l", 0);
    fs::create_dir(site.path("empty")).unwrap();
    fs::write(site.path("file"), "").unwrap();
    let stream = site.node.log_path("s").display().to_string();
    for (line, code, named) in [
        ("bus ledger missing", 1, "cannot be opened"),
        ("bus ledger file", 1, "is a file"),
        ("bus ledger empty", 1, "no ledger yet"),
        ("bus ledger .", 1, "other files"),
        (&format!("bus ledger {stream}"), 1, "holds a stream"),
        ("bus ledger l --remove-listener l", 2, "give the sender's ledger"),
        ("bus pub A x --certified l --ledger l", 2, "is the ledger of listener"),
        ("bus sub A --certified m --ledger l", 2, "is the ledger of listener"),
        ("bus sub A --certified m --ledger .", 2, "other files"),
    ] {
        run(&mut site.command(line)).failure(code, &[named]);
    }
}

#[test]
fn options_that_need_or_conflict_with_certified_are_bad_usage() {
    let nowhere = Port::reserve();
    for (line, named) in [
        ("pub A x --ledger d", "--certified"),
        ("pub A x --listener l", "--certified"),
        ("pub A x --time-limit 1s", "--certified"),
        ("pub A x --ledger-limit 1GiB", "--certified"),
        ("sub A --ledger d", "--certified"),
        ("pub A x --certified s --origin o", "--origin"),
        ("pub A x --certified s --time-limit 5", "unit"),
        ("pub A x --certified s --ledger-limit 0", "at least"),
        ("pub A x --certified s --listener a..b", "a..b"),
        ("pub A x --certified *", "bad name"),
        ("pub _LOCAL.A x --certified s", "cannot be certified"),
        ("sub A --certified >", "bad name"),
    ] {
        run(tpo(&["bus"]).args(line.split(' ')).args(["--discovery", &nowhere.address()]))
            .failure(2, &[named]);
    }
}
