"""Declared tables: their rows by every route, and their types in each library."""

import asyncio
import json
import random
import struct
import subprocess
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import PATIENCE, stored

import tpo

PEER = Path(__file__).parents[2] / "target/debug/examples/rows_peer"
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
OTHERS = ["bool", "float32", "float64", "text", "symbol", "bytes", "uuid", "date", "timespan"]
OTHERS += ["timestamp", "decimal"]
TEXTS = ["", " ", "IBM", "007", "1.5", "true", "null", "NaN", "2026-01-15", "=A1", "'=A1", "[1]"]
TEXTS += ['a,"b";c', "two\r\nlines\n", "é😀", "\t", "-", "\\", "{}", " x", "\x1b"]
ROUTES = ["rust", "arrow", "pandas", "json", "import", "csv"]


def random_type(rng, may_be_any=True):
    kind = rng.choice([*INTEGERS, *OTHERS, "list", "list", *["any"] * 2 * may_be_any])
    if kind == "decimal":
        digits = rng.choice([1, 18, 38, rng.randint(1, 38)])
        return f"decimal({digits},{rng.randint(0, digits)})"
    return f"list({random_type(rng, False)})" if kind == "list" else kind


def random_value(rng, kind):
    def between(least, most):
        return rng.choice([least, most, max(least, 0), rng.randint(least, most)])

    name, _, arguments = kind.removesuffix(")").partition("(")
    if rng.random() < 0.2:
        return None
    if name in INTEGERS:
        bits, is_signed = int(name.lstrip("uint")), name[0] == "i"
        return between(-(2 ** (bits - 1)) * is_signed, 2 ** (bits - is_signed) - 1)
    if name.startswith("float"):
        code = "f" if name == "float32" else "d"
        number = struct.unpack(code, rng.randbytes(struct.calcsize(code)))[0]
        return rng.choice([number, number, -0.0, 231.5, float("-inf"), float("nan")])
    if name == "decimal":
        digits, scale = map(int, arguments.split(","))
        return Decimal(f"{between(1 - 10**digits, 10**digits - 1)}e-{scale}")
    if name == "timespan":
        nanos = between(1 - 2**63, 2**63 - 1)
        return tpo.Timespan(nanos) if nanos % 1000 else timedelta(microseconds=nanos // 1000)
    if name == "any":
        inner = random_value(rng, random_type(rng))
        return rng.choice([inner, inner, {"$date": inner}, {"a": inner, "b": [1, "x"]}])
    return {
        "bool": lambda: rng.random() < 0.5,
        "text": lambda: rng.choice(TEXTS),
        "symbol": lambda: rng.choice(TEXTS),
        "bytes": lambda: rng.randbytes(rng.randint(0, 5)),
        "uuid": lambda: UUID(int=between(0, 2**128 - 1)),
        "date": lambda: date.fromordinal(between(1, date.max.toordinal())),
        # pandas keeps the very least time for its null.
        "timestamp": lambda: tpo.Timestamp(between(1 - 2**63, 2**63 - 1)),
        "list": lambda: [random_value(rng, arguments) for _ in range(rng.randint(0, 3))],
    }[name]()


def streams(columns, names=("s",)):
    return [{"name": name, "tables": {"t": {"columns": columns}}} for name in names]


def copy_by_every_route(node, client):
    assert PEER.exists(), "run `cargo build --example rows_peer`"
    subprocess.run([PEER, "s", "rust"], env=node.environment, check=True, timeout=PATIENCE)
    with client.publisher("arrow") as publisher, client.read_batches("s", rows=7) as batches:
        for batch in batches:
            publisher.publish_table(pa.table(batch))
    with client.publisher("pandas") as publisher:
        publisher.publish_table(client.read("s", header=[]).to_pandas(), "t")

    def export(form):
        return node.run("sub", "s", "--from", "earliest", "--until-end", "--format", form)

    lines = export("json").split("\n")[:-1]
    payloads = [it.partition(',"payload":')[2][:-1] + "\n" for it in lines]
    for topic in sorted({json.loads(it)["topic"] for it in lines}):
        own = [
            it
            for it, line in zip(payloads, lines, strict=True)
            if json.loads(line)["topic"] == topic
        ]
        node.run("pub", "json", topic, "--json", input="".join(own))
    node.run("import", "import", "--table", "t", input="".join(payloads))
    node.run("import", "csv", "--table", "t", input=export("csv"))


@pytest.mark.parametrize("seed", range(12))
def test_random_rows_pass_through_every_route_unchanged(start, seed):
    rng = random.Random(seed)
    columns = {"n": "int64", "sym": "symbol", "time": "timestamp"}
    columns |= {f"c {it}": random_type(rng) for it in range(rng.randint(4, 20))}
    first = dict(list(columns.items())[: rng.randint(2, len(columns) - 1)])
    node = start(streams=streams(first))
    client, rows = tpo.Client(node.address), []
    with client.publisher("s") as publisher:
        for known in (first, columns):
            node.configure(streams=streams(known, ["s", *ROUTES]))
            node.run("reload")
            for _ in range(30):
                row = {name: random_value(rng, kind) for name, kind in known.items()}
                row |= {"n": len(rows), "sym": rng.choice(["F", "BRK.B", "é %"])}
                publisher.publish(tpo.topic("t.{sym}", sym=row["sym"]), row)
                rows.append({name: row.get(name) for name in columns})
    assert client.tables("s") == [tpo.Schema(name="t", topic="t.{sym}", columns=columns)]
    copy_by_every_route(node, client)
    for route in ["s", *ROUTES]:
        for row, copy in zip(
            rows, sorted(stored(client, route), key=lambda it: it["n"]), strict=True
        ):
            for name, value in row.items():
                # pandas has one value for NaN and null.
                is_merged = route == "pandas" and columns[name][:5] == "float" and value != value
                assert repr(copy[name]) == repr(None if is_merged else value), (
                    route,
                    columns[name],
                )


# Each type, a value, and the type in PyArrow, Polars and DuckDB.
DECLARED = [
    ("bool", True, pa.bool_(), pl.Boolean, "BOOLEAN"),
    ("int8", -1, pa.int8(), pl.Int8, "TINYINT"),
    ("int16", -1, pa.int16(), pl.Int16, "SMALLINT"),
    ("int32", -1, pa.int32(), pl.Int32, "INTEGER"),
    ("int64", -1, pa.int64(), pl.Int64, "BIGINT"),
    ("uint8", 1, pa.uint8(), pl.UInt8, "UTINYINT"),
    ("uint16", 1, pa.uint16(), pl.UInt16, "USMALLINT"),
    ("uint32", 1, pa.uint32(), pl.UInt32, "UINTEGER"),
    ("uint64", 1, pa.uint64(), pl.UInt64, "UBIGINT"),
    ("float32", 0.5, pa.float32(), pl.Float32, "FLOAT"),
    ("float64", 0.1, pa.float64(), pl.Float64, "DOUBLE"),
    ("decimal(18,4)", Decimal("0.1"), pa.decimal128(18, 4), pl.Decimal(18, 4), "DECIMAL(18,4)"),
    ("text", "a", pa.large_string(), pl.String, "VARCHAR"),
    ("symbol", "a", pa.dictionary(pa.int32(), pa.large_string()), pl.Categorical, "VARCHAR"),
    ("bytes", b"a", pa.large_binary(), pl.Binary, "BLOB"),
    ("uuid", UUID(int=7), pa.uuid(), None, "UUID"),
    ("date", date(2026, 1, 15), pa.date32(), pl.Date, "DATE"),
    ("timespan", timedelta(hours=9), pa.duration("ns"), pl.Duration("ns"), "INTERVAL"),
    (
        "timestamp",
        tpo.Timestamp(1000),
        pa.timestamp("ns", "UTC"),
        pl.Datetime("ns", "UTC"),
        "TIMESTAMPTZ_NS",
    ),
    ("list(int16)", [1, None], pa.large_list(pa.int16()), pl.List(pl.Int16), "SMALLINT[]"),
    ("any", 5, pa.json_(pa.large_string()), None, "JSON"),
]


def test_each_library_sees_the_declared_types_and_gives_them_back(start):
    columns = {f"c{index}": it[0] for index, it in enumerate(DECLARED)}
    client = tpo.Client(start(streams=streams(columns, "su")).address)
    row = dict(zip(columns, (it[1] for it in DECLARED), strict=True))
    for rows in ([], [{}], [row]):
        with client.publisher("s") as publisher:
            for it in rows:
                publisher.publish("t", it)
        table = client.read("s", header=[])
        assert pa.table(table).schema.types == [it[2] for it in DECLARED]
        assert [str(it) for it in duckdb.from_arrow(table).types] == [it[4] for it in DECLARED]
        for seen, declared in zip(pl.DataFrame(table).dtypes, DECLARED, strict=True):
            assert declared[3] in (None, seen), declared
    typed = client.read("s", header=[], fields=list(columns)[:-1])
    with client.publisher("u") as publisher:
        for source in (pl.DataFrame(typed), duckdb.from_arrow(typed)):
            publisher.publish_table(source, "t")
    assert stored(client, "u") == [dict.fromkeys(columns), row | {list(columns)[-1]: None}] * 2


def test_a_misfit_names_its_place_and_costs_no_other_row(start):
    client = tpo.Client(start(streams=streams({"sym": "symbol", "px": "float64"})).address)
    with client.publisher("s") as publisher:
        with pytest.raises(
            tpo.InvalidError, match=r'table "t", column "px": "231\.4" does not fit'
        ):
            publisher.publish("t.F", {"px": "231.4"})
        publisher.publish("t.F", {"px": 1})
        frame = pd.DataFrame({"px": [2, 2**53 + 1, 3, 4], "sym": ["F", "F", None, "F"]})
        with pytest.raises(tpo.InvalidError, match=r'row 1: .*"px": 9007199254740993 .* but 1, 2$'):
            publisher.publish_table(frame, "t")
        with pytest.raises(
            tpo.InvalidError, match='column "size": there is no such column for the value 5'
        ):
            publisher.publish_table(pa.table({"size": [5]}), "t.F")
    assert stored(client) == [{"sym": "F", "px": it} for it in (1.0, 2.0, 4.0)]


def test_batches_are_bounded_and_keep_their_columns(start):
    tables = {"t": {"columns": {"a": "int32"}}, "u": {"columns": {"a": "int8", "b": "text"}}}
    node = start(streams=[{"name": "s", "tables": tables}])
    client = tpo.Client(node.address)
    with client.publisher("s") as publisher:
        publisher.publish_table(pa.table({"a": range(2500)}), "t")
        publisher.publish("u", {"a": 1, "b": "last"})
    with client.read_batches("s", rows=1000) as batches:
        assert [(len(it), it.columns[3:]) for it in batches] == [
            (it, ["a", "b"]) for it in (1000, 1000, 501)
        ]
    streamed = pa.table(client.read_batches("s", rows=1000))
    assert streamed.equals(pa.table(client.read("s")))
    relation = duckdb.from_arrow(client.read_batches("s", "t", rows=1000))
    assert relation.sum("a").fetchall() == [(sum(range(2500)),)]
    with pytest.raises(duckdb.Error, match="have been read"):
        relation.sum("a").fetchall()

    async def sizes():
        async with tpo.aio.Client(node.address).read_batches("s", "u") as batches:
            return [len(it) async for it in batches]

    assert asyncio.run(sizes()) == [1]


def test_the_helpers_escape_values_and_refuse_a_stray_name():
    assert tpo.topic("q.{venue}.{sym}", sym="BRK.B", venue=7, px=1.5) == "q.7.BRK%2EB"
    assert tpo.topic_filter("q.{venue}.{sym}", sym="*") == "q.*.%2A"
    for helper, values in [
        (tpo.topic, {}),
        (tpo.topic_filter, {"symbol": "F"}),
        (tpo.topic_filter, {"sym": None}),
    ]:
        with pytest.raises(tpo.InvalidError, match="sym"):
            helper("q.{sym}", **values)
