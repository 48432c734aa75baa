//! A file that is still being written, and imports that race for the same ids.

use super::*;

const HEAD: &str = "time,sym,price\n2026-01-15 09:30:00,ZZZ,101.45\n2026-01-15 09:30:01,ZZZ,10";
const REST: &str = "1.50\n2026-01-15 09:30:02,ZZZ,101.55\n";
const LINE: &str = "import s a.csv --topic T.{sym} --time-field time --dedup g";

#[test]
fn a_line_is_held_back_while_its_writer_has_the_file_open() {
    let node = node();
    let mut file = std::fs::File::create(node.config_path().with_file_name("a.csv")).unwrap();
    file.write_all(HEAD.as_bytes()).unwrap();
    says(call(&node, LINE), "still being written");
    file.write_all(REST.as_bytes()).unwrap();
    says(call(&node, LINE), "2 new, 1 duplicates");
    assert_eq!(stored(&node, "s", "/payload/price"), [101.45, 101.5, 101.55]);
}

#[test]
fn a_line_that_was_cut_unseen_is_published_whole_by_the_next_run_and_only_once() {
    let node = node();
    save(&node, "a.csv", HEAD);
    says(call(&node, LINE), "no line end");
    // With another time, or a price that does not begin so, it is another row.
    for (old, new) in [(":01,", ":03,"), ("101.50", "99.5")] {
        save(&node, "a.csv", &format!("{HEAD}{REST}").replace(old, new));
        call(&node, LINE).failure(1, &["line 3", "differs"]);
    }
    save(&node, "a.csv", &format!("{HEAD}{REST}"));
    says(call(&node, LINE), "price is Float(101.5), and was Float(10.0)");
    says(call(&node, LINE), "0 new, 3 duplicates");
    assert_eq!(stored(&node, "s", "/payload/price"), [101.45, 10.0, 101.5, 101.55]);
}

#[test]
fn only_a_line_that_had_no_end_may_change_and_it_may_turn_integers_into_floats() {
    let (node, line) = (node(), "import s a.csv --topic T --dedup g");
    let import = |text: &str| {
        save(&node, "a.csv", text);
        call(&node, line)
    };
    says(import("s,p\nA,100\nB,10"), "2 new");
    says(import("s,p\nA,100\nB,10\nC,1"), "1 new, 2 duplicates");
    for counts in ["2 new, 2 duplicates", "0 new, 4 duplicates"] {
        says(import("s,p\nA,100\nB,10\nC,1.5\nD,3\n"), counts);
    }
    import("s,p\nA,100\nB,10\nC,1.5\nD,35\n").failure(1, &["line 5", "differs"]);
    assert_eq!(stored(&node, "s", "/payload/s"), ["A", "B", "C", "C", "D"]);
}

/// Starts an import that has read the group's watermarks, and waits for more rows on its pipe.
fn waiting_import(node: &Node) -> (Process, std::io::PipeWriter) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let line = "import s - --topic T --dedup g --id-field n";
    let import = Process::spawn_with(&mut command(node, line), Stdio::from(reader));
    writer.write_all(b"n,p\n1,5\n").unwrap();
    wait_until("its first row", || count(node) == 1);
    (import, writer)
}

#[test]
fn an_import_that_loses_a_race_for_an_id_still_compares_its_row() {
    let rows = |odd| {
        String::from_iter((2..60).map(|id| format!("{id},{}\n", if id == odd { 6 } else { 5 })))
    };
    for odd in [0, 40] {
        let node = node();
        let (mut slow, mut pipe) = waiting_import(&node);
        save(&node, "a.csv", &format!("n,p\n{}", rows(0)));
        says(call(&node, "import s a.csv --topic T --dedup g --id-field n"), "58 new");
        pipe.write_all(rows(odd).as_bytes()).unwrap();
        drop(pipe);
        match odd {
            0 => {
                assert_eq!(slow.finish().stderr, "59 messages acknowledged: 1 new, 58 duplicates\n")
            }
            _ => slow.finish().failure(1, &["line 41", "position 40: p is Int(6), and was Int(5)"]),
        }
    }
}
