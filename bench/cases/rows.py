"""Compares the rows of a table with typed fields, in size and in the rate of synced publishing."""

import json
from dataclasses import replace

from cases.tables import TABLE_STREAM, make_file
from harness import Context, report
from paired_runs import PAIRS, compare_rounds
from peers.servers import Stats

DISTINCT_TRADES = 10_000
MESSAGES = 30_000_000


def run(ctx: Context) -> None:
    """the size and publish rate of rows, against the same trades as typed fields"""
    count, file = ctx.scaled(MESSAGES), make_file(ctx, DISTINCT_TRADES)
    ctx.need_space(count * 100)
    sides: dict[str, tuple[Context, dict[str, object]]] = {
        "rows": (ctx, TABLE_STREAM),
        "fields": (replace(ctx, tpo=ctx.earlier or ctx.tpo), {"name": "s"}),
    }
    sizes: dict[str, float] = {}

    def rate(side: str) -> float:
        build, stream = sides[side]
        with build.node(stream) as node:
            options = ("--address", node.address, "--messages", count, "--file", file)
            result = json.loads(ctx.run(ctx.load, "tpo", side, *options))
            sizes[side] = node.status("s")["logBytes"] / count
        return float(result["rate"])

    def rates(round_index: int) -> Stats:
        return {side: rate(side) for side in sorted(sides, reverse=round_index % 2 == 1)}

    report("load", f"up to {PAIRS} pairs of {count:,} trades")
    compare_rounds(rates, "/s", 2, [("rows", "fields")])
    report("a row in the log", f"{sizes['rows']:.1f} bytes (goal: at most 40)")
    report("the same as fields", f"{sizes['fields']:.1f} bytes")
