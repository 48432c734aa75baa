"""Single runs of the `peers` case. Each starts its own server, and returns its stats by name."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import MIB, SERVING_SECONDS, BenchError, Context, Node, disk_bytes, peak_bytes
from peers import servers
from peers.servers import Server, Stats

PACED = ("--rate", 1000, "--subscribers", 1)
# Enough to meet one of tpo's checkpoints.
PACED_MESSAGES = 5500


@dataclass(frozen=True)
class Trial:
    """Publishing on a fresh server. What no subscriber has checked is then read back."""

    server: str
    messages: int
    options: tuple[object, ...] = ()
    synced: bool = True

    def __call__(self, ctx: Context) -> Stats:
        # Four publishers can share this evenly.
        messages = 4 * ctx.scaled(self.messages // 4)
        if self.server == "tpo":
            return self.on_tpo(ctx, messages)
        if self.server == "dd":
            return {"bandwidth": servers.disk_bytes_per_second(ctx, messages * MIB) / 1e6}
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
            stats["replay"] = server.load("replay", messages, *self.options)["rate"]
        return stats

    def on_tpo(self, ctx: Context, messages: int) -> Stats:
        with ctx.node({"name": "s", "deliver": "durable" if self.synced else "written"}) as node:
            server = Server(ctx, "tpo", node.address)
            stats = self.publish(server, messages)
            if "replay" in stats:
                stats["served"] = server.load("replay", messages, "--served", *self.options)["rate"]
            status = node.status("s")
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
        stats = server.load("publish", ctx.scaled(3_000_000), "--subscribers", 1, *options)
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
    ctx.need_space(sum(sizes.values()) + ctx.scaled(3_000_000_000))
    streams: list[dict[str, object]] = [
        {"name": name, "checkpointFreq": "1h", "retention": {"size": max(size, 256 * MIB)}}
        for name, size in sizes.items()
    ]
    with ctx.node(*streams) as node:
        for name, size in sizes.items():
            node.bench(name, size // 1000, "--size", 1000, "--subscribers", 0)
        yield node
