"""Measures whether the time to start a replay depends on the size of the log."""

import json
import time
from statistics import median

from harness import BenchError, Context, Node, report

SIZE = 1000
MESSAGES = {"small": 500_000, "large": 5_000_000}
PLACES = 25
ROUNDS = 3


def run(ctx: Context) -> None:
    """the time to the first message from a position and from a time, in 500 MB and 5 GB"""
    counts = {stream: ctx.scaled(count) for stream, count in MESSAGES.items()}
    ctx.need_space(sum(counts.values()) * SIZE)
    with ctx.node({"name": "small"}, {"name": "large"}) as node:
        for stream, count in counts.items():
            node.bench(stream, count, "--size", SIZE, "--subscribers", 0)
            report(f"{stream} log", f"{node.status(stream)['logBytes'] / 1e6:,.0f} MB")
        places = {stream: find_places(node, stream, count) for stream, count in counts.items()}
        for option, key in (("--from", "position"), ("--since", "logged")):
            taken: dict[str, list[float]] = {stream: [] for stream in counts}
            for round_index in range(ROUNDS):
                # A new worker has nothing in its ring, and remembers no earlier search.
                for stream in counts:
                    node.restart_worker(stream)
                for place in range(PLACES):
                    for stream in sorted(counts, reverse=(round_index + place) % 2 == 0):
                        wanted = places[stream][place][key]
                        message, seconds = first_message(node, stream, option, wanted)
                        if message[key] != wanted:
                            raise BenchError(f"{option} {wanted} began at {message[key]}")
                        taken[stream].append(seconds * 1000)
            small, large = median(taken["small"]), median(taken["large"])
            stats = f"small {small:.1f} ms, large {large:.1f} ms, ratio {large / small:.2f}"
            report(f"tpo sub {option}, median", f"{stats} (goal: at most 2)")


def find_places(node: Node, stream: str, count: int) -> list[dict[str, object]]:
    """The messages at evenly spaced places."""
    positions = (1 + int(count * (place + 0.5) / PLACES) for place in range(PLACES))
    return [first_message(node, stream, "--from", position)[0] for position in positions]


def first_message(node: Node, stream: str, *start: object) -> tuple[dict[str, object], float]:
    """The message, and the seconds from starting the command until it was printed."""
    began = time.perf_counter()
    with node.spawn("sub", stream, *start, "--count", 1, "--until-end", "--format", "json") as sub:
        line = sub.stdout.readline()
        seconds = time.perf_counter() - began
        sub.finish()
    if not line:
        raise BenchError(f"stream {stream} has no message for {start}")
    return json.loads(line), seconds
