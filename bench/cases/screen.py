"""Measures how stale a slow conflating reader gets, and whether the worker's memory grows."""

import json
import time

from cases.tables import TABLE_STREAM
from harness import MIB, Context, proc_number, report, wait_for

TOPICS, FEED_RATE, READ_RATE, SECONDS = 100, 200_000, 1000, 60


def run(ctx: Context) -> None:
    """a conflating reader of 1,000 messages a second, on 100 topics that get 200,000"""
    seconds = ctx.scaled(SECONDS)
    with ctx.node(TABLE_STREAM) as node:
        pid, sizes = node.worker_pid("s"), ("--messages", seconds * FEED_RATE, "--topics", TOPICS)
        command = (ctx.load, "tpo", "--address", node.address, *sizes)
        with ctx.execute(*command, "screen", "--rate", READ_RATE) as screen:
            wait_for("the reader", lambda: node.status("s")["subscribers"])
            with ctx.execute(*command, "symbols", "--rate", FEED_RATE) as feed:
                memory = []
                for _ in range(4):
                    time.sleep(seconds / 4 * 0.98)
                    memory.append(proc_number(pid, "status", "VmHWM") * 1024 / MIB)
                rate = json.loads(feed.finish())["rate"]
            result = json.loads(screen.finish())
    report("load", f"{rate:,.0f} messages a second for {seconds} s")
    report("taken", f"{result['taken'] / seconds:,.0f} a second")
    report("stalest value held", f"{result['staleMillis']:.0f} ms (goal: at most 1,000)")
    report("worker's peak, each quarter", ", ".join(f"{it:.1f}" for it in memory) + " MiB")
