//! What is exported reads back as the same messages.

use proptest::prelude::*;
use tp_table::{Exporter, MessageHeader};

use super::*;

fn export(mut exporter: Exporter, rows: &[Fields]) -> (String, Vec<String>) {
    let (mut out, mut notes) = (Vec::new(), Vec::new());
    let header =
        MessageHeader { position: Some(7), time: Timestamp::from_nanos(1), topic: "A.B%2E" };
    for fields in rows {
        notes.extend(exporter.write(&mut out, &header, fields).unwrap());
    }
    notes.extend(exporter.finish(&mut out).unwrap());
    (String::from_utf8(out).unwrap(), notes)
}

#[test]
fn formulas_are_escaped_unless_asked_and_numbers_never() {
    let rows = [Fields::new().with("=a", "=1+1").with("b", -5).with("c", -2.0).with("d", "@x")];
    let header = "7,1970-01-01T00:00:00.000000001Z,A.B%2E";
    let escaped = format!("_position,_time,_topic,'=a,b,c,d,_other\n{header},'=1+1,-5,-2.0,'@x,\n");
    assert_eq!(export(Exporter::new(Vec::new(), true), &rows).0, escaped);
    assert_eq!(export(Exporter::new(Vec::new(), false), &rows).0, escaped.replace('\'', ""));
    assert_eq!(
        read("a\n'=1\n", &Options { no_escape: true, ..options() }).column("a"),
        ["'=1".into()]
    );
}

#[test]
fn other_fields_are_kept_in_the_last_column_or_left_out_on_request_and_both_are_told() {
    let rows = [
        Fields::new().with("a", 1),
        Fields::new().with("a", 2).with("b", "x").with("c", Timestamp::from_nanos(5)),
    ];
    let (text, notes) = export(Exporter::new(Vec::new(), true), &rows);
    assert!(notes[1].contains("1 message had other fields") && notes[1].contains("_other"));
    assert!(read(text, &options()).good().into_iter().map(|it| it.fields).eq(rows.clone()));
    let (text, notes) = export(Exporter::new(vec!["b".into()], true), &rows);
    assert!(text.starts_with("_position,_time,_topic,b\n") && text.ends_with(",x\n"));
    assert!(notes[1].contains("2 messages") && notes[1].contains("left out"), "{notes:?}");
}

fn awkward_text() -> impl Strategy<Value = String> {
    let known = ["true", "NaN", "01/02/2026", "2026-01-15", "1,234", "007", "[1]", "\u{feff}"];
    prop_oneof![
        r#"[-'=+@ "\t\r\n,;.01eé]{0,5}"#,
        prop::sample::select(known.map(String::from).to_vec())
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 300, ..ProptestConfig::default() })]

    #[test]
    fn any_table_comes_back_the_same(rows in prop::collection::vec(
        (prop::option::of(awkward_text()), any::<Option<i64>>(), any::<f64>(), any::<Option<bool>>(), any::<i64>()),
        1..4,
    )) {
        let rows = Vec::from_iter(rows.into_iter().map(|(text, int, float, flag, nanos)| {
            let fields = Fields::new().with("-t", text).with("2", int).with("f", float);
            fields.with("b;c", flag).with("time", Timestamp::from_nanos(nanos))
        }));
        let (text, _) = export(Exporter::new(Vec::new(), true), &rows);
        let back = read(&text, &Options::default()).good();
        prop_assert!(back.iter().all(|it| it.topic == "A.B%2E" && it.time == Some(Timestamp::from_nanos(1))));
        prop_assert_eq!(Vec::from_iter(back.into_iter().map(|it| it.fields)), rows, "{}", text);
    }
}

#[test]
fn only_what_a_spreadsheet_could_run_is_escaped_and_that_is_told() {
    let cell = |text: &str| {
        let (csv, notes) =
            export(Exporter::new(vec!["a".into()], true), &[Fields::new().with("a", text)]);
        assert_eq!(read(&csv, &options()).column("a"), [text.into()]);
        (
            csv.replace('"', "").ends_with(&format!(",'{text}\n")),
            notes.iter().any(|it| it.contains("apostrophe")),
        )
    };
    for text in ["@", "@ 4 ", "@  I", "@F I", "-", "--", "+", "="] {
        assert_eq!(cell(text), (false, false), "{text}");
    }
    for text in ["@SUM(A1)", "@A1", "@N()", "@ SUM(1)", "-A1", "+1+1", " =A1", "=A", "\t1", "'@"] {
        assert_eq!(cell(text), (true, true), "{text}");
    }
    assert_eq!(read("a\n'@\n", &options()).column("a"), ["@".into()]);
}
