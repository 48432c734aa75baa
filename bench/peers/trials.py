"""Single runs of the `peers` case. Each starts its own server, and returns its stats by name."""

import math
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import MIB, SERVING_SECONDS, BenchError, Context, Node, disk_bytes, peak_bytes
from peers import disk, servers
from peers.servers import Server, Stats

# The least time for which each figure is measured.
ROUND_SECONDS = 3.0

PACED = ("--rate", 1000, "--subscribers", 1)
PACED_MESSAGES = 3100

# More than a round's worth at the rates seen so far.
LONG_LOG_MESSAGES = 22_000_000

# How many messages each trial has been found to need, to last for a whole round.
COUNTS: dict["Trial", int] = {}


def round_seconds(ctx: Context) -> float:
    return ROUND_SECONDS * ctx.scale


def ceiling(ctx: Context) -> Stats:
    return {"bandwidth": disk.ceiling(ctx, round_seconds(ctx)) / 1e6}


@dataclass(frozen=True)
class Trial:
    """Publishing on a fresh server. What no subscriber has checked is then read back."""

    server: str
    # A first guess. A run that ends too soon is repeated with more.
    messages: int
    options: tuple[object, ...] = ()
    synced: bool = True
    # Whether to time replays, after the first has brought the log into the page cache.
    replays: bool = False
    # For tpo, how many more subscribers wait on topics to which nobody publishes.
    idle: int = 0

    def __call__(self, ctx: Context) -> Stats:
        while True:
            # Four publishers can share this evenly.
            messages = 4 * (COUNTS.get(self) or ctx.scaled(self.messages // 4))
            stats = self.run(ctx, messages)
            if messages >= stats["rate"] * round_seconds(ctx):
                return stats
            COUNTS[self] = math.ceil(1.2 * stats["rate"] * round_seconds(ctx) / 4)

    def run(self, ctx: Context, messages: int) -> Stats:
        if self.server == "tpo":
            return self.on_tpo(ctx, messages)
        if self.server == "relay":
            file = ctx.directory / "relay"
            sync = ("--sync", file) if self.synced else ()
            stats = servers.load(ctx, "relay", "publish", messages, *self.options, *sync)
            file.unlink(missing_ok=True)
            return stats
        with servers.peer(ctx, self.server, self.synced) as server:
            return self.publish(server, messages)

    def publish(self, server: Server, messages: int) -> Stats:
        stats = server.load("publish", messages, *self.options)
        if "--subscribers" not in self.options:
            server.load("replay", messages, *self.options)
        if self.replays:
            stats["replay"] = self.replay_rate(server, messages)
        return stats

    def replay_rate(
        self, server: Server, messages: int, *options: object, evict: Path | None = None
    ) -> float:
        """Replays the log as often as fills a round, and first drops any `evict` from the cache."""
        seconds, passes = 0.0, 0
        while seconds < round_seconds(server.ctx):
            if evict:
                disk.evict(evict)
            seconds += messages / server.load("replay", messages, *self.options, *options)["rate"]
            passes += 1
        return passes * messages / seconds

    def on_tpo(self, ctx: Context, messages: int) -> Stats:
        with ctx.node({"name": "s", "deliver": "durable" if self.synced else "written"}) as node:
            server = Server(ctx, "tpo", node.address)
            with ExitStack() as stack:
                if self.idle:
                    idle = server.spawn("hold", 1, "--subscribers", self.idle)
                    stack.enter_context(idle).wait_for_stderr("subscribed")
                stats = self.publish(server, messages)
            status = node.status("s")
            if self.replays:
                log = Path(status["logPath"])
                stats["served"] = self.replay_rate(server, messages, "--served")
                stats["cold replay"] = self.replay_rate(server, messages, evict=log)
                stats["cold served"] = self.replay_rate(server, messages, "--served", evict=log)
            if (stored := status["positions"]["current"]) != messages:
                raise BenchError(f"{messages} messages were sent, and {stored} stored")
            stats["disconnects"] = status["disconnects"]
            files = disk_bytes(Path(status["logPath"]))
            stats["space"] = files / (stats["payloadBytes"] + stats["topicBytes"])
            return stats | {"memory": peak_bytes(status["pid"]) / MIB}


@dataclass(frozen=True)
class LongLog:
    """Publishing to a stream that is full already, and killing its worker."""

    node: Callable[[], Node]
    stream: str

    def __call__(self, ctx: Context) -> Stats:
        node = self.node()
        server, options = Server(ctx, "tpo", node.address), ("--stream", self.stream)
        pid, began = node.worker_pid(self.stream), time.monotonic()
        stats = server.load("publish", ctx.scaled(LONG_LOG_MESSAGES), "--subscribers", 1, *options)
        # A segment begins with a snapshot, so the tail past it is the same in every run.
        node.run("stream", "roll", self.stream)
        server.load("publish", ctx.scaled(500_000), "--subscribers", 1, *options)
        time.sleep(max(0.2, began + SERVING_SECONDS - time.monotonic()))
        stats["memory"] = peak_bytes(pid) / MIB
        os.kill(pid, signal.SIGKILL)
        began = time.perf_counter()
        node.run("pub", self.stream, "BACK", "again")
        return stats | {"restart": (time.perf_counter() - began) * 1e3}


@contextmanager
def long_logs(ctx: Context) -> Iterator[Node]:
    """A node whose streams `short` and `long` hold 500 MB and 5 GB, and are kept at that."""
    sizes = {"short": ctx.scaled(500_000_000), "long": ctx.scaled(5_000_000_000)}
    ctx.need_space(sum(sizes.values()) + ctx.scaled(6_000_000_000))
    streams: list[dict[str, object]] = [
        {"name": name, "checkpointFreq": "1h", "retention": {"size": max(size, 256 * MIB)}}
        for name, size in sizes.items()
    ]
    with ctx.node(*streams) as node:
        for name, size in sizes.items():
            node.bench(name, size // 1000, "--size", 1000, "--subscribers", 0)
        yield node
