//! A bad row is named by its line and its column, and harms no other.

use tp_proto::packed::{Packed, RowMeta};

use super::*;

#[test]
fn rows_of_the_wrong_width_or_with_stray_quotes() {
    for (row, cause) in [
        ("3,4", "column 3 (c): it is missing"),
        ("3,4,5,6", "column 4 is one too many"),
        ("3,\"4,5", "column 2 (b): its quote"),
        ("3,\"4\"x,5", "column 2 (b): its quote"),
    ] {
        for end in ["\n", "\r\n", "\r"] {
            let text = format!("a,b,c\n\n1,\"x\ny\",2\n{row}\n7,8,9\n0,1,2\n").replace('\n', end);
            let outcome = read(text, &options());
            outcome.fails(&["line 5", cause]);
            assert_eq!(Vec::from_iter(outcome.messages.iter().map(|it| it.id)), [1, 3, 4]);
        }
    }
    let open = "a,b\n1,2\n3,\"4\n5,6\n";
    read(open, &options()).fails(&["line 3", "quote"]);
    assert_eq!(read(open, &Options { no_quotes: true, ..options() }).column("b")[1], "\"4".into());
    read("a,b\n1,2,3\n4,5,6\n7,8,9\n", &options()).fails(&["line 2", "too many"]);
}

#[test]
fn a_topic_a_time_or_an_id_that_is_missing_or_unfit() {
    let (time_field, id_field) = (Some("t".into()), Some("n".into()));
    let flags =
        Options { topic: "{s}".parse().ok(), time_field, id_field, dedup: true, ..options() };
    let table = |row: &str| format!("s,t,n\nA,2026-01-15,5\n{row}\n");
    for (row, cause) in [
        (",2026-01-15,6", "(s): it is empty"),
        (&format!("{},2026-01-15,6", "x".repeat(256)), "255"),
        ("B,,6", "(t): it is empty"),
        ("B,2026-02-30,6", "(t): \"2026-02-30\" is not a time"),
        ("B,2026-01-15,-1", "(n): \"-1\" is no id"),
        ("B,2026-01-15,5", "--per-topic"),
    ] {
        read(table(row), &flags).fails(&["line 3", cause]);
    }
    assert_eq!(
        read(table("B,2026-01-15,5"), &Options { per_topic: true, ..flags }).good()[1].id,
        5
    );
}

#[test]
fn broken_json() {
    let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(32), "]".repeat(32));
    for (row, cause) in [
        (r#"{"a":"#, "not valid JSON"),
        ("[1]", "not a JSON object"),
        (r#"{"a":1,"a":2}"#, "twice"),
        (&deep, "nested"),
    ] {
        let outcome = read(format!("{{\"a\":1}}\n{row}\n{{\"a\":3}}"), &options());
        outcome.fails(&["line 2", cause]);
        assert_eq!(outcome.messages.len(), 2);
    }
    read("[{\"a\":1},\n{\"a\":2}", &options()).fails(&["line 2", "cut short"]);
    read("[{\"a\":1} {\"a\":2}]", &options()).fails(&["comma"]);
}

#[test]
fn what_is_no_table_says_what_it_is() {
    for (input, cause) in [
        (&b" \r\n"[..], "empty"),
        (b"\xd0\xcf\x11\xe0\xa1", "workbook"),
        (b"PK\x03\x04\x14\0", "zip"),
        (b"a,b,a\n1,2,3\n", "two columns are named \"a\""),
        (b"a;b,c\n1;2,3\n", "--separator"),
    ] {
        read(input, &options()).fails(&[cause]);
    }
    assert_eq!(read("a,b\n", &options()).good(), []);
    assert_eq!(read("[]", &options()).good(), []);
}

#[test]
fn a_row_has_a_bound() {
    let endless = io::Cursor::new("a,b\n1,2\n3,\"").chain(io::repeat(b'x'));
    let error =
        Schema::scan(TableFile::open(endless, &options()).unwrap(), &options()).unwrap_err();
    assert!(error.to_string().contains("line 3: the row is over 16 MiB"), "{error}");
}

#[test]
fn no_damage_causes_a_panic_and_a_short_pipe_reads_as_its_file_does() {
    let samples = [
        "sep=;\nT\nt;s;p\n15.01.2026 09:30;\"a\"\"é\";1.234,5\n2026.01.16D09:30:00.5;'=1;-2\n",
        "_position,_time,_topic,s,t,_other\n1,2026-01-15T09:30:00Z,A,\"\",1768469400,\"{\"\"x\"\":[1]}\"\n",
        "[{\"t\":1768469400.5,\"s\":\"é\\n\",\"p\":[1e3,{}]},\n{\"s\":true,\"t\":\"Jan 5, 2026\"}]",
    ];
    let flags = Options { topic: "A.{s}".parse().ok(), time_field: Some("t".into()), ..options() };
    let (mut random, marks) = (fastrand::Rng::with_seed(1), b"\"',;\t\r\n {}[]:.-+09e\\\0\xc3\xff");
    for sample in samples.into_iter().cycle().take(900) {
        let mut bytes = sample.as_bytes().to_vec();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            bytes.splice(
                at..at + random.usize(..2),
                random.choice(marks).copied().filter(|_| random.bool()),
            );
        }
        let [file, pipe] = [false, true].map(|is_pipe| read_as(&bytes, &flags, is_pipe));
        assert_eq!((file.messages, file.errors), (pipe.messages, pipe.errors));
    }
}

#[test]
fn the_short_cut_for_plain_rows_changes_nothing() {
    let row = |it: u32| {
        format!(
            "2026-01-15T09:30:0{it}.25Z,B.{it},-{it}0.5,{it}00,true,\"q r\",1/2/2026 04:30:0{it} PM\r\n"
        )
    };
    let rows: String = (1..6).map(row).collect();
    let (time_field, id_field, date_order) =
        (Some("t".into()), Some("n".into()), "dmy".parse().ok());
    let types = "time,text,float,int,bool,text,time".parse().unwrap();
    let flags = Options {
        topic: "A.{s}".parse().ok(),
        time_field,
        id_field,
        date_order,
        types,
        dedup: true,
        ..options()
    };
    // Naming a null sends every row the usual way.
    let usual = Options { nulls: vec!["never".into()], ..flags.clone() };
    let (mut random, marks) = (fastrand::Rng::with_seed(2), b"\"',;\t\r\n :.-+0069eZ\xe9");
    for turn in 0..1500 {
        let mut bytes = rows.replace(',', [",", ";"][turn % 2]).into_bytes();
        for _ in 0..turn % 5 {
            let at = random.usize(..bytes.len());
            bytes.splice(
                at..at + random.usize(..2),
                random.choice(marks).copied().filter(|_| random.bool()),
            );
        }
        let bytes = [["t,s,p,n,b,q,u\n", "t;s;p;n;b;q;u\n"][turn % 2].as_bytes(), &bytes].concat();
        let [short, long] = [&flags, &usual].map(|it| read(&bytes, it));
        assert!(turn % 5 > 0 || short.messages.len() == 5);
        assert_eq!(
            (short.messages, short.errors),
            (long.messages, long.errors),
            "{}",
            bytes.escape_ascii()
        );
    }
}

#[test]
fn the_short_cut_for_the_usual_rows_of_a_table_changes_nothing() {
    let kinds =
        "time:timestamp sym:symbol absent:int8 p:decimal(9,2) n:int32 x:float64 b:bool t:text";
    let quick = into_table(kinds);
    let general = Options { nulls: vec!["never".into()], ..quick.clone() };
    let read = |bytes: &[u8], options: &Options| {
        let file = TableFile::open(std::io::Cursor::new(bytes.to_vec()), options).ok()?;
        let schema = Schema::from_first_rows(&file, options).ok()?;
        let mut messages = Messages::new(file, schema, options, 1000).ok()?;
        let (mut all, mut bad, mut usual) = (Packed::default(), Vec::new(), 0);
        loop {
            usual += messages.read_usual(&mut all);
            match messages.read().ok()? {
                Next::Message => {
                    let tp_table::import::Message { line, topic, id, time, payload } =
                        messages.message();
                    all.push(topic, payload, RowMeta { line: *line, id: Some(*id), time: *time });
                }
                Next::Bad(row) => bad.push(row.to_string()),
                _ => break,
            }
        }
        let all = Vec::from_iter((0..all.len()).map(|it| all.get(it)));
        Some((format!("{all:?} {bad:?}"), usual))
    };
    let row = |it| {
        format!("2026-01-15T09:30:0{it}.25Z,B.{it},-{it}0.5,12345678{it},1.5,true,\"q r\"\r\n")
    };
    let rows = String::from_iter((1..5).map(row)) + ",F,,,,,long enough text\n,,,,,,\n";
    let (mut random, marks) = (fastrand::Rng::with_seed(3), b"\"',;\t\r\n :.-+0069eZ%\x7f");
    for turn in 0..2000 {
        let mut bytes = rows.clone().into_bytes();
        for _ in 0..turn % 4 {
            let at = random.usize(..bytes.len());
            let mark = random.choice(marks).copied().filter(|_| random.bool());
            bytes.splice(at..at + random.usize(..2), mark);
        }
        let bytes = [b"time,sym,p,n,x,b,t\n", &bytes[..]].concat();
        let [short, long] = [&quick, &general].map(|it| read(&bytes, it).unzip());
        assert!(turn % 4 > 0 || (short.1, long.1) == (Some(5), Some(0)), "{short:?}");
        assert_eq!(short.0, long.0, "{}", bytes.escape_ascii());
    }
}

#[test]
fn a_row_that_is_rejected_decides_no_type() {
    let (time_field, id_field) = (Some("t".into()), Some("n".into()));
    let types = "q=int".parse().unwrap();
    let flags = Options {
        topic: "{s}".parse().ok(),
        time_field,
        id_field,
        types,
        dedup: true,
        ..options()
    };
    for bad in [
        ",2026-01-15,6,1",
        "B,never,6,1",
        "B,2026-01-15,x,1",
        "B,2026-01-15,4,1",
        "B,2026-01-15,6,x",
    ] {
        let outcome = read(format!("s,t,n,q,p\nA,2026-01-15,5,1,1.5\n{bad},word\n"), &flags);
        assert_eq!(outcome.errors.len(), 1, "{outcome:?}");
        let fields = &outcome.messages[0].fields;
        assert_eq!(
            (fields.get("n"), fields.get("p")),
            (Some(&5.into()), Some(&1.5.into())),
            "{bad}"
        );
    }
}

#[test]
fn too_many_columns_are_refused_whatever_the_separator() {
    let table = |count: usize, mark: &str| {
        let names = Vec::from_iter((0..count).map(|it| format!("c{it}"))).join(mark);
        format!("{names}\n{}\n", vec!["1"; count].join(mark))
    };
    assert_eq!(read(table(16_384, ","), &options()).good()[0].fields.len(), 16_384);
    for mark in [",", "\t"] {
        read(table(16_385, mark), &options()).fails(&["line 1", "over 16384 columns"]);
    }
}

#[test]
fn lines_with_no_separator_are_one_column_only_if_they_look_it() {
    for text in [
        "Count: 2\n093000100NZZZ    0000201500000500\n093000200PZZZ    0000201600000100\n",
        "Trades\n093000100NZZZ    0000201500000500\n093000200PZZZ    0000201600000100\n",
        "time sym price\n2026-01-15 09:30:00 ZZZ 1.5\n",
        "sym    price\nZZZ      1.5\n",
        "sym~price\nZZZ~1.5\n",
    ] {
        read(text, &options()).fails(&["no separator was found"]);
        assert!(!read(text, &Options { header_line: Some(1), ..options() }).good().is_empty());
    }
    for text in [
        "price\n1.5\n2\n",
        "Trade Time\n2026-01-15 09:30:00\n2026-01-15 09:30:01\n",
        "symbol\nZZZ   260116C00150000\nYYYY  260116P00150000\n",
        "Company Name\nZed Holdings Inc\nFund 500\n",
    ] {
        assert_eq!(read(text, &options()).good().len(), 2, "{text}");
    }
}
