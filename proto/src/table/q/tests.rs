use super::*;

fn read(script: &str) -> Vec<String> {
    read_q_schema(script).unwrap().iter().map(|it| format!("{it:?}").replace('"', "")).collect()
}

#[test]
fn each_spelling_of_a_table_gives_the_same_columns() {
    for script in [
        "t:([]time:`timestamp$();sym:`symbol$();px:`float$();note:())",
        r#"t:([] time:"p"$(); sym:`$(); px:"F"$(); note:());"#,
        "t:([]`s#time:`timestamp$(); sym:`g#`symbol$(); px:`float$(); note:())",
        r#"t:flip `time`sym`px`note!"PSF*"$\:()"#,
        r#"t:flip (`time`sym`px`note)!"psf*"$\:()"#,
        r#"t:flip(`time`sym`px`note!"psf*"$\:())"#,
        "t:([]time:`timestamp$();sym:`int$())\nt:update `g#sym from update sym:`$(),px:`float$(),note:() from t",
        "#!/bin/q\r\n/ trades\r\n/\r\nnot q\r\n\\\r\nt:([]  // here\r\n\ttime:`timestamp$(); / when\r\n\r\n\
         // between\r\n  sym:`$();px:`float$();note:()\r\n  );\r\n\\\r\nanything",
    ] {
        let table = "t on t.{sym} {time: timestamp, sym: symbol, px: float64, note: any}";
        assert_eq!(read(script), [table], "{script}");
    }
}

#[test]
fn several_names_share_a_table_and_each_keeps_its_q_types() {
    let script = "a:b:([]t:`time$();m:`minute$()); c:update x:`byte$() from a";
    let columns = "t: timespan, m: timespan";
    let expected = [
        format!("a on a {{{columns}}}"),
        format!("b on b {{{columns}}}"),
        format!("c on c {{{columns}, x: uint8}}"),
    ];
    assert_eq!(read(script), expected);
    let letters = read_q_schema(script).unwrap()[2].columns().iter().map(Column::q_type).collect();
    assert_eq!(Some("tux".to_owned()), letters);
}

#[test]
fn any_other_line_is_refused_by_its_number() {
    let deep = format!("b:{}a", "(".repeat(100_000));
    for (second, line, reason) in [
        ("upd:insert", 2, "found insert"),
        ("\\l other.q", 2, r"found '\\'"),
        ("/ note\n.u.init[]", 3, "found .u.init"),
        ("b:([k:`int$()] v:`int$())", 2, "no keys"),
        ("b:([]x:`int$();\n y:`flaot$())", 3, "found `flaot"),
        ("b:([]x:`int$();\ny:`int$())", 2, "must be indented"),
        ("b:([]x:1 2 3)", 2, "found 1"),
        ("b:([]x:`int$();x:`int$())", 2, "used twice"),
        ("b:([]x:`int$()) upsert 1", 2, "found upsert"),
        (r#"b:flip `x`y!"J"$\:()"#, 2, "letter for each name"),
        ("b:update y from a", 2, "no column y"),
        ("b:update y:x+1 from a", 2, "found x"),
        (&deep, 2, "too deeply"),
    ] {
        let error = read_q_schema(&format!("a:([]x:`int$())\n{second}\n")).unwrap_err();
        assert!(error.line == line && error.reason.contains(reason), "{second:.50}: {error:?}");
    }
    assert!(read_q_schema("/ nothing").is_err());
}
