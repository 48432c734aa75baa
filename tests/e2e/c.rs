//! The C library, as `c/install.sh` installs it. Each program is built outside the checkout, against
//! the installed files alone, and most run under `AddressSanitizer` and `LeakSanitizer`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::bus::grants::write_secret;
use crate::harness::{Node, Process, is_alive, run, signal, tpo, wait_until};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/c");
const WARNINGS: &str = "-Wall -Wextra -Werror -Wpedantic";
const SANITIZERS: &str = "-fsanitize=address,leak,undefined -fno-sanitize-recover=all -g";

const NODE: &str = "
bus: {listen: 0}
streams:
  - name: s
  - name: tick
    tables:
      trade:
        columns: {time: timestamp, sym: symbol, price: 'decimal(18,4)', size: int32}
      types:
        columns: {'null': int8, bool: bool, int: int64, uint: uint64, float: float64, text: text,
          bytes: bytes, timestamp: timestamp, timespan: timespan, date: date,
          decimal: 'decimal(9,2)', uuid: uuid, list: list(int32), any: any}
";

/// A copy of the sources, and the library installed beside it.
struct Site(TempDir);

/// Runs a script that builds the library, which may take longer than a test's patience.
fn build_library(script: &str, argument: &Path) -> String {
    static BUILDING: Mutex<()> = Mutex::new(());
    let _alone = BUILDING.lock().unwrap_or_else(PoisonError::into_inner);
    let mut command = Command::new(Path::new(SOURCES).join(script));
    // Cargo describes this test's package in these, and build scripts would run again for that.
    let inherited = std::env::vars()
        .filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"));
    inherited.for_each(|(name, _)| _ = command.env_remove(name));
    let output = command.arg(argument).env("PROFILE", "dev").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

impl Site {
    fn empty() -> Self {
        let site = Self(TempDir::new().unwrap());
        site.shell(&format!("cp -r '{SOURCES}/examples' '{SOURCES}/tests' ."));
        site
    }

    fn new() -> Self {
        let site = Self::empty();
        build_library("install.sh", &site.path("usr"));
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    #[track_caller]
    fn shell(&self, script: &str) -> String {
        let mut command = Command::new("sh");
        command.args(["-e", "-c", script]).current_dir(self.0.path());
        run(command.env("PKG_CONFIG_PATH", self.path("usr/lib/pkgconfig"))).success()
    }

    /// Builds a source file against the shared library, and returns a command that runs it.
    #[track_caller]
    fn program(&self, source: &str, flags: &str, node: &Node) -> Command {
        let compiler = if source.ends_with(".cpp") { "g++ -std=c++17" } else { "gcc -std=c11" };
        let (name, library) = (format!("{source}.out"), "$(pkg-config --cflags --libs tpo)");
        self.shell(&format!(
            "test -e {name} || {compiler} {WARNINGS} {flags} -o {name} {source} {library}"
        ));
        let mut command = Command::new(self.path(&name));
        command.env("LD_LIBRARY_PATH", self.path("usr/lib")).env("TPO_DISCOVERY", node.address());
        command.env("ASAN_OPTIONS", "detect_leaks=1");
        command
    }
}

#[test]
#[ignore = "needs gcc, g++ and pkg-config"]
fn the_examples_come_through_worker_kills_with_each_tick_once() {
    const TICKS: u64 = 4000;
    let (site, node) = (Site::new(), Node::start(NODE));
    let mut board = Process::spawn(&mut site.program("examples/board.cpp", SANITIZERS, &node), b"");
    wait_until("the board", || !board.stdout().is_empty());
    let twins = ["A", "B"].map(|line| {
        let mut twin = site.program("examples/twin_feed.c", SANITIZERS, &node);
        Process::spawn(twin.args([line, &TICKS.to_string()]), b"")
    });
    let stored =
        || node.run(&["sub", "tick", "--from", "earliest", "--until-end", "--format", "json"]);
    for least in [100, 1000] {
        wait_until("some ticks", || stored().success().lines().count() >= least);
        assert!(twins.iter().all(|it| is_alive(it.pid())), "a twin ended before the kill");
        node.kill_worker("tick");
    }
    twins.into_iter().for_each(|mut it| assert!(it.finish().success().contains("3920 sent")));
    let rows = stored().success();
    let rows = rows.lines().map(|it| serde_json::from_str::<serde_json::Value>(it).unwrap());
    let mut ids = Vec::from_iter(rows.map(|it| it["id"].as_u64().unwrap()));
    ids.sort_unstable();
    assert_eq!(ids, Vec::from_iter(1..=TICKS));

    // The volumes and the trades of the last board that was printed, which has three symbols.
    let totals = |printed: &str| {
        let column = |from_end| {
            let cells = printed
                .lines()
                .rev()
                .take(3)
                .flat_map(|it| it.split_whitespace().nth_back(from_end));
            cells.flat_map(str::parse::<u64>).sum::<u64>()
        };
        (column(1), column(0))
    };
    wait_until("the last tick", || totals(&String::from_utf8_lossy(&board.stdout())).1 >= TICKS);
    signal(board.pid(), Signal::SIGINT);
    let printed = board.finish().success();
    assert_eq!(totals(&printed), (300 * TICKS, TICKS));
    let prices = printed.lines().rev().take(3).flat_map(|it| it.split_whitespace().nth(1));
    assert_eq!(Vec::from_iter(prices), ["212.74", "212.81", "212.88"]);
}

#[test]
#[ignore = "needs gcc, g++ and pkg-config"]
fn streams_the_bus_misuse_and_the_cpp_types_behave_as_the_header_says() {
    let site = Site::new();
    for source in ["streams.c", "bus.c", "misuse.c", "raii.cpp"] {
        let node = Node::start(NODE);
        // A child of a process with threads may find the sanitizer's own locks taken.
        let flags = if source == "misuse.c" { "" } else { SANITIZERS };
        let mut program = site.program(&format!("tests/{source}"), flags, &node);
        run(program.arg(site.path(&format!("{source}.ledger")))).success();
        if source == "raii.cpp" {
            let stored =
                node.run(&["sub", "s", "--from", "earliest", "--until-end", "--format", "raw"]);
            assert_eq!(stored.success(), "at exit\n");
        }
    }
}

#[test]
#[ignore = "needs gcc and pkg-config"]
fn an_archived_day_is_missing_from_a_range_unless_a_name_has_committed_it() {
    let (site, node) = (Site::new(), Node::start("streams: [{name: s, archive: {path: hdb}}]"));
    node.run(&["pub", "s", "A", "old"]).success();
    node.run(&["stream", "roll", "s"]).success();
    node.run(&["sub", "s", "--name", "n", "--until-end"]).success();
    node.run(&["pub", "s", "A", "new"]).success();
    crate::history::wait_for_archive(&node);
    node.run(&["stream", "trim", "s", "--before", "2200-01-01"]).success();
    run(&mut site.program("tests/archive.c", SANITIZERS, &node)).success();
}

#[test]
#[ignore = "needs gcc and pkg-config"]
fn it_signs_in_over_tls_and_leaves_its_host_alone() {
    let site = Site::new();
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let ([cert, key, token], secret) =
        (["cert", "key", "token"].map(|it| site.path(it)), "0123456789abcdef0123");
    fs::write(&cert, made.cert.pem()).unwrap();
    write_secret(&key, &made.signing_key.serialize_pem());
    write_secret(&token, secret);
    let yaml = format!(
        "streams: [{{name: s}}, {{name: stopped}}]\ntls: {{cert: {cert:?}, key: {key:?}}}\n\
         users: [{{name: feed, tokenFile: {token:?}, admin: true, publish: {{'*': ['>']}}}}]"
    );
    let signed = vec![("TPO_TOKEN", secret.to_owned()), ("TPO_CA", cert.display().to_string())];
    let node = Node::launch_closed(&yaml, tpo(&[]), signed.clone());
    run(node.command(&["stream", "stop", "stopped"]).envs(signed)).success();
    run(site.program("tests/host.c", "", &node).args([token, cert])).success();

    let declared = site.shell("grep -oP '\\btpo_\\w+(?=\\()' usr/include/tpo.h | sort -u");
    for listing in ["--dynamic usr/lib/libtpo.so", "--extern-only usr/lib/libtpo.a"] {
        let exported =
            site.shell(&format!("nm --defined-only {listing} | awk 'NF == 3 {{print $3}}' | sort"));
        assert_eq!(exported, declared);
    }
    assert!(site.shell("readelf --dynamic usr/lib/libtpo.so").contains("[libtpo.so.0]"));
}

#[test]
#[ignore = "needs gcc, g++, cmake and dpkg-dev"]
fn the_debian_packages_hold_all_that_cmake_needs() {
    let (site, node) = (Site::empty(), Node::start(NODE));
    let packages = build_library("build-deb.sh", &site.path("packages"));
    packages.lines().for_each(|it| _ = site.shell(&format!("dpkg-deb --extract '{it}' root")));
    assert!(
        site.shell("dpkg-deb --field packages/libtpo-dev_*.deb Depends").starts_with("libtpo0 (= ")
    );
    site.shell(&format!(
        "CFLAGS='{WARNINGS}' CXXFLAGS='{WARNINGS}' cmake -S root/usr/share/doc/libtpo-dev/examples \
         -B build -DCMAKE_PREFIX_PATH=\"$PWD/root/usr\"; cmake --build build"
    ));
    let fed = site.shell(&format!("TPO_DISCOVERY={} build/twin_feed A 3", node.address()));
    assert_eq!(fed, "line A: 3 sent, 3 new, 0 duplicates\n");
    let mut board = Command::new(site.path("build/board"));
    let board = Process::spawn(board.env("TPO_DISCOVERY", node.address()), b"");
    wait_until("a price", || String::from_utf8_lossy(&board.stdout()).contains("212.71"));
}
