"""Topics, snapshots and conflation."""

import asyncio
from decimal import Decimal

import pytest
from conftest import PATIENCE, fill

import tpo

TABLES = {"trade": {"columns": {"sym": "symbol", "price": "decimal(9,2)"}}}


def test_a_snapshot_is_a_table_of_each_topics_last_row_and_a_late_one_is_not_that(start):
    node = start(streams=[{"name": "s", "tables": TABLES}])
    client = tpo.Client(node.address)
    assert client.snapshot("s").columns == ["_position", "_time", "_topic", "sym", "price"]
    for ticks in ([(1, "IBM"), (2, "MSFT"), (4, "IBM")], [(3, "IBM")]):
        with client.publisher("s", origin="nyse", dedup="twins") as twin:
            for id, sym in ticks:
                twin.publish(f"trade.{sym}", {"sym": sym, "price": Decimal(id)}, id=id)
    frame = client.snapshot("s").to_pandas()
    assert list(zip(frame.sym, frame.price, strict=True)) == [("MSFT", 2), ("IBM", 4)]
    topics = client.topics("s")
    assert [(it.name, it.messages, it.position) for it in topics] == [
        ("trade.IBM", 3, 3),
        ("trade.MSFT", 1, 2),
    ]
    assert topics[0].time == next(iter(client.subscribe("s", start=3))).time

    async def narrowed():
        other = tpo.aio.Client(node.address)
        return await other.snapshot("s", "*.IBM", fields="price", header=()), await other.topics(
            "s"
        )

    table, listed = asyncio.run(narrowed())
    assert (table.columns, len(table), listed) == (["price"], 1, topics)
    with pytest.raises(tpo.InvalidError, match="filter"):
        client.topics("s", "a..b")


def test_a_conflating_subscriber_goes_from_its_snapshot_to_the_newest_values(client):
    fill(client, ["a1", "a2"])
    fill(client, ["b1"], topic="B")
    with client.subscribe("s", "A", start="snapshot", conflate=True) as board:
        fill(client, [f"a{it}" for it in range(3, 5000)])
        assert board.next(PATIENCE).payload == "a2"
        assert board.next_event(PATIENCE) == tpo.CaughtUp()
        assert board.next(PATIENCE).payload == "a4999"
        board.set_filters(["A", "B"])
        assert board.next(PATIENCE).payload == "b1"
