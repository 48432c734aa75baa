use tp_kdb::codec::Encoded;
use tp_kdb::request::Query::{self, *};
use tp_kdb::request::{Request, Subscription};

use crate::q::*;

fn query(message: &[u8]) -> Result<Query, String> {
    match Request::of(Encoded::whole(message).unwrap().value()) {
        Ok(Request::Query(query)) => Ok(query),
        Ok(update) => panic!("{update:?}"),
        Err(unknown) => Err(unknown.to_string()),
    }
}

fn names(text: &str) -> Option<Vec<String>> {
    (text != "*").then(|| text.split(' ').map(String::from).collect())
}

fn subscribe(tables: &str, syms: &str) -> Query {
    let (is_single, widens) = (tables != "*" && !tables.contains(' '), false);
    Subscribe(Subscription { tables: names(tables), syms: names(syms), is_single, widens })
}

#[test]
fn the_stock_subscribers_requests_are_known_whatever_their_spacing() {
    let log = List(vec![RecordCount, LogPath]);
    let recover = List(vec![subscribe("*", "*"), log.clone()]);
    let date = jiff::civil::date(2026, 1, 15);
    for (source, meaning) in [
        ("(.u.sub[`;`];`.u `i`L)", recover.clone()),
        ("(.u.sub[`;`];$[`m in key`.u;(`.u `m)\"`.u `i`L\";`.u `i`L])", recover.clone()),
        ("(.u.sub[`;`];(.u.i;.u.L))", recover),
        (".u.sub[`trade;`MSFT.O`IBM.N]", subscribe("trade", "MSFT.O IBM.N")),
        (".u.sub[`trade`quote;enlist`IBM]", subscribe("trade quote", "IBM")),
        (".u.sub[`trade;`$\"BTC-USD\"]", subscribe("trade", "BTC-USD")),
        (".u.sub[`a;`];.u.sub[`b;`]", Sequence(vec![subscribe("a", "*"), subscribe("b", "*")])),
        (".u`i`L", log),
        (".u.d", Day),
        (".u.t", Tables),
        ("tables[]", Tables),
        ("tables`.", Tables),
        (".u.endofday[]", EndOfDay),
        (".u.end 2026.01.15", End(Some(date))),
        (".u.end[.z.d]", End(None)),
        ("1b", Bool(true)),
        ("", Nil),
    ] {
        let spaced = ["(", ")", "[", "]", ";"]
            .iter()
            .fold(source.to_owned(), |text, mark| text.replace(mark, &format!(" {mark}\t")));
        assert_eq!(query(&string(source)), Ok(meaning.clone()), "{source}");
        assert_eq!(query(&string(format!(" {spaced}\n"))), Ok(meaning), "{spaced}");
    }
}

#[test]
fn a_call_may_name_its_function_by_a_string_or_a_symbol() {
    for (message, meaning) in [
        (call(".u.sub", [symbol("trade"), symbols(["A", "B"])]), subscribe("trade", "A B")),
        (call(".u.sub", [symbol(""), symbol("A")]), subscribe("*", "A")),
        (call(".u.sub", [string("trade"), string("")]), subscribe("trade", "*")),
        (symbols([".u.sub", "trade", ""]), subscribe("trade", "*")),
        (list([symbol(".u.endofday"), NIL.into()]), EndOfDay),
        (symbols([".u.endofday", ""]), EndOfDay),
        (symbol(".u.i"), RecordCount),
        (NIL.into(), Nil),
    ] {
        assert_eq!(query(&message), Ok(meaning));
    }
    let added = query(&call(".u.add", [symbol("t"), symbol("A")]));
    assert!(matches!(added, Ok(Subscribe(Subscription { widens: true, .. }))));
}

#[test]
fn the_functions_of_torq_and_pykx_are_known_by_their_words() {
    let sent = |source, arguments: &[&str]| {
        query(&list([lambda(source)].into_iter().chain(arguments.iter().map(symbol)))).unwrap()
    };
    assert_eq!(sent("{@[value;`tptype;`other]}", &[""]), Symbol("standard".into()));
    assert_eq!(sent("{ key  `.u.w }", &[""]), Tables);
    let Dictionary(details) = sent("{`schemalist`more!(x;y)}", &["trade", ""]) else { panic!() };
    let keys = Vec::from_iter(details.iter().map(|it| it.0));
    assert_eq!(keys, ["schemalist", "logfilelist", "rowcounts", "date"]);
    assert!(matches!(sent("{getdetails[]}", &[""]), List(six) if six.len() == 6));

    let probe = call("k){x:. x;`_pykx_ctx_marker}", [symbol(".q")]);
    assert_eq!(query(&probe), Ok(Symbol("_pykx_ctx_marker".into())));
    let probe = call("k){x:. x;`_pykx_ctx_marker}", [symbol(".other")]);
    assert_eq!(query(&probe), Ok(Undefined(".other".into())));
    assert_eq!(query(&call("key", [symbol(".q")])), Ok(Symbols(Vec::new())));
    assert_eq!(query(&string("@[{2<count .s};(::);{0b}]")), Ok(Bool(false)));
}

#[test]
fn any_other_request_is_refused_whole_and_quoted() {
    for source in
        ["select from trade", "2+2", "(.u.endofday[];exit 0)", ".u.sub[`trade]", ".u.w", "(`a"]
    {
        let error = query(&string(source)).unwrap_err();
        assert!(error.contains(&format!("\"{source}\"")), "{error}");
    }
    assert!(query(&string(".u.upd[`t;(`a;1)]")).unwrap_err().contains("send an update as a list"));
    assert!(query(&long(1)).unwrap_err().contains("an atom of type long"));
    for part in ["(", "a ", "a[", "[]"] {
        assert!(query(&string(format!("a{}", part.repeat(100_000)))).unwrap_err().len() < 400);
    }
    assert!(query(&string(" ".repeat(1 << 20) + "1b")).unwrap_err().contains("1 MiB"));
}
