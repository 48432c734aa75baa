"""Measures how long a publisher waits when its worker dies or hangs."""

import json
import os
import signal
import time
from statistics import median

from harness import SERVING_SECONDS, Context, Node, report

KILLS = 15


def run(ctx: Context) -> None:
    """the longest wait for an acknowledgement when the worker is killed, and when it hangs"""
    with ctx.node({"name": "s"}) as node:
        waits = [longest_wait(node, signal.SIGKILL) for _ in range(ctx.scaled(KILLS))]
        report("killed, median", f"{median(waits) * 1e3:.1f} ms (goal: at most 100)")
        report("killed, worst", f"{max(waits) * 1e3:.1f} ms of {len(waits)}")
        report("hung", f"{longest_wait(node, signal.SIGSTOP):.1f} s (goal: at most 15)")


def longest_wait(node: Node, fault: signal.Signals) -> float:
    pid = node.worker_pid("s")
    time.sleep(SERVING_SECONDS - 0.4)
    load = ["--rate", 1000, "--messages", 800, "--subscribers", 0, "--force"]
    with node.spawn("bench", "s", "--json", *load) as bench:
        time.sleep(0.4)
        os.kill(pid, fault)
        return float(json.loads(bench.finish())["latencyMicros"]["max"]) / 1e6
