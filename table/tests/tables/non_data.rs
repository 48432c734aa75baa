//! Lines that are not data are left out with a note, and a row is never mistaken for one.

use super::*;

const BY_TIME: &str = "time,sym,price,size\n093000111,ZZZ,1.5,1\n100001222,YYY,2.5,2\n";
const BY_SYM: &str = "sym,venue,price,size\nZZZ,N,1.5,1\nYYY,P,2.5,2\n";

/// Reads it as a file, as a pipe, and with every column as text, which fits any line.
#[track_caller]
fn has_prices(text: &str, prices: &[f64], note: &str) {
    for is_pipe in [false, true] {
        let outcome = read_as(text.as_bytes(), &options(), is_pipe).noting(note);
        assert!(outcome.messages.iter().map(|it| it.id).eq(1..=prices.len() as u64));
        assert_eq!(
            outcome.column("price"),
            Vec::from_iter(prices.iter().map(|it| Value::from(*it)))
        );
    }
    let as_text = Options { types: "text,text,text,text".parse().unwrap(), ..options() };
    assert_eq!(read(text, &as_text).noting(note).good().len(), prices.len(), "{text}");
}

#[test]
fn trailers() {
    let anywhere = [
        "END,2,,\n",
        "END",
        "Total,,4,3\n",
        "(2 rows)\n",
        "\nCreated on: today,,,\nAll rights are reserved.\n",
    ];
    for trailer in anywhere {
        has_prices(&format!("{BY_SYM}{trailer}"), &[1.5, 2.5], "is a trailer");
    }
    for trailer in anywhere.into_iter().chain([
        "TRL,20260115,2,0\n",
        "Z,2,,\n",
        "Prices are delayed, by an hour\n",
    ]) {
        has_prices(&format!("{BY_TIME}{trailer}"), &[1.5, 2.5], "is a trailer");
    }
}

#[test]
fn a_last_row_that_is_odd_or_broken_is_no_trailer() {
    for (table, last) in [
        (BY_SYM, "END,N,3.5,3"),
        (BY_SYM, "END,N,3.5,"),
        (BY_SYM, "BRK B,,,"),
        (BY_TIME, "n/a,XXX,,"),
        (BY_TIME, "late,XXX,,"),
        (BY_TIME, ",XXX,3.5,"),
    ] {
        assert_eq!(read(format!("{table}{last}\n"), &options()).good().len(), 3, "{last}");
    }
    for (table, last) in [(BY_SYM, "XXX,N"), (BY_SYM, "Zed Holdings Inc,N,1"), (BY_TIME, "1000")] {
        read(format!("{table}{last}"), &options()).fails(&["line 4", "missing"]);
    }
    read(format!("{BY_TIME}END\n100002333,XXX,3.5,3\n"), &options()).fails(&["line 4", "missing"]);
}

#[test]
fn files_that_were_joined() {
    for table in [BY_TIME, BY_SYM] {
        let (header, rows) = table.split_once('\n').unwrap();
        for text in [
            table.repeat(2),
            format!("\u{feff}{table}").repeat(2),
            format!("Trades of the day\n{table}END,2,,\n").repeat(2),
            format!("{table}\"{}\"\r\n{rows}", header.replace(',', "\",\"")),
        ] {
            has_prices(&text, &[1.5, 2.5, 1.5, 2.5], "repeats the header");
        }
    }
    read("bid,ask\n1,2\nask,bid\n2,1\n", &options()).fails(&["line 3", "another order"]);
}

#[test]
fn a_header_of_several_levels_from_pandas() {
    let one =
        "Price,Close,Volume\nTicker,ZZZ,ZZZ\nDate,,\n2026-01-13,10.5,1200\n2026-01-14,10.75,1500\n";
    let first = Fields::new()
        .with("Date", time("2026-01-13T00:00Z"))
        .with("Close", 10.5)
        .with("Volume", 1200);
    assert_eq!(read(one, &options()).noting("line 3").good()[0].fields, first);
    let by_ticker =
        one.replacen("Price,Close,Volume\nTicker,ZZZ,ZZZ", "Ticker,ZZZ,ZZZ\nPrice,Close,Volume", 1);
    assert_eq!(read(by_ticker, &options()).good()[0].fields, first);
    let two = "Price,Close,Close,Low,Low\nTicker,YYY,ZZZ,YYY,ZZZ\nDate,,,,\n2026-01-13,1,2,3,4\n";
    assert_eq!(read(two, &options()).column("Low_YYY"), [3.into()]);
}

#[test]
fn any_other_line_of_names_is_refused_with_the_flags_that_skip_it() {
    let text = "sym,price\n,USD\nZZZ,1.5\n";
    read(text, &options()).fails(&["line 2", "--header-line 2 --columns 'sym,price'"]);
    let flags = Options { header_line: Some(2), columns: names("sym,price"), ..options() };
    assert_eq!(read(text, &flags).column("price"), [1.5.into()]);
    read("s,p\nZZZ,1.5\n", &Options { header_line: None, ..flags }).fails(&["--header-line 1"]);
    assert_eq!(read("s,p\nA,n/a\nB,3\n", &options()).good().len(), 2);
}

#[test]
fn a_last_line_is_held_back_only_while_its_file_grows() {
    let growing = Options { is_growing: true, ..options() };
    for (text, cut) in [
        ("s,p\nA,101.45\n", "A,10"),
        ("s,p\nA,101.45\n", "\"A\nB"),
        ("{\"p\":101.45}\n", "{\"p\":10"),
    ] {
        let outcome = read(format!("{text}{cut}"), &growing).noting("still being written");
        assert_eq!(outcome.column("p"), [101.45.into()]);
        assert_eq!(read(text, &growing).notes, [""; 0]);
    }
    assert_eq!(read("s,p\nA,101.45\nA,10", &options()).column("p")[1], 10.0.into());
}

#[test]
fn rows_that_only_resemble_other_lines_are_kept() {
    for (text, rows) in [
        ("name,price,vol\nApple,1.5,10\nBank of America Corp.,,\n", 2),
        ("code,price,vol\n7203,1.5,10\nEND,3.5,30\n", 2),
        ("code,bid,ask,last\n600519,1,2,3\nZZZ,,,3\nSUM,,,4\n", 3),
        ("2026\nyear,px\n2025,1\n2026,\n20,26\n2027,3\n", 4),
        ("a,b\nx,y\nab,\n", 2),
    ] {
        assert_eq!(read(text, &options()).good().len(), rows, "{text}");
    }
    let (text, flags) = (format!("{BY_SYM}END,,,3\n"), Options { no_trailer: true, ..options() });
    read(&text, &options()).noting("--no-trailer");
    assert_eq!(read(&text, &flags).good().len(), 3);
    let growing = Options { is_growing: true, ..options() };
    assert_eq!(read("{\"p\":1}\n{\"p\":2}", &growing).good().len(), 2);
    assert_eq!(read("{\"p\":1}\n{\"d\":{\"p\":2}", &growing).good().len(), 1);
}
