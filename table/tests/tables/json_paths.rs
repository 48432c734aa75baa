//! Flags reach into nested JSON, and Python's words for floats are numbers.

use super::*;

const CAPTURE: &str =
    r#"{"stream":"zzz@trade","data":{"s":"ZZZ","e":"trade","E":1767225600123,"t":7,"p":"1.50"}}"#;

fn flags(topic: &str, time: &str, id: &str) -> Options {
    Options {
        topic: topic.parse().ok(),
        time_field: Some(time.into()),
        id_field: Some(id.into()),
        ..options()
    }
}

#[test]
fn a_path_gives_the_header_and_adds_no_field() {
    let message = read(CAPTURE, &flags("T.{data.s}", "data.E", "data.t")).good().remove(0);
    assert_eq!(
        (&*message.topic, message.id, message.time),
        ("T.ZZZ", 7, Some(time("2026-01-01T00:00:00.123Z")))
    );
    assert_eq!(message.fields, read(CAPTURE, &options()).good()[0].fields);
    let odd = r#"{"a.b":{"c":[0,{"d":"X"}]},"t":[1767225600],"n":1}"#;
    assert_eq!(read(odd, &flags("{a.b.c[1].d}", "t.0", "n")).good()[0].topic, "X");
    read(CAPTURE, &flags("T.{data.x}", "data.E", "data.t")).fails(&["--topic", "data.x"]);
    read(format!("{CAPTURE}\n{{}}"), &flags("T", "data.E", "data.t")).fails(&["line 2", "data.E"]);
}

#[test]
fn a_nested_object_is_the_row_and_lines_without_one_are_counted() {
    let text = format!("{{\"result\":null}}\n{CAPTURE}\n");
    let inner = Options { row: Some("data".into()), ..flags("{stream}.{s}", "E", "t") };
    let message = read(&text, &inner).noting("line 1").good().remove(0);
    assert_eq!(
        (&*message.topic, message.fields.len(), message.fields.get("e")),
        ("zzz@trade.ZZZ", 5, Some(&"trade".into()))
    );
    read(&text, &Options { row: Some("date".into()), ..options() }).fails(&["--row", "date"]);
    read(format!("{text}{{\"data\":{{"), &inner).fails(&["line 3", "not valid JSON"]);
}

#[test]
fn each_object_of_a_nested_array_is_a_row() {
    let text = "{\"ts\":1767225600,\"data\":[{\"p\":1},{\"p\":2},3,{\"p\":4}]}\n{\"ts\":1767225601,\"data\":[{\"p\":5}]}";
    let flags = Options { row: Some("data".into()), time_field: Some("ts".into()), ..options() };
    for is_pipe in [false, true] {
        let outcome = read_as(text.as_bytes(), &flags, is_pipe);
        outcome.fails(&["line 1", "not a JSON object"]);
        assert!(
            outcome.messages.iter().all(|it| it.fields == Fields::new().with("p", it.id as i64))
        );
        let seconds = outcome
            .messages
            .iter()
            .map(|it| (it.id, it.time.unwrap().as_nanos() / 1_000_000_000 % 10));
        assert!(seconds.eq([(1, 0), (2, 0), (4, 0), (5, 1)]));
    }
}

#[test]
fn chosen_paths_fill_a_table_and_a_number_in_a_string_is_exact() {
    let table = into_table("time:timestamp sym:symbol price:decimal(30,20)");
    let flags = Options { columns: names("time=data.E,sym=data.s,price=data.p"), ..table.clone() };
    let price = "1.23456789012345678901";
    let message = read(CAPTURE.replace("1.50", price), &flags).good().remove(0);
    assert_eq!(
        (&*message.topic, message.fields.get("price")),
        ("t.ZZZ", Some(&Value::Decimal(price.parse().unwrap())))
    );
    read(CAPTURE.replace("1.50", &format!("{price}2")), &flags).fails(&["does not fit"]);
    read(CAPTURE, &table).fails(&["--columns NAME=PATH"]);
    read(CAPTURE, &Options { columns: names("sym=data.s,size=data.q"), ..options() })
        .noting("\"size\"");
}

#[test]
fn nan_and_infinity_as_python_writes_them() {
    let objects =
        [r#"{"NaN":"a NaN","bid":NaN,"l":[NaN]}"#, r#"{"bid":-Infinity}"#, r#"{"bid":Infinity}"#];
    let long = format!("{{\"pad\":\"{}\",\"bid\":NaN}}", "x".repeat(239));
    for text in [objects.join("\n") + "\n" + &long, format!("[{},{long}]", objects.join(","))] {
        for is_pipe in [false, true] {
            let messages = read_as(text.as_bytes(), &options(), is_pipe).good();
            let bids = messages.iter().map(|it| format!("{:?}", it.fields.get("bid").unwrap()));
            assert!(bids.eq(["Float(NaN)", "Float(-inf)", "Float(inf)", "Float(NaN)"]));
            assert_eq!(messages[0].fields.get("NaN"), Some(&"a NaN".into()));
        }
    }
    read(r#"{"bid":1NaN}"#, &options()).fails(&["not valid JSON"]);
}

#[test]
fn a_path_never_takes_the_value_of_another_key() {
    let flags = Options { columns: names("bid=b,t"), time_field: Some("T".into()), ..options() };
    let text = "{\"b\":1,\"B\":7,\"t\":5,\"T\":1767225600}\n{\"B\":9,\"t\":6,\"T\":1767225600}";
    let last = read(text, &flags).good().remove(1);
    assert_eq!(
        (last.fields, last.time),
        (Fields::new().with("t", 6), Some(time("2026-01-01T00:00Z")))
    );
    let flags = Options { row: Some("d".into()), columns: names("id"), ..options() };
    let text = "{\"id\":77,\"d\":{\"id\":1}}\n{\"id\":78,\"d\":{}}";
    assert_eq!(read(text, &flags).good()[1].fields, Fields::new());
}
