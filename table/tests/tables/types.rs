//! A column has one type, and a question that the table leaves open names its flag.

use jiff::tz::TimeZone;

use super::*;

fn table(cells: &[&str]) -> String {
    cells.iter().fold("k\ta\n".into(), |text, cell| format!("{text}x\t{cell}\n"))
}

fn typed(types: &str) -> Options {
    Options { types: types.parse().unwrap(), ..options() }
}

#[test]
fn the_whole_column_decides() {
    let values = |cells| read(table(cells), &options()).column("a");
    assert_eq!(values(&["1", "", "-2"]), [1.into(), Value::Null, (-2).into()]);
    assert_eq!(values(&["1", "2.5", "-inf"]), [1.0, 2.5, f64::NEG_INFINITY].map(Value::from));
    assert_eq!(values(&["TRUE", "false"]), [true, false].map(Value::from));
    assert_eq!(values(&["18446744073709551615"]), [u64::MAX.into()]);
    assert_eq!(values(&["2026-01-15"]), [time("2026-01-15T00:00Z").into()]);
    assert_eq!(values(&["20260115", "1768469400"]), [20260115, 1768469400].map(Value::from));
}

#[test]
fn what_another_type_would_change_stays_text() {
    for cells in [
        &["007", "12"][..],
        &["18446744073709551616", "1"],
        &["9007199254740993", "0.5"],
        &["0.12345678901234567890123", "1"],
        &["+4915112345678"],
        &["68389E105"],
        &["192.168.100.200"],
        &["2026-01-15", "9999-12-31"],
        &["2026-01-15 09:30:00.1234567891"],
        &["09:30:00"],
        &["NA", "NULL", "None"],
    ] {
        let expected = Vec::from_iter(cells.iter().copied().map(Value::from));
        assert_eq!(read(table(cells), &options()).column("a"), expected);
    }
}

#[test]
fn a_stray_word_among_numbers_is_pointed_out_and_flags_settle_it() {
    let text = table(&["1.5", "n/a", "2"]);
    assert!(read(&text, &options()).notes[0].contains(r#""n/a" on line 3"#));
    read(&text, &typed("a=float")).fails(&["line 3, column 2 (a)", "n/a", "float"]);
    assert!(read(r#"[{"a":1},{"a":"x"},{"a":"y"}]"#, &options()).notes[0].contains("is text"));
    assert!(read(table(&["1.234.567"]), &options()).notes[0].contains("--decimal comma"));
    let nulls = Options { nulls: vec!["n/a".into()], ..options() };
    assert_eq!(read(&text, &nulls).column("a"), [1.5.into(), Value::Null, 2.0.into()]);
}

#[test]
fn types_override_every_guess_and_any_rounding_is_told() {
    assert_eq!(
        read(table(&["007", "12.0"]), &typed("A=int")).column("a"),
        [7, 12].map(Value::from)
    );
    assert_eq!(read(table(&["12"]), &typed("text,text")).column("a"), ["12".into()]);
    assert_eq!(read(table(&["[1]"]), &typed("a:json")).column("a"), [vec![Value::Int(1)].into()]);
    read(table(&["1.5"]), &typed("a=int")).fails(&["1.5", "int"]);
    let outcome = read(table(&["1", "0.12345678901234567890123"]), &typed("a=float"));
    assert!(outcome.notes[0].contains("rounded; the first is on line 3"), "{outcome:?}");
    read(table(&["1"]), &typed("b=int")).fails(&["--types", r#"the columns are "k", "a""#]);
    read(table(&["1"]), &typed("int")).fails(&["--types"]);
}

#[test]
fn a_pipe_is_typed_by_its_first_rows_and_a_later_misfit_is_bad() {
    for (late, cause) in [("2.5", "int"), ("007", "int"), ("1,234", "--decimal")] {
        let text = table(&[vec!["1"; 1500], vec![late, "3"]].concat());
        let outcome = read_as(text.as_bytes(), &options(), true);
        outcome.fails(&["line 1502, column 2 (a)", cause]);
        assert_eq!((outcome.messages.len(), outcome.messages[1500].id), (1501, 1502));
    }
    let text = table(&[vec!["1"; 1500], vec!["1.234"]].concat()).replace('\t', ";");
    read_as(text.as_bytes(), &typed("a=float"), true).fails(&["line 1502", "--decimal"]);
    let text = table(&[vec![""; 1500], vec!["2.5", "3"]].concat());
    assert_eq!(read_as(text.as_bytes(), &options(), true).column("a")[1501], 3.0.into());
}

#[test]
fn an_open_order_of_day_and_month_names_its_flag() {
    let text = table(&["01/02/2026"]);
    read(&text, &options()).fails(&["01/02/2026", "line 2", "--date-order"]);
    read(table(&["13/01/2026", "01/13/2026"]), &options()).fails(&["line 2", "line 3"]);
    for (order, day) in [("dmy", "2026-02-01T00:00Z"), ("mdy", "2026-01-02T00:00Z")] {
        let flags = Options { date_order: order.parse().ok(), ..options() };
        assert_eq!(read(&text, &flags).column("a"), [time(day).into()]);
    }
    assert_eq!(read(&text, &typed("a=text")).column("a"), ["01/02/2026".into()]);
}

#[test]
fn an_open_decimal_mark_names_its_flag() {
    for text in ["k;a\nx;1.234\n", "k;a\nx;1,234\n", "k,a\nx,\"1,234\"\n", "k;a\n1.5;1,5\n"] {
        read(text, &options()).fails(&["line 2", "--decimal"]);
    }
    assert_eq!(read("k,a\nx,1.234\n", &options()).column("a"), [1.234.into()]);
    for (mark, value) in [("point", Value::from(1.234)), ("comma", 1234.into())] {
        let flags = Options { decimal: mark.parse().ok(), ..options() };
        assert_eq!(read("k;a\nx;1.234\n", &flags).column("a"), [value]);
    }
}

#[test]
fn a_time_at_a_clock_change_names_its_flag() {
    let zoned = Options { zone: TimeZone::get("America/New_York").ok(), ..options() };
    let text = table(&["2026-11-01 01:30", "2026-03-08 02:30"]);
    read(&text, &zoned).fails(&["line 2", "--clock-change"]);
    for (choice, moments) in [
        ("earlier", ["2026-11-01T05:30Z", "2026-03-08T06:30Z"]),
        ("later", ["2026-11-01T06:30Z", "2026-03-08T07:30Z"]),
    ] {
        let flags = Options { clock_change: choice.parse().ok(), ..zoned.clone() };
        assert_eq!(read(&text, &flags).column("a"), moments.map(|it| time(it).into()));
    }
}

#[test]
fn a_date_and_a_time_of_day_can_be_two_columns() {
    let flags = Options { time_field: Some("date+time".into()), ..options() };
    let messages = read("date,time\n20260115,09:30:00.5\n", &flags).good();
    assert_eq!(messages[0].time, Some(time("2026-01-15T09:30:00.5Z")));
}

#[test]
fn json_keeps_its_strings_its_nesting_and_its_long_integers() {
    let text = r#"{"a":"12","b":[1,{"c":1.0}],"d":1,"e":123456789012345678901234567890}
                  {"d":2.5,"a":""}"#;
    let list = vec![1.into(), Value::from(Fields::new().with("c", 1.0))];
    let first = Fields::new().with("a", "12").with("b", list).with("d", 1.0);
    let expected = [
        first.with("e", "123456789012345678901234567890"),
        Fields::new().with("d", 2.5).with("a", ""),
    ];
    assert_eq!(
        Vec::from_iter(read(text, &options()).good().into_iter().map(|it| it.fields)),
        expected
    );
}

#[test]
fn a_value_fills_one_element_of_a_topic_reversibly() {
    let flags = Options { topic: "A.{a}.Z".parse().ok(), ..options() };
    let messages = read(table(&["BRK.B", "a b", "50%2E", "*>", "é\u{a0}x"]), &flags).good();
    let topics = Vec::from_iter(messages.iter().map(|it| &*it.topic));
    assert_eq!(topics, ["A.BRK%2EB.Z", "A.a%20b.Z", "A.50%252E.Z", "A.%2A%3E.Z", "A.é%C2%A0x.Z"]);
    for template in ["A.{", "A.{}", "A.}", "A.*", "A..{a}"] {
        assert!(template.parse::<tp_table::import::Template>().is_err(), "{template}");
    }
}

#[test]
fn numbers_as_people_write_them() {
    for (cell, value) in [
        ("$12.34", 12.34),
        ("-$1,234.50", -1234.5),
        ("$-0.5", -0.5),
        ("($12.34)", -12.34),
        ("$(1,200.00)", -1200.0),
        ("(12.5)", -12.5),
        ("1.234,5 €", 1234.5),
        ("£ 7.25", 7.25),
        ("₹12,34,567.5", 1_234_567.5),
        ("1 234 567,5", 1_234_567.5),
        ("1'234.5", 1234.5),
        ("0w", f64::INFINITY),
        ("-0w", f64::NEG_INFINITY),
    ] {
        assert_eq!(read(table(&[cell]), &options()).column("a"), [value.into()], "{cell}");
    }
    let nasdaq = "Date, Close/Last, Volume\n01/16/2026, $12.34, 1000\n01/15/2026, $12.1, 2000\n";
    let outcome = read(nasdaq, &options()).noting("without their $");
    assert_eq!(outcome.column("Close/Last"), [12.34, 12.1].map(Value::from));
    read(table(&["1.234 €", "2 €"]).replace('\t', ";"), &options()).fails(&["--decimal"]);
}

#[test]
fn two_currencies_are_never_one_column_of_numbers() {
    let text = table(&["$1.5", "€2.5"]);
    assert_eq!(
        read(&text, &options()).noting("€2.5").column("a"),
        ["$1.5", "€2.5"].map(Value::from)
    );
    read(&text, &typed("a=float")).fails(&["line 3", "another currency"]);
}

#[test]
fn the_nulls_and_infinities_of_q_are_text_only_among_text() {
    let values = |cells| read(table(cells), &options()).column("a");
    assert_eq!(values(&["0N", "5", "-0W"]), [Value::Null, 5.into(), (-i64::MAX).into()]);
    assert_eq!(values(&["0n", "0w", "1.5"]), [Value::Null, f64::INFINITY.into(), 1.5.into()]);
    assert_eq!(
        values(&["0Np", "2026.01.15D09:30"]),
        [Value::Null, time("2026-01-15T09:30Z").into()]
    );
    assert_eq!(values(&["0N", "0N"]), [Value::Null, Value::Null]);
    assert_eq!(values(&["0N", "ON"]), ["0N", "ON"].map(Value::from));
    let rows = read(table(&["0W", "0N"]), &into_table("k:text a:int32"));
    assert_eq!(rows.column("a"), [i32::MAX.into(), Value::Null]);
}

#[test]
fn a_column_that_looks_numeric_and_stays_text_draws_a_note() {
    for cells in [
        &["007", "012"][..],
        &["5%", "-1.5%"],
        &["1.2M", "300K"],
        &["USD 12", "USD 13"],
        &["R$12", "R$ 13"],
        &["101-16", "99-085"],
        &["(1)", "(2)"],
        &["12.5-", "3.5-"],
        &["1_000", "2_000"],
        &["1,2345", "12,3456,7890"],
        &["N/A", "N/A", "N/A", "1.5"],
    ] {
        let outcome = read(table(cells), &options()).noting(r#"column "a" is text"#);
        assert_eq!(outcome.column("a"), Vec::from_iter(cells.iter().copied().map(Value::from)));
    }
    read(r#"{"p":"1.50"}"#, &options()).noting("is a string");
    assert_eq!(read(table(&["ESZ6", "A1", "09:30:00"]), &options()).notes, [""; 0]);
}

#[test]
fn a_column_in_a_topic_keeps_its_spelling() {
    let flags = Options { topic: "T.{a}".parse().ok(), ..options() };
    for (cell, topic, value) in [
        ("TRUE", "T.TRUE", Value::from("TRUE")),
        ("NaN", "T.NaN", "NaN".into()),
        ("1E5", "T.1E5", "1E5".into()),
        ("0N", "T.0N", "0N".into()),
        ("1.50", "T.1%2E50", "1.50".into()),
        ("2026-01-16", "T.2026-01-16", "2026-01-16".into()),
        ("7203", "T.7203", 7203.into()),
        ("1.5", "T.1%2E5", 1.5.into()),
    ] {
        let message = &read(table(&[cell, cell]), &flags).good()[1];
        assert_eq!((&*message.topic, message.fields.get("a")), (topic, Some(&value)));
    }
}

#[test]
fn a_column_that_is_named_as_text_keeps_its_spaces_unless_the_header_has_them_too() {
    let (text, kept) = ("k|a\nx| O  \ny|    \nz|@ 4 \n", [" O  ", "    ", "@ 4 "].map(Value::from));
    assert_eq!(read(text, &typed("a=text")).column("a"), kept);
    assert_eq!(read(text, &into_table("k:text a:text")).column("a"), kept);
    let trimmed = ["O".into(), Value::Null, "@ 4".into()];
    assert_eq!(read(text, &options()).column("a"), trimmed);
    assert_eq!(read(text, &into_table("k:text a:symbol")).column("a"), trimmed);
    assert_eq!(read(text.replace('|', " | "), &typed("a=text")).column("a"), trimmed);
}
