//! Several files in one import, and files that are not text.

use super::*;

const TRADES: &str = "time,sym,price\n2026-01-15 09:30:01,A,1.5\n2026-01-15 09:30:03,A,1.75\n";
const QUOTES: &str =
    "at,sym,bid\n2026-01-15 09:30:00,A,1\n2026-01-15 09:30:01,A,2\n2026-01-15 09:30:30,A,3\n";
const BOTH: &str = "import s trades.csv quotes.csv --topic T.{sym} --topic Q.{sym} --time-field time --time-field at";

fn node_with_files() -> Node {
    let node = node();
    save(&node, "trades.csv", TRADES);
    save(&node, "quotes.csv", QUOTES);
    node
}

#[test]
fn files_follow_one_another_and_each_is_known_again() {
    let node = node_with_files();
    says(call(&node, &format!("{BOTH} --dedup g")), "5 new");
    save(&node, "trades.csv", &format!("{TRADES}2026-01-15 09:30:04,B,2.5\n"));
    assert_eq!(
        call(&node, &format!("{BOTH} --dedup g")).stderr,
        "6 messages acknowledged: 1 new, 5 duplicates\n"
    );
    assert_eq!(stored(&node, "s", "/topic"), ["T.A", "T.A", "Q.A", "Q.A", "Q.A", "T.B"]);
}

#[test]
fn with_speed_they_are_merged_on_one_clock() {
    let (node, began) = (node_with_files(), Instant::now());
    says(call(&node, &format!("{BOTH} --speed 60 --dedup g")), "5 new");
    assert!(began.elapsed() >= Duration::from_millis(500));
    assert_eq!(stored(&node, "s", "/topic"), ["Q.A", "T.A", "Q.A", "T.A", "Q.A"]);
    save(&node, "trades.csv", &TRADES.replace(":03,", ":00,"));
    says(
        call(&node, &format!("{BOTH} --speed 600")),
        "trades.csv: its times run backwards, first at line 3",
    );
}

#[test]
fn a_fault_in_any_file_or_flag_is_found_before_a_row_is_published() {
    let node = node_with_files();
    call(&node, &format!("{BOTH} --topic X")).failure(2, &["--topic is given 3 times"]);
    call(&node, &format!("{BOTH} --dedup g --origin o")).failure(2, &["an --origin of its own"]);
    call(&node, "import s trades.csv ./trades.csv --topic T").failure(2, &["the same file"]);
    call(&node, "import s trades.csv quotes.csv --topic T.{price}")
        .failure(2, &["quotes.csv", "price"]);
    save(&node, "quotes.csv", &format!("{QUOTES}never,A,4\n"));
    save(&node, "trades.csv", &TRADES.replace(",A,1.5", ",,1.5"));
    call(&node, &BOTH.replace("T.{sym}", "T"))
        .failure(1, &["quotes.csv: line 5", "0 rows were published"]);
    assert_eq!(count(&node), 0);
    says(call(&node, &format!("{BOTH} --rejects bad.csv")), "4 new");
    let rejects = std::fs::read_to_string(node.config_path().with_file_name("bad.csv")).unwrap();
    assert_eq!(rejects, "time,sym,price\n2026-01-15 09:30:01,,1.5\nat,sym,bid\nnever,A,4\n");
}

#[test]
fn files_that_share_ids_may_overlap_but_not_collide() {
    let node = node();
    let rows = |ids: std::ops::Range<u32>| {
        format!("n,p\n{}", String::from_iter(ids.map(|id| format!("{id},5\n"))))
    };
    save(&node, "a.csv", &rows(1..50));
    save(&node, "b.csv", &rows(30..9000));
    save(&node, "c.csv", &rows(8900..9010).replace("8950,5", "8950,6"));
    let line = "import s a.csv b.csv --topic T --dedup g --id-field n";
    assert_eq!(call(&node, line).stderr, "9019 messages acknowledged: 8999 new, 20 duplicates\n");
    call(&node, "import t b.csv c.csv --topic T --dedup g --id-field n")
        .failure(1, &["c.csv: line 52", "differs"]);
}

#[test]
fn an_export_as_parquet_or_arrow_comes_back_whole() {
    let table = "tables: {trade: {columns: {time: timestamp, seq: int64, sym: symbol, price: 'decimal(18,4)', size: int32, venue: symbol}}}";
    let node =
        Node::start(&format!("streams: [{{name: s, {table}}}, {{name: t, {table}}}, {{name: u}}]"));
    save(&node, "a.csv", &sample(10_000));
    call(&node, "import s a.csv --table trade").success();
    for (format, stream, flags) in [("parquet", "t", "--table trade"), ("arrow", "u", "")] {
        let file = std::fs::File::create(node.config_path().with_file_name(format)).unwrap();
        let mut export =
            command(&node, &format!("sub s --from earliest --until-end --format {format}"));
        assert!(export.stdout(file).status().unwrap().success());
        let line = format!("import {stream} {format} --dedup g {flags}");
        says(call(&node, &line), "10000 new");
        says(call(&node, &line), "10000 duplicates");
        for key in ["/topic", "/time", "/payload"] {
            assert!(stored(&node, stream, key) == stored(&node, "s", key), "{format} {key}");
        }
    }
}
