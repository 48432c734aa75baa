//! `tpo import --table`, the table that `--dry-run` suggests, and `tpo pub --json`.

use std::fs;

use super::*;

fn write(node: &Node, name: &str, text: &str) -> String {
    let path = node.config_path().with_file_name(name);
    fs::write(&path, text).unwrap();
    path.to_str().unwrap().to_owned()
}

#[test]
fn the_table_that_a_dry_run_prints_takes_the_file_once_in_under_40_bytes_a_row() {
    let node = Node::start("streams: []");
    let file = write(&node, "trade.csv", &node.run(&["sample", "--rows", "50000"]).success());
    let shown = node
        .run(&["import", "s", &file, "--dry-run", "--types", "price=decimal(18,4),size=int32"])
        .success();
    let block = &shown[shown.find("tables:\n").unwrap()..];
    let words = Vec::from_iter(block.split_whitespace()).join(" ");
    let columns =
        "time: timestamp seq: int64 sym: symbol price: decimal(18,4) size: int32 venue: symbol";
    assert_eq!(words, format!("tables: trade: topic: \"trade.{{sym}}\" columns: {columns}"));
    reload(&node, &format!("streams:\n- name: s\n  {}", block.replace('\n', "\n  ")));
    assert_eq!(node.run(&["tables", "s"]).success(), block);

    for counts in ["50000 new, 0 duplicates", "0 new, 50000 duplicates"] {
        let stderr = node.run(&["import", "s", &file, "--table", "trade", "--dedup", "g"]).stderr;
        assert!(stderr.ends_with(&format!("{counts}\n")) && !stderr.contains("note"), "{stderr}");
    }
    assert!(node.stream("s")["logBytes"].as_u64().unwrap() < 40 * 50_000);
    let first = node.run(&["sub", "s", "trade.BRK%2EB", "--from", "1", "--count", "1"]).success();
    let time = "2026-01-15T14:30:00.131408000Z";
    let fields = r#""seq":1,"sym":"BRK.B","price":"498.1800","size":700,"venue":"NYSE""#;
    assert_eq!(first, format!("1 {time} trade.BRK%2EB {{\"time\":\"{time}\",{fields}}}\n"));
    let unescaped = node.run(&["sub", "s", "trade.BRK.B", "--until-end"]).stderr;
    assert!(unescaped.contains("as in trade.BRK%2EB"), "{unescaped}");
    node.run(&["import", "s", &file, "--table", "quote"]).failure(2, &["its tables are trade"]);
}

#[test]
fn a_file_is_read_in_the_tables_types_and_a_bad_row_says_where() {
    let node = Node::start(&yaml("sym: symbol, price: 'decimal(6,2)', day: date, note: text", ""));
    let rows = "Day;PRICE;sym\n15.01.2026;1.234,5;007\n16.01.2026;0,125;F\n17.01.2026;-2;F\n";
    let (file, rejects) = (write(&node, "a.csv", rows), write(&node, "rejects.csv", ""));
    let import = |file: &str, more: &[&str]| {
        node.run(&[&["import", "s", file, "--table", "trade"], more].concat())
    };
    let fault = ["line 3, column 2 (PRICE)", "\"trade\"", "\"0,125\" does not fit", "decimal(6,2)"];
    import(&file, &["--dry-run"]).failure(1, &fault);
    import(&file, &[]).failure(1, &[&fault[..], &["1 row was published"]].concat());
    assert!(import(&file, &["--rejects", &rejects]).stderr.contains("absent, and so null: note"));
    let first = r#"{"sym":"007","price":"1234.50","day":"2026-01-15","note":null}"#;
    assert_eq!(
        payloads(&node, "s"),
        [first, first, r#"{"sym":"F","price":"-2.00","day":"2026-01-17","note":null}"#]
    );

    import(&write(&node, "b.csv", "sym,px\nF,1\n"), &[]).failure(2, &["has no column \"px\""]);
    // Without the table's types a misfit is found only on publishing, and the rows before it stay.
    let file = write(&node, "c.csv", "sym,price\nF,1.5\nF,0.125\n");
    let outcome = node.run(&["import", "s", &file, "--topic", "trade.{sym}"]);
    outcome.failure(1, &["line 3", "column \"price\": 0.125", "--table", "1 new"]);
}

#[test]
fn declared_types_are_fields_outside_tables_too() {
    let node = Node::start("streams: [{name: s}]");
    let id = "67e55044-10b1-426f-9247-bb680e5fe0c8";
    let file = write(&node, "a.csv", &format!("p,d,t,u\n1.5,2026-01-15,09:30,{id}\n"));
    let types = "p=decimal(18,4),d=date,t=timespan,u=uuid";
    node.run(&["import", "s", &file, "--topic", "A.{d}", "--types", types]).success();
    let expected =
        format!(r#"{{"p":"1.5000","d":"2026-01-15","t":"09:30:00.000000000","u":"{id}"}}"#);
    assert_eq!(payloads(&node, "s"), [expected]);
}

#[test]
fn pub_takes_json_objects_and_goes_on_past_those_that_are_refused() {
    let node = Node::start(&yaml("sym: symbol, price: float64, at: timestamp", ""));
    let lines = "\u{feff}{\"price\": 1, \"at\": \"2026-01-15T09:30:00-05:00\"}\r\n\r\n{\"price\": \"2\"}\n[3]\n{\"price\": \"NaN\"}\n";
    let outcome = node.run_with_input(&["pub", "s", "trade.F", "--json"], lines.as_bytes());
    let misfit = r#"message 3: table "trade", column "price": "2" does not fit"#;
    outcome
        .failure(1, &[misfit, "message 4: it is not a JSON object", "2 messages refused", "2 new"]);
    node.run(&["pub", "s", "trade.F", "231.4"]).failure(1, &["is not fields", "--json"]);
    node.run(&["pub", "s", "news", "--json", r#"{"a": [1, {"b": null}]}"#]).success();
    let expected = [
        r#"{"sym":"F","price":1.0,"at":"2026-01-15T14:30:00.000000000Z"}"#,
        r#"{"sym":"F","price":"NaN","at":null}"#,
        r#"{"a":[1,{"b":null}]}"#,
    ];
    assert_eq!(payloads(&node, "s"), expected);
}

#[test]
fn pub_rounds_no_number_and_turns_none_into_text() {
    let node = Node::start(&yaml("price: 'decimal(18,4)', size: int32, more: any", ""));
    let publish = |topic, json| node.run(&["pub", "s", topic, "--json", json]);
    for (column, number) in [("price", "231.44999999999999"), ("size", "1.0000000000000001")] {
        let outcome =
            node.run(&["pub", "s", "trade", "--json", &format!("{{\"{column}\":{number}}}")]);
        outcome
            .failure(1, &[&format!("table \"trade\", column \"{column}\": {number} does not fit")]);
    }
    publish("trade", r#"{"more":[1e400]}"#)
        .failure(1, &["column \"more\"", "every digit of 1e400"]);
    publish("news", r#"{"a":1e400}"#).failure(1, &["every digit of 1e400"]);
    publish("trade", r#"{"more":123456789012345678901234567890}"#).success();
    let more = r#""more":{"$decimal":"123456789012345678901234567890"}"#;
    assert_eq!(payloads(&node, "s"), [format!(r#"{{"price":null,"size":null,{more}}}"#)]);
}

#[test]
fn an_id_that_is_used_again_for_another_time_is_refused() {
    let node = Node::start(&yaml(TRADE, ""));
    let publish = |day| {
        let row = format!(r#"{{"time":"2026-01-{day}T10:00:00Z","price":1}}"#);
        node.run(&["pub", "s", "trade.F", "--json", "--dedup", "g", &row])
    };
    publish(15).success();
    publish(15).success();
    publish(16).failure(1, &["--trust-ids"]);
}
