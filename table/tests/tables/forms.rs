//! However a table is saved, it gives the same messages.

use super::*;

const CLEAN: &str = "time,sym,price,size,note\n\
                     2026-01-15T09:30:00Z,IBM,231.45,1200,café\n\
                     2026-01-15T21:30:01.25Z,BRK.B,1231.5,300,\n\
                     2026-02-01T09:30:02Z,KO,-0.5,5,a b\n";
const TIMES: [&str; 3] =
    ["2026-01-15T09:30:00Z", "2026-01-15T21:30:01.25Z", "2026-02-01T09:30:02Z"];

fn flags() -> Options {
    let topic = Some("TRADE.{SYM}".parse().unwrap());
    Options { topic, time_field: Some("Time".into()), ..options() }
}

fn expected() -> Vec<Message> {
    let rows = [
        ("IBM", 231.45, 1200, Some("café")),
        ("BRK.B", 1231.5, 300, None),
        ("KO", -0.5, 5, Some("a b")),
    ];
    let topics = ["TRADE.IBM", "TRADE.BRK%2EB", "TRADE.KO"];
    let message = |index: usize| {
        let ((sym, price, size, note), time) = (rows[index], time(TIMES[index]));
        let fields = Fields::new().with("time", time).with("sym", sym).with("price", price);
        let fields = fields.with("size", size).with("note", note);
        Message { topic: topics[index].into(), id: index as u64 + 1, time: Some(time), fields }
    };
    (0..3).map(message).collect()
}

#[track_caller]
fn is_clean(input: impl AsRef<[u8]>, options: &Options) {
    for is_pipe in [false, true] {
        let outcome = read_as(input.as_ref(), options, is_pipe);
        let shown = String::from_utf8_lossy(input.as_ref());
        assert!(
            outcome.errors.is_empty() && outcome.messages == expected(),
            "{shown}\n{outcome:?}"
        );
    }
}

fn with_times(times: [&str; 3]) -> String {
    TIMES.iter().zip(times).fold(CLEAN.into(), |text, (old, new)| text.replace(old, new))
}

#[test]
fn line_ends_separators_quotes_spaces_and_empty_rows() {
    let quoted = CLEAN.lines().map(|it| format!("\"{}\"\n", it.replace(',', "\",\"")));
    let quoted: String = quoted.collect();
    for text in [
        CLEAN.into(),
        CLEAN.trim_end().into(),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "\n\n  \n\t\n,,,,\n"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace(',', " , "),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', ";"),
        CLEAN.replace(',', "|"),
        format!("sep=~\r\n{}", CLEAN.replace(',', "~")),
        quoted.trim_end().into(),
        quoted.replace(',', " , "),
    ] {
        is_clean(text, &flags());
    }
}

#[test]
fn what_is_above_the_header_is_left_out_with_a_note() {
    for title in ["Trades\n", "Trades,,,,\n,,,,\n", "[Q1]\nBy,desk 4\nOn,2026-02-02\n\n"] {
        is_clean(format!("{title}{CLEAN}"), &flags());
        let line = format!("header is on line {}", title.lines().count() + 1);
        assert!(read(format!("{title}{CLEAN}"), &flags()).notes[0].contains(&line));
    }
    assert_eq!(read(format!("\n\n{CLEAN}"), &flags()).notes, [""; 0]);
    is_clean(format!("a,b,c,d,\"e\n{CLEAN}"), &Options { header_line: Some(2), ..flags() });
}

#[test]
fn a_line_that_could_be_the_header_is_never_passed_over_on_a_guess() {
    for text in [
        &format!("When,,Deal,,Rest\n{CLEAN}"),
        "s,,p\nA,a,n/a\nB,b,3\n",
        "s,n\nA,1\nB,x,y\nC,x,y\nD,x,y\n",
    ] {
        read(text, &options()).fails(&["--header-line"]);
    }
    assert_eq!(
        read("Trades,May\ns,p,note\nA,1,\nB,2,\n", &options()).column("p"),
        [1.into(), 2.into()]
    );
}

#[test]
fn a_table_with_no_header_needs_its_columns_named() {
    let (header, rows) = CLEAN.split_once('\n').unwrap();
    read(rows, &flags()).fails(&["line 1", "--columns"]);
    is_clean(rows, &Options { columns: header.split(',').map(String::from).collect(), ..flags() });
}

#[test]
fn encodings_and_gzip() {
    let wide =
        |text: &str, order: fn(u16) -> [u8; 2]| Vec::from_iter(text.encode_utf16().flat_map(order));
    let marked = format!("\u{feff}{CLEAN}");
    for bytes in [
        marked.clone().into_bytes(),
        wide(&marked, u16::to_le_bytes),
        wide(&marked, u16::to_be_bytes),
    ] {
        is_clean(&bytes, &flags());
        is_clean([gzip(&bytes[..33]), gzip(&bytes[33..])].concat(), &flags());
    }

    read(&gzip(CLEAN.as_bytes())[..60], &flags()).fails(&["cannot read"]);
    is_clean(&marked, &named("windows-1250"));
    for (label, order) in
        [("utf-16le", u16::to_le_bytes as fn(_) -> _), ("utf-16be", u16::to_be_bytes)]
    {
        is_clean(wide(CLEAN, order), &named(label));
        for text in [CLEAN, "{\"a\":1}\n", "中\n1\n"] {
            read(wide(text, order), &options()).fails(&["line 1", "NUL", "--encoding"]);
        }
    }
}

fn named(label: &str) -> Options {
    Options { encoding: encoding_rs::Encoding::for_label(label.as_bytes()), ..flags() }
}

#[test]
fn a_legacy_encoding_must_be_named() {
    for (label, word) in [("cp1250", "Łódź"), ("cp1251", "Москва"), ("cp1252", "café")] {
        let named = Options { encoding: named(label).encoding, ..options() };
        let encode = |text: String| named.encoding.unwrap().encode(&text).0.into_owned();
        for text in [format!("a,b\n{word},1\n"), format!("\n{{\"a\":\"{word}\"}}")] {
            let bytes = encode(text);
            read(&bytes, &options()).fails(&["line 2", "not valid UTF-8", "--encoding"]);
            assert_eq!(read_as(&bytes, &named, true).column("a"), [word.into()]);
        }
        read(encode(format!("{word},b\nx,y\n")), &options()).fails(&["line 1", "--encoding"]);
    }
}

#[test]
fn a_replacement_character_is_data_only_in_utf8() {
    assert_eq!(read("a\n\u{fffd}\0\n", &options()).column("a"), ["\u{fffd}\0".into()]);
    for (bytes, encoding) in [
        (&b"\xff\xfea\0\n\0\0\xd8x\0\n\0"[..], None),
        (b"\xff\xfea\0\n\0x\0y", None),
        (b"\xef\xbb\xbfa\nx\xe9\n", None),
        (b"a\nx\x81\n", Some(encoding_rs::SHIFT_JIS)),
    ] {
        let outcome = read(bytes, &Options { encoding, ..options() });
        outcome.fails(&["line 2", "not valid", "--encoding"]);
        assert_eq!(outcome.messages, []);
    }
}

#[test]
fn decimal_commas_thousands_and_exponents() {
    let german = CLEAN.replace(',', ";").replace("231.", "231,").replace("0.5", "0,5");
    for text in [
        german.clone(),
        german.replace("1231", "1.231").replace("1200", "1.200"),
        german.replace("1231", "1\u{a0}231").replace(';', "\t"),
        CLEAN.replace("1231.5", "\"1,231.5\"").replace("1200", "\"1,200\""),
        CLEAN.replace("231.45", "2.3145E+02").replace("-0.5", "\u{2212}.5"),
    ] {
        is_clean(text, &flags());
    }
}

#[test]
fn spellings_of_times() {
    for times in [
        ["2026-01-15 09:30", "2026-01-15 21:30:01.250", "2026-02-01 09:30:02"],
        ["2026.01.15D09:30:00.000000000", "2026.01.15D21:30:01.250000000", "2026.02.01D09:30:02"],
        ["2026/01/15 9:30:00", "2026/1/15 21:30:01.25", "2026/2/1 9:30:02"],
        ["15/01/2026 09:30:00", "15/01/2026 21:30:01.25", "01/02/2026 09:30:02"],
        ["15.01.2026 09:30:00", "\"15.01.2026 21:30:01,25\"", "01.02.2026 09:30:02"],
        ["1/15/2026 9:30 AM", "1/15/2026 9:30:01.25 PM", "2/1/2026 9:30:02\u{202f}am"],
        ["15 Jan 2026 09:30", "15-JAN-2026 21:30:01.25", "\"February 1, 2026 09:30:02\""],
        ["20260115-09:30:00", "20260115T213001.25Z", "20260201093002"],
        [
            "2026-01-15 04:30-05:00",
            "2026-01-16T03:00:01.25+0530",
            "\"Sun, 01 Feb 2026 09:30:02 GMT\"",
        ],
        ["1768469400", "1768512601.25", "1769938202"],
        ["1768469400000", "1768512601250", "1769938202000"],
        ["1768469400000000", "1768512601250000", "1769938202000000"],
        ["1768469400000000000", "1768512601250000000", "1769938202000000000"],
    ] {
        is_clean(with_times(times), &flags());
    }
}

#[test]
fn times_that_need_a_flag() {
    let format = |text: &str| Options { time_format: Some(text.parse().unwrap()), ..flags() };
    let serial = with_times(["46037.3958333333", "46037.8958478009", "46054.3958564815"]);
    read(&serial, &flags()).fails(&["line 2, column 1 (time)", "--time-format"]);
    is_clean(&serial, &format("excel"));
    let short = with_times(["15/1/26 09:30:00", "15/1/26 21:30:01.25", "1/2/26 09:30:02"]);
    read(&short, &flags()).fails(&["--time-format"]);
    is_clean(&short, &format("%d/%m/%y %H:%M:%S%.f"));
    read(with_times(["2026-01-02"; 3]), &format("%Y-%d-%m %H:%M")).fails(&["--time-format"]);
    let local = with_times(["2026-01-15 04:30", "2026-01-15 16:30:01.25", "2026-02-01 09:30:02Z"]);
    is_clean(local, &Options { zone: jiff::tz::TimeZone::get("America/New_York").ok(), ..flags() });
}

#[test]
fn json_lines_and_arrays() {
    let objects = [
        r#"{"time":"2026-01-15T09:30:00Z","sym":"IBM","price":231.45,"size":1200,"note":"caf\u00e9"}"#,
        r#"{"time":1768512601250,"sym":"BRK.B","price":1231.5,"size":300,"note":null}"#,
        r#"{"time":"2026-02-01 09:30:02", "sym": "KO", "price": -5e-1, "size": 5, "note": "a b"}"#,
    ];
    let (lines, array) = (objects.join("\r\n\r\n"), format!("[{}]", objects.join(",")));
    let spread = |text: &str| text.replace('{', "{\n  ").replace(",\"", ",\n  \"");
    for text in [format!("\u{feff}{lines}"), spread(&lines), spread(&array), array] {
        is_clean(&text, &flags());
        is_clean(gzip(text.as_bytes()), &flags());
    }
}
