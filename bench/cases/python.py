"""Compares the Python client's speed with that of redis-py and nats-py."""

import json
import sys
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from harness import BenchError, Context, report
from paired_runs import compare_rounds
from peers import servers
from peers.servers import Stats

TRIAL = Path(__file__).parent.parent / "python_trial.py"
PACKAGES = ("tpo", "redis", "hiredis", "nats-py")
MESSAGES = {"tpo": 2_000_000, "tpo dicts": 1_000_000, "redis": 200_000, "jetstream": 20_000}


def run(ctx: Context) -> None:
    """Python's rates against redis-py and nats-py"""
    if absent := servers.not_on_path("redis-server", "nats-server"):
        raise BenchError("; ".join(absent))
    try:
        report("versions", ", ".join(f"{it} {version(it)}" for it in PACKAGES))
    except PackageNotFoundError as error:
        raise BenchError(f"{error}; run `pip install ./python {' '.join(PACKAGES[1:])}`") from None

    def rates(round_index: int) -> Stats:
        sides = {it: one_side(ctx, it) for it in sorted(MESSAGES, reverse=round_index % 2 == 1)}
        return {f"{side} {work}": rate for side, it in sides.items() for work, rate in it.items()}

    works, peers = ("publish", "iterate"), ("redis", "jetstream")
    compare_rounds(
        rates, "/s", 5, [(f"tpo {work}", f"{it} {work}") for work in works for it in peers]
    )


def one_side(ctx: Context, side: str) -> Stats:
    count = ctx.scaled(MESSAGES[side])
    if side.startswith("tpo"):
        with ctx.node({"name": "s"}) as node:
            return measure(ctx, side, node.address, count)
    with servers.peer(ctx, side) as server:
        return measure(ctx, side, server.address, count)


def measure(ctx: Context, *arguments: object) -> Stats:
    return dict(json.loads(ctx.run(sys.executable, TRIAL, *arguments)))
