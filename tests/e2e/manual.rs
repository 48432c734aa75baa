//! The README and the manual, held against the program.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::{Node, Process, run, tpo, wait_until};

const README: &str = include_str!("../../README.md");

/// Whether `page` has `word`, other than as a part of a longer one.
fn mentions(page: &str, word: &str) -> bool {
    let is_joined = |it: char| it.is_alphanumeric() || it == '-';
    page.match_indices(word).any(|(at, _)| {
        !page[..at].ends_with(is_joined) && !page[at + word.len()..].starts_with(is_joined)
    })
}

/// Types each line of the README's block that has `marker`, and gives what each one printed. A
/// subscriber gets its Ctrl-C after two messages.
fn follow_the_tour(marker: &str) -> Vec<String> {
    let node = Node::start("streams: [{name: default}]\nbus: {listen: 0}");
    let block = README.split("```").find(|it| it.starts_with("sh") && it.contains(marker)).unwrap();
    let (mut background, mut printed) = (Vec::new(), Vec::new());
    for line in block.lines().skip(1).map(|it| it.split(" #").next().unwrap().trim()) {
        let arguments = line.strip_prefix("tpo ").unwrap().trim_end_matches('&');
        let end = if arguments.starts_with("sub ") { "--count 2" } else { "" };
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("exec \"$0\" {arguments} {end}"), env!("CARGO_BIN_EXE_tpo")]);
        shell
            .env("TPO_DISCOVERY", node.address())
            .current_dir(node.config_path().parent().unwrap());
        let mut process = Process::spawn(&mut shell, b"");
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

fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs")).unwrap();
    docs.map(|it| it.unwrap().path()).filter(|it| it.extension() == Some("md".as_ref())).collect()
}

#[test]
fn the_readme_lists_every_page() {
    for page in pages() {
        let link = format!("(docs/{})", page.file_name().unwrap().display());
        assert!(README.contains(&link), "no {link}");
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let text = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        text.replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
    };
    let tops =
        ["README.md", "CONTRIBUTING.md"].map(|it| Path::new(env!("CARGO_MANIFEST_DIR")).join(it));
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
