"""Tables, to and from pandas, Polars, DuckDB and PyArrow."""

from datetime import date

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import PATIENCE, fill, stored

import tpo

NANOS = 1_768_469_400_000_000_001


def test_every_library_takes_a_table_and_gives_it_back(client):
    rows = [
        {"s": "a", "p": 1, "t": tpo.Timestamp(NANOS), "b": True, "l": [1], "d": {"x": b"y"}},
        {"p": 2.5, "s": None, "late": 2**64 - 1},
    ]
    fill(client, rows)
    table = client.read("s")
    assert table.columns == ["_position", "_time", "_topic", "s", "p", "t", "b", "l", "d", "late"]
    assert table.to_pandas()["t"][0].value == NANOS
    assert pd.DataFrame.from_arrow(table)["p"].tolist() == [1.0, 2.5]
    assert pl.DataFrame(table)["d"].to_list() == [{"x": b"y"}, None]
    assert duckdb.from_arrow(table).sum("p").fetchall() == [(3.5,)]
    with client.publisher("t") as publisher:
        for source in [table, pa.table(table), pl.DataFrame(table)]:
            assert publisher.publish_table(source) == 2
    copies, original = pa.table(client.read("t")), pa.table(table).drop("_position")
    assert copies.drop("_position").equals(pa.concat_tables([original] * 3))


def test_reading_needs_no_other_library(node, client):
    fill(client, ["text"])
    program = node.python(
        "import sys, tpo; print(tpo.Client().read('s', header='id'), "
        "{'numpy', 'pyarrow', 'pandas'} & set(sys.modules))"
    )
    assert program.communicate(timeout=PATIENCE)[0] == "<tpo.Table of 1 rows: _id, payload> set()\n"


def test_a_range_and_its_columns_can_be_chosen(client):
    assert pa.table(client.read("s")).schema.types[1] == pa.timestamp("ns", "UTC")
    fill(client, [{"a": it, "b": [it, "mixed"]} for it in range(5)])
    chosen = client.read("s", start=2, until=3, fields=["a", "absent"], header=[])
    assert pa.table(chosen).to_pydict() == {"a": [1, 2], "absent": [None, None]}
    with pytest.raises(tpo.InvalidError, match=r"position 1 .* field 'b'"):
        client.read("s")
    fill(client, [{"a": 2**53 + 1}, {"a": 0.5}], "B")
    with pytest.raises(tpo.InvalidError, match="would round"):
        client.read("s", "B")


def test_rows_get_topics_times_and_ids_from_their_columns(client):
    frame = pd.DataFrame(
        {
            "sym": pd.Categorical(["KO", "BRK.B", "IBM", "F"]),
            "at": pd.to_datetime([NANOS] * 4),
            "seq": [4, 5, 7, 9],
            "size": pd.array([0, 1, None, 3], "Int32"),
        }
    ).iloc[[1, 2, 3]]
    with client.publisher("s", dedup="g") as publisher:
        publisher.publish_table(frame, "TRADE.{sym}", time="at", id="seq")
    first = client.subscribe("s", start=1).next(PATIENCE)
    assert (first.topic, first.time.nanos, first.id) == ("TRADE.BRK%2EB", NANOS, 5)
    assert stored(client)[1] == {"sym": "IBM", "at": first.time, "seq": 7, "size": None}


def test_a_table_that_cannot_be_published_says_where(client):
    with client.publisher("s") as publisher:
        for table, topic, cause in [
            ([1], "A", "DataFrame"),
            (pa.table({"a": [1]}), None, "topic"),
            (pa.table({"a": [1]}), "{b}", "no column"),
            (pa.table({"px": pa.array([[]], pa.map_(pa.int8(), pa.int8()))}), "A", "column 'px'"),
            (pa.table({"a": ["x", None]}), "{a}", "row 1: column 'a'.* 1 before it"),
        ]:
            with pytest.raises(tpo.InvalidError, match=cause):
                publisher.publish_table(table, topic)
        publisher.publish_table(duckdb.sql("select 2 as a, date '1970-01-01' as d"), "{a}")
    assert stored(client) == [{"a": "x"}, {"a": 2, "d": date(1970, 1, 1)}]


def test_columns_of_several_levels_are_joined(client):
    columns = pd.MultiIndex.from_tuples([("Close", "ZZZ"), ("Volume", "ZZZ")])
    day = pd.Index([pd.Timestamp("2026-01-15", tz="UTC")], name="Date")
    with client.publisher("s") as publisher:
        publisher.publish_table(pd.DataFrame([[1.5, 9]], day, columns), "A", time="Date")
    assert stored(client) == [{"Date": day[0], "Close_ZZZ": 1.5, "Volume_ZZZ": 9}]


def test_pandas_and_polars_change_nothing_on_the_way(client):
    fine = pd.Timestamp(NANOS, tz="UTC")
    frame = pd.DataFrame({"seq": [7, 8], "t": pd.Series([fine] * 2, dtype=object)}).set_index("seq")
    with client.publisher("s") as publisher:
        publisher.publish_table(frame, "A")
        publisher.publish_table(pl.DataFrame({"none": [None], "big": [2**53 + 1]}), "A")
        for table, cause in [
            (pd.DataFrame({"p": pd.period_range("2020-01", periods=1, freq="M")}), "period"),
            (pa.table([[1], [2]], ["a", "a"]), "two columns"),
            (frame["t"], "DataFrame"),
        ]:
            with pytest.raises(tpo.InvalidError, match=cause):
                publisher.publish_table(table, "A")
    assert stored(client)[1:] == [{"seq": 8, "t": fine}, {"none": None, "big": 2**53 + 1}]
    assert int(client.read("s").to_pandas()["big"][2]) == 2**53 + 1
