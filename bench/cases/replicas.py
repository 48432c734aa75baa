"""Compares a replicated stream with a plain JetStream client, and times its failovers."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import pairwise
from statistics import median
from threading import Thread

from harness import MIB, BenchError, Context, Node, peak_bytes, proc_number, report, wait_for
from paired_runs import compare_rounds
from peers import servers
from peers.servers import Server, Stats

MESSAGES = {"tpo": 3_000_000, "async-nats": 300_000}
STREAM: dict[str, object] = {"name": "s", "replicas": 3}
TRIALS = 3


def run(ctx: Context) -> None:
    """a stream with three replicas against async-nats, and the pauses when a server is lost"""
    if absent := servers.missing(ctx, "nats-server"):
        raise BenchError("; ".join(absent))
    version = servers.version("nats-server")
    report("NATS", ".".join(map(str, version)))
    is_synced = version >= (2, 10, 23)
    peaks: list[int] = []

    def rates(round_index: int) -> Stats:
        stats = {}
        with cluster(ctx, is_synced) as (nats, nodes):
            sides = {
                "tpo": Server(ctx, "tpo", nodes[0].address),
                "async-nats": replace(nats[0], name="cluster"),
            }
            for name in sorted(sides, reverse=round_index % 2 == 1):
                stats[name] = sides[name].load("publish", ctx.scaled(MESSAGES[name]))["rate"]
                sides[name].load("replay", ctx.scaled(MESSAGES[name]))
            peaks.extend(peak_bytes(it.status("s")["pid"]) for it in nodes)
        return stats

    compare_rounds(rates, " messages/s", 4, [("tpo", "async-nats")])
    report("a worker's peak memory", f"{max(peaks) / MIB:.0f} MiB (goal: under 160)")
    pauses: dict[str, list[float]] = {}
    for _ in range(TRIALS):
        for fault, seconds in inject_faults(ctx, is_synced):
            pauses.setdefault(fault, []).append(seconds)
    for fault, some in pauses.items():
        report(
            fault, f"a pause of {median(some):.1f} s, and {max(some):.1f} s at worst of {len(some)}"
        )


@contextmanager
def cluster(ctx: Context, is_synced: bool) -> Iterator[tuple[list[Server], list[Node]]]:
    """Three NATS servers, a running node and its standby."""
    routes = [f"127.0.0.1:{servers.free_port()}" for _ in range(3)]
    monitors = [f"127.0.0.1:{servers.free_port()}" for _ in routes]
    with ExitStack() as stack:
        nats = []
        for route, monitor in zip(routes, monitors, strict=True):
            settings = {"name": "c", "listen": route, "routes": [f"nats://{it}" for it in routes]}
            server = servers.nats(ctx, "jetstream", is_synced, settings, monitor)
            nats.append(stack.enter_context(server))
        jetstream = {
            "servers": [it.address for it in nats],
            "monitors": [f"http://{it}" for it in monitors],
            "allowUnsynced": not is_synced,
        }
        ctx = replace(ctx, settings={"jetstream": jetstream})
        yield nats, [stack.enter_context(ctx.node(STREAM)) for _ in range(2)]


def inject_faults(ctx: Context, is_synced: bool) -> Iterator[tuple[str, float]]:
    with cluster(ctx, is_synced) as (nats, nodes):
        both = Node(ctx, ",".join(it.address for it in nodes))
        for fault, number in (("node killed", signal.SIGKILL), ("node frozen", signal.SIGSTOP)):
            # The supervisor is only ever frozen, so that it can come back as the next standby.
            supervisor, worker = running_pids(nodes)
            yield fault, longest_pause(both, {supervisor: signal.SIGSTOP, worker: number})
            for pid in (worker, supervisor):
                os.kill(pid, signal.SIGCONT)
            wait_for("a standby", lambda: any(it.state("s") == "standby" for it in nodes))
        leader = servers.leader_of(nats, "tpo_s").pid
        yield "NATS's leader killed", longest_pause(both, {leader: signal.SIGKILL})


def running_pids(nodes: list[Node]) -> list[int]:
    """The running node's supervisor and worker."""
    node = wait_for("a worker", lambda: next((n for n in nodes if n.state("s") == "running"), None))
    worker = node.worker_pid("s")
    return [proc_number(worker, "status", "PPid"), worker]


def longest_pause(nodes: Node, signals: dict[int, signal.Signals]) -> float:
    """Between two messages that a subscriber gets, of the hundred a second that are published."""
    count = 500
    times: list[float] = []
    with nodes.spawn("sub", "s", "--count", count) as subscriber:
        subscriber.wait_for_stderr("subscribed")
        reader = Thread(target=lambda: times.extend(time.monotonic() for _ in subscriber.stdout))
        reader.start()
        load = ("--rate", 100, "--messages", count, "--subscribers", 0, "--force")
        with nodes.spawn("bench", "s", *load) as publisher:
            wait_for("the first messages", lambda: len(times) > 100)
            for pid, number in signals.items():
                os.kill(pid, number)
            publisher.finish()
        reader.join()
        subscriber.finish()
    return max(later - earlier for earlier, later in pairwise(times))
