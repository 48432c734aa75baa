"""Days, ranges of header times, and the archive as each library reads it."""

import io
import random
import subprocess
from datetime import date
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import TPO, wait_for
from test_rows import DECLARED, random_type, random_value

import tpo

EVER = (tpo.Timestamp(1 - 2**63), tpo.Timestamp(2**63 - 1))
NANOS = 1_768_487_400_123_456_789
PRICE = Decimal("99999999999999.9999")


def archived(columns):
    return [{"name": "s", "archive": {"path": "hdb"}, "tables": {"t": {"columns": columns}}}]


def end_day(node, client):
    node.run("stream", "roll", "s")
    wait_for(lambda: all(it.is_archived for it in client.days("s")[:-1]))


def trim(node):
    node.run("stream", "trim", "s", "--before", "9999-01-01")


def test_each_library_reads_the_declared_types_across_an_added_column(start):
    columns = {f"c{index}": it[0] for index, it in enumerate(DECLARED)}
    row = dict(zip(columns, (it[1] for it in DECLARED), strict=True))
    columns |= {"time": "timestamp", "price": "decimal(18,4)", "wide": "decimal(38,10)"}
    row |= {"time": tpo.Timestamp(NANOS), "price": PRICE, "wide": Decimal("9" * 28 + ".0000000001")}
    node = start(streams=archived(columns))
    client = tpo.Client(node.address)
    for added in ({}, {"venue": "X"}):
        with client.publisher("s") as publisher:
            publisher.publish("t", row)
            publisher.flush()
            node.configure(streams=archived(columns | dict.fromkeys(added, "symbol")))
            node.run("reload")
            wait_for(lambda added=added: len(client.tables("s")[0].columns) == len(row | added))
        with client.publisher("s") as publisher:
            publisher.publish("t", row | added)
        end_day(node, client)
    folder, venues = node.home / "hdb/t", [None, None, None, "X"]
    pattern, newest = f"{folder}/*/*.parquet", max(folder.glob("*/*"))
    own = slice(5, 5 + len(DECLARED))

    symbol = pa.dictionary(pa.int32(), pa.string())
    types = [symbol if it[0] == "symbol" else it[2] for it in DECLARED]
    assert pq.read_schema(newest).types[own] == types
    frame = pd.read_parquet(folder, schema=pq.read_schema(newest))
    assert [it.value for it in frame["time"]] == [NANOS] * 4
    assert (list(frame["price"]), list(frame["wide"])) == ([PRICE] * 4, [row["wide"]] * 4)
    assert list(frame["venue"].isna()) == [True, True, True, False]

    schema = pl.read_parquet_schema(newest)
    frame = pl.read_parquet(pattern, schema=schema, missing_columns="insert")
    for seen, declared in zip(frame.dtypes[own], DECLARED, strict=True):
        assert declared[3] in (None, seen), declared
    exact = frame.select(pl.col("time").dt.epoch("ns"), "price", "wide", "venue").rows()
    assert exact == [(NANOS, PRICE, row["wide"], it) for it in venues]

    rows = duckdb.read_parquet(pattern, union_by_name=True, hive_partitioning=True).order(
        "_position"
    )
    types = [it[4].replace("INTERVAL", "BIGINT") for it in DECLARED]
    assert [str(it) for it in rows.types[own]] == types
    assert rows.select("epoch_ns(time), price, wide, venue").fetchall() == exact
    assert rows.select("date").fetchall()[0] == (client.days("s")[0].date,)


@pytest.mark.parametrize("seed", range(4))
def test_a_read_between_times_is_the_same_from_the_archive_as_from_the_log(start, seed):
    rng = random.Random(seed)
    columns = {"sym": "symbol", "time": "timestamp"}
    columns |= {f"c {it}": random_type(rng) for it in range(15)}
    node = start(streams=archived(columns))
    client, times = tpo.Client(node.address), []

    def publish_day():
        with client.publisher("s") as publisher:
            for _ in range(200):
                time = tpo.Timestamp(len(times) + rng.randint(-300, 300))
                row = {name: random_value(rng, kind) for name, kind in columns.items()}
                row |= {"sym": rng.choice("AB"), "time": time}
                topic, payload = rng.choice([(f"t.{row['sym']}", row), ("x", {"n": len(times)})])
                publisher.publish(topic, payload, time=time)
                times.append(time)

    def check(**options):
        for (filters, between), table in zip(queries, expected, strict=True):
            found = pa.table(client.read("s", filters, between=between, **options))
            assert set(found.schema) == set(table.schema)
            for name in table.column_names:
                values = [list(map(repr, it[name].to_pylist())) for it in (found, table)]
                assert values[0] == values[1], (filters, between, columns.get(name))

    for _ in range(2):
        publish_day()
        end_day(node, client)
    publish_day()
    ranges = [EVER, *(tuple(sorted(rng.sample(times, 2))) for _ in range(5))]
    queries = [(filters, it) for filters in (">", "t.A") for it in ranges]
    expected = [pa.table(client.read("s", filters, between=it)) for filters, it in queries]
    for (first, last), table in zip(ranges, expected, strict=False):
        wanted = [at for at, time in enumerate(times, 1) if first <= time < last]
        assert table["_position"].to_pylist() == wanted
    trim(node)
    assert [it.is_in_log for it in client.days("s", all=True)] == [False, False, True]
    check()
    end_day(node, client)
    check(archive=node.home / "hdb")


def test_days_that_cannot_be_read_are_named(start, tmp_path):
    node = start(streams=archived({"n": "int32"}))
    client = tpo.Client(node.address)
    node.run("import", "s", "--table", "t", input="n\n1\n2\n")
    end_day(node, client)
    node.run("import", "s", "--table", "t", input="n\n3\n")
    day, still_open = client.days("s")
    assert (day.first, day.last, still_open.date) == (1, 2, None) and isinstance(day.date, date)
    assert [it.payload for it in client.subscribe("s", day=day.date)] == [{"n": 1}, {"n": 2}]
    elsewhere = {"between": EVER, "archive": tmp_path / "nowhere"}
    assert len(client.read("s", **elsewhere)) == 3
    trim(node)
    with pytest.raises(tpo.LossError, match=f"no longer has {day.date}.*nowhere"):
        client.read("s", **elsewhere)
    with pytest.raises(tpo.LossError, match=str(day.date)):
        client.read_batches("s", between=EVER)
    assert len(client.read("s", allow_gaps=True, **elsewhere)) == 1
    next(node.home.glob("hdb/t/*/*")).write_bytes(b"PAR1")
    with pytest.raises(tpo.LossError, match=str(day.date)):
        client.read("s", between=EVER)


def test_what_was_removed_before_there_was_an_archive_is_a_loss(start):
    node = start(streams=[{"name": "s"}])
    client = tpo.Client(node.address)
    node.run("pub", "s", "A", "lost")
    node.run("stream", "roll", "s")
    trim(node)
    node.configure(streams=archived({"n": "int32"}))
    node.run("reload")
    node.run("pub", "s", "A", "kept")
    kept = next(iter(client.subscribe("s", start="earliest"))).time
    end_day(node, client)
    trim(node)
    with pytest.raises(tpo.LossError, match=r"positions 1 to 1 .* no archive has them"):
        client.read("s", between=EVER)
    assert len(client.read("s", between=EVER, allow_gaps=True)) == 1
    assert len(client.read("s", between=(kept, EVER[1]))) == 1


def test_a_repairs_hole_is_still_a_loss_once_only_the_archive_has_its_day(start):
    node = start(streams=[{"name": "s"}])
    client = tpo.Client(node.address)
    for payload in ("first", "damaged", "third"):
        node.run("pub", "s", "A", payload)
    node.run("stream", "roll", "s")
    node.run("stream", "stop", "s")
    segment = min(node.home.glob("tpo-data/s/*.log"))
    segment.write_bytes(segment.read_bytes().replace(b"damaged", b"DAMAGED"))
    subprocess.run([TPO, "log", "repair", segment.parent], check=False)
    node.run("stream", "start", "s")
    node.configure(streams=archived({"n": "int32"}))
    node.run("reload")
    end_day(node, client)
    trim(node)
    with pytest.raises(tpo.LossError, match="positions 2 to 2"):
        client.read("s", between=EVER)
    assert len(client.read("s", between=EVER, allow_gaps=True)) == 2


def test_the_command_writes_parquet_and_arrow(start):
    node = start(streams=archived({"time": "timestamp", "price": "decimal(18,4)"}))
    client = tpo.Client(node.address)
    with client.publisher("s") as publisher:
        publisher.publish("t", {"time": tpo.Timestamp(NANOS), "price": PRICE})
        publisher.publish("x", {"note": "a"})

    def export(form):
        command = [TPO, "sub", "s", "--from", "earliest", "--until-end", "--format", form]
        return io.BytesIO(subprocess.check_output(command, env=node.environment))

    table = pq.read_table(export("parquet"))
    assert table.equals(pa.ipc.open_stream(export("arrow")).read_all())
    assert table["time"][0].value == NANOS and table["price"].to_pylist() == [PRICE, None]
    assert table["note"].to_pylist() == [None, "a"]
