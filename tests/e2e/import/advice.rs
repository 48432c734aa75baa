//! Each flag that an error advises gives the right result when it is followed.

use super::*;
use crate::manual::type_command;

const STREAM: &str = "streams: [{name: s, tables: {px: {columns: {sym: symbol, p: float64}}}}]";

/// A file, the flags that fail, the advice that the error must quote, the flags that follow it if they
/// are not that very text, and a part of the last message.
type Case = (&'static [u8], &'static str, &'static str, &'static str, &'static str);

const NINE_THIRTY: &str = r#""time":"2026-01-15T09:30:00.000000000Z""#;
const PRICE: &str = r#""p":1.5"#;
const TIMED: &str = "--topic T --time-field t";

const CASES: &[Case] = &[
    (b"sym,p\nA,1.5\n", "", "--topic 'TRADE.{sym}'", "", "TRADE.A"),
    (b"t,p\n0D09:30:00,1\n", TIMED, "--date", "--date 2026-01-15", NINE_THIRTY),
    (
        b"t,p\n34200,1\n",
        TIMED,
        "--time-format s --date DATE",
        "--time-format s --date 2026-01-15",
        NINE_THIRTY,
    ),
    (
        b"t,p\n34200,1\n",
        "--topic T --time-field t --time-format s",
        "--date",
        "--date 2026-01-15",
        NINE_THIRTY,
    ),
    (b"t,p\n2026011509,1\n", TIMED, "--time-format '%Y%m%d%H'", "", "2026-01-15T09:00:00"),
    (b"t,p\n46037.3958333333,1\n", TIMED, "--time-format excel", "", NINE_THIRTY),
    (
        b"t,p\n093000000000000,1\n",
        "--topic T --time-field t --date 2026-01-15",
        "--time-format '%H%M%S%9f'",
        "",
        NINE_THIRTY,
    ),
    (
        b"t,p\n15|1|26 09:30,1\n",
        TIMED,
        "--time-format",
        "--time-format '%d|%m|%y %H:%M'",
        NINE_THIRTY,
    ),
    (
        b"d,t\n20260115,93000\n",
        "--topic T --time-field d+t",
        "'%Y%m%d %H%M%S'",
        "--time-format '%Y%m%d %H%M%S'",
        NINE_THIRTY,
    ),
    (b"t,p\n01/02/2026,1\n", TIMED, "--date-order dmy", "", "2026-02-01T"),
    (
        b"t,p\n2026-11-01 01:30,1\n",
        "--topic T --time-field t --zone America/New_York",
        "--clock-change later",
        "",
        "T06:30",
    ),
    (
        b"t,p\n2026-01-15 09:30,1\n",
        "--topic T --speed 9",
        "--time-field",
        "--time-field t",
        NINE_THIRTY,
    ),
    (b"s;p\nA;1,500\n", "--topic T", "--decimal comma", "", PRICE),
    (b"s;x,p\nA;B,1.5\n", "--topic T", "--separator", "--separator ,", PRICE),
    (b"s p\nA 1.5\n", "--topic T", "--separator", "--separator ' '", PRICE),
    (b"order 1\nlot 2\n", "--topic T", "--header-line 1", "", r#""order 1":"lot 2""#),
    (b"A,1.5\n", "--topic T", "--columns", "--columns s,p", PRICE),
    (b"s,p\nA,1.5\n", "--topic T --columns x,p", "--header-line 1", "", PRICE),
    (
        b"s\tp\nA\t1.5\t3\n",
        "--topic T",
        "--header-line 1 --columns 's,p,column3'",
        "",
        r#""column3":3"#,
    ),
    (b"s,p\n,USD\nA,1.5\n", "--topic T", "--header-line 2 --columns 's,p'", "", PRICE),
    (
        b"p,p\nbid,ask\n1,1.5\n",
        "--topic T",
        "--header-line 2 and --columns",
        "--header-line 2 --columns b,p",
        PRICE,
    ),
    (b"When,,Deal\ns,v,p\nA,N,1.5\n", "--topic T", "--header-line", "--header-line 2", PRICE),
    (b"s,p\nA,1\n\"B,1.5\n", "--topic T", "--no-quotes", "", PRICE),
    (b"s,p\n\xe9,1\n", "--topic T", "--encoding", "--encoding windows-1252", "é"),
    (b"s,p\nA,n/a\n", "--topic T --types p=float", "--null", "--null n/a", r#""p":null"#),
    (b"s,p\nA\nB,1.5\n", "--topic T", "--rejects FILE", "", PRICE),
    (
        b"s,n,p\nA,1,1\nB,1,1.5\n",
        "--topic 'T.{s}' --dedup g --id-field n",
        "--per-topic",
        "",
        PRICE,
    ),
    (
        b"ticker,last\nA,1.5\n",
        "--table px",
        "--header-line 1 and --columns",
        "--header-line 1 --columns sym,p",
        PRICE,
    ),
    (
        br#"{"s":"A","last":"1.5"}"#,
        "--table px",
        "--columns NAME=PATH",
        "--columns sym=s,p=last",
        PRICE,
    ),
    (br#"{"data":{"sym":"A","p":"1.5"}}"#, "--table px", "--row PATH", "--row data", PRICE),
    (b"sym,p\nA,1.5%\n", "--table px", "--null", "--null 1.5%", r#""p":null"#),
];

#[test]
fn following_an_errors_advice_gives_the_right_message() {
    let node = Node::start(STREAM);
    for (text, flags, advice, followed, expected) in CASES {
        std::fs::write(node.config_path().with_file_name("a"), text).unwrap();
        let import =
            |more: &str| type_command(&node, &format!("tpo import s a {flags} {more}")).finish();
        let (before, error) = (count(&node), import("").stderr);
        assert!(error.contains(advice) && count(&node) == before, "wanted {advice} in {error}");
        import(if followed.is_empty() { advice } else { followed }).success();
        let last = call(&node, "sub s --last 1 --until-end --format json").success();
        assert!(last.contains(expected) && count(&node) > before, "{advice} gave {last}");
    }
}
