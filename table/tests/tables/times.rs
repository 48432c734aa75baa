//! Times of day get their date from `--date`, and a number is a time only if it can mean one.

use jiff::tz::TimeZone;

use super::*;

fn flags(format: &str, date: &str) -> Options {
    Options {
        time_field: Some("t".into()),
        time_format: format.parse().ok(),
        date: date.parse().ok(),
        ..options()
    }
}

fn read_time(cell: &str, options: &Options) -> Outcome {
    read(format!("t\tp\n{cell}\t1\n"), options)
}

#[test]
fn a_time_of_day_has_the_date_that_is_given_and_is_refused_with_none() {
    for (cell, format, clock) in [
        ("09:30:00.25", "", "09:30:00.25"),
        ("9:30 PM", "", "21:30"),
        ("04:30:00-05:00", "", "09:30"),
        ("0D09:30:00.000000001", "", "09:30:00.000000001"),
        ("0 days 09:30:00", "", "09:30"),
        ("34200.001234567", "s", "09:30:00.001234567"),
        ("34200001", "ms", "09:30:00.001"),
        ("34200000001", "us", "09:30:00.000001"),
        ("34200000000001", "ns", "09:30:00.000000001"),
        ("093000111222333", "%H%M%S%f", "09:30:00.111222333"),
        ("13000111", "%H%M%S%3f", "01:30:00.111"),
        ("1500", "%H%M%S", "00:15"),
        ("930", "%H%M", "09:30"),
    ] {
        let expected = time(&format!("2026-01-15T{clock}Z"));
        assert_eq!(read_time(cell, &flags(format, "2026-01-15")).times(), [expected], "{cell}");
        read_time(cell, &flags(format, "")).fails(&["line 2", "--date"]);
    }
}

#[test]
fn a_time_of_day_is_on_the_wall_clock_even_on_a_day_when_that_changes() {
    let zoned =
        Options { zone: TimeZone::get("America/New_York").ok(), ..flags("s", "2026-03-08") };
    assert_eq!(read_time("34200", &zoned).times(), [time("2026-03-08T13:30Z")]);
    assert_eq!(read_time("1768469400", &zoned).times(), [time("2026-01-15T09:30Z")]);
}

#[test]
fn a_number_that_could_be_two_times_is_refused() {
    for (cell, format, date) in [
        ("2026011509", "", ""),
        ("2601150930", "", ""),
        ("2026011593000", "", ""),
        ("34200.5", "", "2026-01-15"),
        ("20260115", "", "2026-01-15"),
        ("3600000000", "", "2026-01-15"),
        ("093000111222333", "ns", ""),
        ("93000", "s", "2026-01-15"),
        ("13000111", "%H%M%S%f", "2026-01-15"),
        ("0930", "%H%M%S", "2026-01-15"),
        ("202601150930", "%Y%m%d%H%M%S", ""),
        ("093000111222", "%H%M%S%3f", "2026-01-15"),
    ] {
        read_time(cell, &flags(format, date)).fails(&["line 2", "--time-format"]);
    }
    assert_eq!(
        read_time("2026011509", &flags("%Y%m%d%H", "")).times(),
        [time("2026-01-15T09:00Z")]
    );
    assert_eq!(read_time("1122026", &flags("%m%d%Y", "")).times(), [time("2026-01-12T00:00Z")]);
}

#[test]
fn every_reading_that_is_offered_for_a_number_is_what_its_flags_give() {
    for cell in
        ["2026011509", "34200.001234567", "093000111222333", "93000", "46037.5", "473385600"]
    {
        let error = read_time(cell, &flags("", "")).errors.remove(0);
        for offer in error.split_once("; pass ").unwrap().1.split(", or ") {
            let (given, result) = offer.split_once(" for ").unwrap();
            let format = given.split(' ').nth(1).unwrap().trim_matches('\'');
            let (date, expected) = match given.ends_with("--date DATE") {
                true => ("2026-01-15", time(&format!("2026-01-15T{result}Z"))),
                false => ("", time(result)),
            };
            assert_eq!(read_time(cell, &flags(format, date)).times(), [expected], "{offer}");
        }
    }
}

#[test]
fn clocks_that_were_stored_as_integers_get_their_zeros_back() {
    let text = "date,time,price\n20260115,11500,1.5\n20260115,13000,1.6\n20260115,100000,1.75\n";
    let joined = |format| Options { time_field: Some("date+time".into()), ..flags(format, "") };
    let expected = ["01:15", "01:30", "10:00"].map(|it| time(&format!("2026-01-15T{it}Z")));
    assert_eq!(read(text, &joined("%Y%m%d %H%M%S")).times(), expected);
    read(text, &joined("")).fails(&["line 2", "'%Y%m%d %H%M%S'"]);
    let seconds = read("date,time\n20260115,34200\n", &joined("s"));
    assert_eq!(seconds.times(), [time("2026-01-15T09:30Z")]);
}

#[test]
fn a_tables_time_column_takes_the_headers_time_or_gives_it() {
    let table = into_table("time:timestamp p:int32").table;
    let expected = [Value::from(time("2026-01-15T09:30Z"))];
    for (text, field) in
        [("E,p\n1768469400,1\n", "E"), ("date,time,p\n2026.01.15,09:30:00,1\n", "date+time")]
    {
        let flags =
            Options { table: table.clone(), time_field: Some(field.into()), ..Options::default() };
        assert_eq!(read(text, &flags).column("time"), expected);
    }
    let from_q = Options { date: "2026-01-15".parse().ok(), ..into_table("time:timespan p:int32") };
    assert_eq!(read("time,p\n0D09:30:00,1\n", &from_q).times(), [time("2026-01-15T09:30Z")]);
}

#[test]
fn a_date_is_given_only_to_what_is_meant_as_a_time() {
    let text = "t,wait\n09:30:00,00:05:00\n";
    assert_eq!(read(text, &flags("", "2026-01-15")).column("wait"), ["00:05:00".into()]);
    let unnamed = Options { time_field: None, ..flags("", "2026-01-15") };
    assert_eq!(read(text, &unnamed).column("t"), [time("2026-01-15T09:30Z").into()]);
    assert_eq!(read_time("0", &flags("s", "")).times(), [time("1970-01-01T00:00Z")]);
    read_time("86401.5", &flags("s", "")).fails(&["--time-format"]);
}

#[test]
fn a_date_that_is_written_as_a_midnight_keeps_its_day() {
    let text = "d,t\n2026-01-15 00:00:00+09:00,09:30:00\n";
    let joined = Options { time_field: Some("d+t".into()), ..options() };
    read(text, &joined).fails(&["--zone"]);
    let in_tokyo = Options { zone: TimeZone::get("Asia/Tokyo").ok(), ..joined };
    assert_eq!(read(text, &in_tokyo).times(), [time("2026-01-15T00:30Z")]);
}
