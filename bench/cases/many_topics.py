"""Measures the worker's memory with millions of topics, and what happens past its limit on them."""

import time

from cases.tables import TABLE_STREAM
from cases.topics import index_share, load
from harness import MIB, BenchError, Context, Node, peak_bytes, report

TOPICS, ROWS_PER_TOPIC = 2_000_000, 3


def time_lines(node: Node, lines: int, *arguments: object) -> float:
    began = time.perf_counter()
    if (found := node.run(*arguments).count(b"\n")) != lines:
        raise BenchError(f"tpo {arguments[0]} printed {found} lines, and not {lines}")
    return time.perf_counter() - began


def run(ctx: Context) -> None:
    """the memory and the time to answer with 200,000 and 2 million topics, and past the limit"""
    most = ctx.scaled(TOPICS)
    for topics in (most // 10, most):
        with ctx.node({**TABLE_STREAM, "maxTopics": most}) as node:
            load(ctx, node, "symbols", topics * ROWS_PER_TOPIC, topics)
            listing = time_lines(node, topics + 1, "topics", "s")
            snapshot = time_lines(node, topics, "sub", "s", "--snapshot", "--until-end")
            report(f"{topics:,} topics", f"tpo topics {listing:.2f} s, a snapshot {snapshot:.2f} s")
            report("worker's peak", f"{peak_bytes(node.worker_pid('s')) / MIB:.0f} MiB")
            if topics == most:
                report("index files", f"{index_share(node):.0%} of their segments")
                node.run("pub", "s", "one.more", "x")
                rate = load(ctx, node, "symbols", topics, topics)["rate"]
                with node.spawn("sub", "s", "--snapshot", "--until-end") as sub:
                    sub.wait_for_stderr("raise maxTopics")
                    if sub.stdout.read():
                        raise BenchError("a snapshot past the limit printed something")
                report("past the limit", f"{rate:,.0f} rows a second, and a snapshot is refused")
