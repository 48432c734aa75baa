//! Checks the README and the manual against the program: their commands, options, keys and links.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::harness::{Node, Outcome, Process, run, tpo, wait_until};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const README: &str = include_str!("../../README.md");

/// What `tpo start` runs when it is given no file, but on free ports.
const DEFAULT_NODE: &str = "streams: [{name: default}]\nbus: {listen: 0}";

/// Whether `page` has `word`, other than as a part of a longer one.
fn mentions(page: &str, word: &str) -> bool {
    let is_joined = |it: char| it.is_alphanumeric() || it == '-';
    page.match_indices(word).any(|(at, _)| {
        !page[..at].ends_with(is_joined) && !page[at + word.len()..].starts_with(is_joined)
    })
}

/// Starts a shell command in the node's directory, with this build's `tpo` first on the path.
pub fn type_command(node: &Node, line: &str) -> Process {
    let programs = Path::new(env!("CARGO_BIN_EXE_tpo")).parent().unwrap();
    let mut shell = Command::new("sh");
    shell
        .args(["-c", &format!("exec {line}")])
        .env("PATH", format!("{}:{}", programs.display(), env::var("PATH").unwrap()))
        .env("TPO_DISCOVERY", node.address())
        .current_dir(node.config_path().parent().unwrap());
    Process::spawn(&mut shell, b"")
}

/// Types each line of the README's block that has `marker`, and gives what each one printed. A
/// subscriber gets its Ctrl-C after two messages.
fn follow_the_tour(marker: &str) -> Vec<String> {
    let node = Node::start(DEFAULT_NODE);
    let block = README.split("```").find(|it| it.starts_with("sh") && it.contains(marker)).unwrap();
    let (mut background, mut printed) = (Vec::new(), Vec::new());
    for line in block.lines().skip(1).map(|it| it.split(" #").next().unwrap().trim()) {
        let arguments = line.strip_prefix("tpo ").unwrap().trim_end_matches('&');
        let end = if arguments.starts_with("sub ") { "--count 2" } else { "" };
        let mut process = type_command(&node, &format!("tpo {arguments} {end}"));
        if line.ends_with('&') {
            wait_until("a responder", || !line.contains("reply") || !process.stderr().is_empty());
            background.push(process);
        } else {
            printed.push(process.finish().success());
        }
    }
    printed
}

#[test]
fn the_first_tour_publishes_replays_and_asks() {
    let [_, replay, answer, status] = &follow_the_tour("tpo bus request")[..] else { panic!() };
    assert!(replay.contains("IBM 231.4\n") && replay.contains("IBM 231.5\n"), "{replay}");
    assert_eq!(answer, "231.4\n");
    assert!(status.contains("default") && status.contains("running"), "{status}");
}

#[test]
fn the_second_tour_goes_from_a_table_to_a_filtered_live_view() {
    let printed = follow_the_tour("tpo sample").concat();
    assert_eq!(printed.matches(r#""sym":"IBM""#).count(), 2, "{printed}");
}

#[test]
fn the_readmes_file_starts_its_streams() {
    let yaml = README.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    assert_eq!(Node::start(yaml).stream("quotes")["state"], "running");
}

/// Types the commands of one of the tutorial's transcripts, and returns all that they printed.
/// A transcript has at most one background job at a time.
fn type_transcript(node: &Node, transcript: &str) -> String {
    let both_outputs = |outcome: Outcome| outcome.stderr.clone() + &outcome.success();
    let position = || node.stream("default")["positions"]["current"].as_u64().unwrap();
    let (mut job, mut printed) = (None::<Process>, String::new());
    for command in transcript.lines().filter_map(|it| it.strip_prefix("$ ")) {
        if let Some(command) = command.strip_suffix(" &") {
            let (before, process) = (position(), type_command(node, command));
            wait_until(command, || process.stderr().contains("subscribed") || position() > before);
            job = Some(process);
        } else if command == "wait" {
            printed += &both_outputs(job.take().unwrap().finish());
        } else if command == "kill $!" {
            printed += &job.take().unwrap().stderr();
        } else if command.contains("lots") {
            let outcome = type_command(node, command).finish();
            printed += &outcome.stderr;
            outcome.failure(1, &["refused"]);
        } else if command.starts_with("kill -9 ") {
            node.kill_worker("default");
        } else {
            printed += &both_outputs(type_command(node, command).finish());
        }
    }
    assert!(job.is_none(), "a job is left running:\n{transcript}");
    printed
}

/// The part of some output that is the same in every run. It leaves out times, `caught up` lines,
/// and the columns of a status row that follow a stream's state or a publisher's command. The lines are sorted, because
/// a background job's output can interleave with that of other commands.
fn stable_lines<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<Vec<&'a str>> {
    let stable_words = |line: &'a str| {
        let count = match line {
            _ if line.starts_with("default  ") => 2,
            _ if line.starts_with("tpo pub ") || line.starts_with("tpo import ") => 2,
            _ => usize::MAX,
        };
        let words = line.split_whitespace().take(count);
        Vec::from_iter(words.filter(|it| it.parse::<jiff::Timestamp>().is_err()))
    };
    let mut lines =
        Vec::from_iter(lines.filter(|it| !it.starts_with("caught up")).map(stable_words));
    lines.sort();
    lines
}

#[test]
fn the_tutorials_commands_print_what_it_shows() {
    let page = include_str!("../../docs/guides/tutorial.md");
    assert!(page.matches("```console\n").count() >= 10);
    let node = Node::start(DEFAULT_NODE);
    for block in page.split("```") {
        if let Some(yaml) = block.strip_prefix("yaml\n") {
            node.rewrite(yaml);
            node.run(&["reload"]).success();
        }
        let Some(transcript) = block.strip_prefix("console\n") else { continue };
        let shown = stable_lines(transcript.lines().filter(|it| !it.starts_with("$ ")));
        let type_it = || type_transcript(&node, transcript);
        if transcript.starts_with("$ tpo status") {
            // The status can still list a client that has just exited.
            wait_until(transcript, || stable_lines(type_it().lines()) == shown);
        } else {
            assert_eq!(stable_lines(type_it().lines()), shown, "{transcript}");
        }
    }
    assert_eq!(node.stream("default")["restarts"], 1);
}

#[test]
fn the_reference_has_every_command_and_option() {
    let page = include_str!("../../docs/reference/commands.md");
    let headings: String = page.lines().filter(|it| it.starts_with(['#', '|'])).collect();
    let (mut commands, mut missing, mut options) = (vec![Vec::<String>::new()], Vec::new(), 0);
    while let Some(command) = commands.pop() {
        let help = run(tpo(&[]).args(&command).arg("--help")).success();
        let verbs = help.split_once("Commands:\n").map_or("", |it| it.1);
        for line in
            verbs.lines().take_while(|it| !it.is_empty()).filter(|it| !it.starts_with("   "))
        {
            let verb = line.split_whitespace().next().unwrap();
            if verb != "help" {
                missing.extend((!mentions(&headings, verb)).then(|| format!("{command:?} {verb}")));
                commands.push([&command[..], &[verb.into()]].concat());
            }
        }
        for line in help.lines().filter(|it| it.starts_with("      --")) {
            let option = line.split_whitespace().next().unwrap();
            missing.extend((!mentions(page, option)).then(|| format!("{command:?} {option}")));
            options += 1;
        }
    }
    assert!(options > 100 && missing.is_empty(), "of {options}: {missing:#?}");
}

#[test]
fn the_reference_has_every_setting() {
    let page = include_str!("../../docs/reference/configuration.md");
    let code = Vec::from_iter(page.split('`').skip(1).step_by(2)).join(" ");
    let folder = tempfile::tempdir().unwrap();
    let sections = [
        "@",
        "discovery: @",
        "http: @",
        "tls: @",
        "jetstream: @",
        "defaults: @",
        "streams: [@]",
        "streams: [{name: s, retention: @}]",
        "streams: [{name: s, roll: @}]",
        "streams: [{name: s, tables: {t: @}}]",
        "streams: [{name: s, kdb: @}]",
        "streams: [{name: s, archive: @}]",
        "streams: [{name: s, silence: @}]",
        "bus: @",
        "bus: {routes: @}",
        "bus: {routes: {neighbours: [@]}}",
        "users: [@]",
        "users: [{name: u, tokenFile: token, bus: @}]",
    ];
    fs::write(folder.path().join("token"), "a-token-0123456789").unwrap();
    for section in sections {
        // A key that is like no other draws the list of those that are known.
        fs::write(folder.path().join("ems.yaml"), section.replace('@', "{zzz: 1}")).unwrap();
        let error = run(tpo(&["check", "ems.yaml"]).current_dir(&folder)).stderr;
        let keys = error.split_once("the keys here are ").expect(&error).1.trim().split(", ");
        let missing = Vec::from_iter(keys.filter(|key| !mentions(&code, key)));
        assert!(missing.is_empty(), "in {section}: {missing:?}");
    }
}

/// Every Markdown file under `docs/`, at any depth.
fn pages() -> Vec<PathBuf> {
    let (mut folders, mut pages) = (vec![Path::new(ROOT).join("docs")], Vec::new());
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()) {
            if path.is_dir() {
                folders.push(path);
            } else if path.extension() == Some("md".as_ref()) {
                pages.push(path);
            }
        }
    }
    assert!(pages.len() >= 25, "{pages:#?}");
    pages
}

fn from_root(page: &Path) -> &str {
    page.strip_prefix(ROOT).unwrap().to_str().unwrap()
}

#[test]
fn the_readme_lists_every_page() {
    for page in pages() {
        let link = format!("({})", from_root(&page));
        assert!(README.contains(&link), "no {link}");
    }
}

#[test]
fn every_rust_block_is_compiled_and_not_run() {
    let doctests = include_str!("../../src/manual.rs");
    let mut blocks = 0;
    for page in pages().into_iter().chain([Path::new(ROOT).join("README.md")]) {
        let (name, text) = (from_root(&page), fs::read_to_string(&page).unwrap());
        let attribute = format!("#[doc = include_str!(\"../{name}\")]");
        let tags = text.lines().filter_map(|it| it.trim_start().strip_prefix("```"));
        for tag in tags.filter(|it| it.starts_with("rust") || *it == "rs") {
            assert!(doctests.lines().any(|it| it == attribute), "add {name} to src/manual.rs");
            assert_eq!(tag, "rust,no_run", "in {name}");
            blocks += 1;
        }
    }
    assert!(blocks > 0);
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let text = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        text.replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
    };
    let tops = ["README.md", "CONTRIBUTING.md"].map(|it| Path::new(ROOT).join(it));
    let mut broken = Vec::new();
    for page in pages().into_iter().chain(tops) {
        let text = fs::read_to_string(&page).unwrap();
        let prose: String = text.split("```").step_by(2).collect();
        let links = prose.split("](").skip(1).map(|it| it.split(')').next().unwrap());
        for link in links.filter(|it| !it.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let text = fs::read_to_string(&target).unwrap_or_default();
            let has_heading = text.lines().any(|it| it.starts_with('#') && anchor(it) == heading);
            if !target.exists() || !(heading.is_empty() || has_heading) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
