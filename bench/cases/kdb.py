"""Compares the kdb+ gateway with the native client, and stops one of its subscribers."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

from cases.tables import TABLE_STREAM, make_file
from harness import MIB, BenchError, Context, peak_bytes, report, wait_for
from paired_runs import compare_rounds
from peers.servers import Stats

STREAM = {**TABLE_STREAM, "kdb": {"listen": 0}}
DISTINCT_TRADES = 10_000
ROWS, LONE_ROWS = 10_000_000, 2_000
# With 38 bytes in each for a q subscriber, these are 2 GB.
STALL_ROWS = 53_000_000
BULK = ("--count", 1000)


def run(ctx: Context) -> None:
    """the gateway's rates and latency against native rows, and its memory with a stopped reader"""
    ctx.need_space(ctx.scaled(STALL_ROWS) * 40)
    side = partial(measure, ctx, make_file(ctx, DISTINCT_TRADES))
    rows = ctx.scaled(ROWS)

    def compare(unit: str, goal: float, **sides: Callable[[], Stats]) -> None:
        key = "rate" if unit == "/s" else "p50Micros"

        def take(index: int) -> Stats:
            return {it: sides[it]()[key] for it in sorted(sides, reverse=index % 2 == 1)}

        ours, theirs = sides
        compare_rounds(
            take, unit, goal, [(ours, theirs)], "at least" if unit == "/s" else "at most"
        )

    native = partial(side, "tpo", "rows", rows)
    compare("/s", 0.5, bulk=partial(side, "kdb", "rows", rows, *BULK), native=native)
    compare("/s", 0.25, single=partial(side, "kdb", "rows", rows // 4, "--count", 1), native=native)
    lone = {it: partial(side, it, "lone-rows", ctx.scaled(LONE_ROWS)) for it in ("kdb", "tpo")}
    compare(" us", 1.5, lone_q=lone["kdb"], lone_native=lone["tpo"])

    def read(count: int, *options: object) -> Stats:
        return side("kdb", "rows", count, *BULK, "--subscribers", 1, *options)

    compare(
        "/s", 1, one_stopped=partial(read, rows // 2, "--stopped"), none=partial(read, rows // 2)
    )
    stall = read(ctx.scaled(STALL_ROWS), "--stopped")
    report("one stopped for 2 GB", f"{stall['rate']:,.0f}/s for the other; it then got every row")
    report("the gateway's VmHWM", f"{stall['peak'] / MIB:.0f} MiB (goal: under 96)")


def measure(ctx: Context, file: Path, server: str, work: str, rows: int, *options: object) -> Stats:
    with ctx.node(STREAM) as node:
        gateway = wait_for("the gateway", lambda: node.status("s")["kdb"]["endpoint"])
        address = gateway if server == "kdb" else node.address
        load = ("--address", address, "--messages", rows, "--file", file, *options)
        result = json.loads(ctx.run(ctx.load, server, work, *load))
        status = node.status("s")
        if status["positions"]["durable"] != rows:
            raise BenchError(f"{status['positions']['durable']} rows of {rows} were stored")
        return {**result, "peak": peak_bytes(status["kdb"]["pid"])}
