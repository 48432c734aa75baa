"""Starts fresh Redis and NATS servers, and runs `tp-load` against any server."""

import json
import re
import resource
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import MIB, BenchError, Context, Process, wait_for

Stats = dict[str, float]

HOW_TO_GET = {
    "redis-server": "install Redis 6.2 or later",
    "nats-server": "install NATS Server, 2.12 or later for its batches",
    "findmnt": "install util-linux",
    "unshare": "install util-linux",
    "nsenter": "install util-linux",
    "ip": "install iproute2",
    "nft": "install nftables",
}


def not_on_path(*programs: str) -> list[str]:
    """What to do about each program that is not there."""
    return [
        f"{name} is not on PATH; {HOW_TO_GET[name]}" for name in programs if not shutil.which(name)
    ]


def missing(ctx: Context, *programs: str) -> list[str]:
    """As `not_on_path`, and also checks that `tp-load` has been built."""
    absent = not_on_path(*programs)
    if not ctx.load.is_file():
        absent.append(f"no program at {ctx.load}; run `cargo build --release`")
    return absent


def version(program: object) -> tuple[int, ...]:
    output = subprocess.run([str(program), "--version"], capture_output=True, text=True).stdout
    found = re.search(r"\d+(\.\d+)+", output)
    if not found:
        raise BenchError(f"{program} --version said {output!r}")
    return tuple(map(int, found[0].split(".")))


def spawn_load(
    ctx: Context, server: str, work: str, messages: int, *options: object
) -> AbstractContextManager[Process]:
    """Starts `tp-load`, which fails unless all that it receives is what was sent."""
    # A thousand subscribers need more descriptors than a shell gives by default.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return ctx.execute(ctx.load, server, work, "--messages", messages, *options)


def read_stats(process: Process) -> Stats:
    """Waits for a `tp-load` to succeed."""
    return dict(json.loads(process.finish()))


def load(ctx: Context, server: str, work: str, messages: int, *options: object) -> Stats:
    with spawn_load(ctx, server, work, messages, *options) as process:
        stats = read_stats(process)
    if "payloadBytes" in stats:
        stats["bandwidth"] = stats["payloadBytes"] * stats["rate"] / messages / 1e6
    return stats


@dataclass(frozen=True)
class Server:
    ctx: Context
    name: str
    address: str
    pid: int = 0

    def spawn(self, work: str, messages: int, *options: object) -> AbstractContextManager[Process]:
        return spawn_load(self.ctx, self.name, work, messages, "--address", self.address, *options)

    def load(self, work: str, messages: int, *options: object) -> Stats:
        return load(self.ctx, self.name, work, messages, "--address", self.address, *options)


@contextmanager
def redis(ctx: Context, synced: bool = True) -> Iterator[Server]:
    port = free_port()
    settings: dict[str, object] = {
        "bind": "127.0.0.1",
        "port": port,
        "save": "",
        "appendonly": "yes",
        "appendfsync": "always" if synced else "everysec",
        "auto-aof-rewrite-percentage": 0,
        "logfile": "log",
    }
    options = [word for key, value in settings.items() for word in (f"--{key}", value)]
    with tempfile.TemporaryDirectory(dir=ctx.directory) as scratch:
        yield from serve(ctx, "redis", port, ["redis-server", "--dir", scratch, *options])


@contextmanager
def nats(
    ctx: Context,
    name: str,
    synced: bool = True,
    cluster: Mapping[str, object] | None = None,
    monitor: str | None = None,
) -> Iterator[Server]:
    """`name` is `nats` for the core alone, or `jetstream`."""
    port = free_port()
    with tempfile.TemporaryDirectory(dir=ctx.directory) as scratch:
        # A subscriber that falls behind must be waited for, and not cut off.
        settings: dict[str, object] = {"listen": f"127.0.0.1:{port}", "max_pending": 2048 * MIB}
        if name == "jetstream":
            sync = {"sync_interval": "always"} if synced else {}
            settings["jetstream"] = {"store_dir": scratch, **sync}
        if cluster:
            settings |= {"cluster": cluster, "server_name": str(port)}
        if monitor:
            settings["http"] = monitor
        config = Path(scratch) / "nats.conf"
        config.write_text(json.dumps(settings))
        yield from serve(ctx, name, port, ["nats-server", "--config", config])


def peer(ctx: Context, name: str, synced: bool = True) -> AbstractContextManager[Server]:
    return redis(ctx, synced) if name == "redis" else nats(ctx, name, synced)


def serve(ctx: Context, name: str, port: int, command: Sequence[object]) -> Iterator[Server]:
    with ctx.execute(*command) as process:

        def listens() -> bool:
            if process.child.poll() is not None:
                raise process.failure()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        wait_for(f"{name} to listen", listens)
        yield Server(ctx, name, f"127.0.0.1:{port}", process.child.pid)


def leader_of(cluster: Sequence[Server], stream: str) -> Server:
    host, port = cluster[0].address.split(":")
    with socket.create_connection((host, int(port))) as line, line.makefile("rb") as lines:
        line.sendall(
            f"CONNECT {{}}\r\nSUB in 1\r\nPUB $JS.API.STREAM.INFO.{stream} in 0\r\n\r\n".encode()
        )
        answer = json.loads(next(it for it in lines if it.startswith(b"{")))
    return next(it for it in cluster if it.address.endswith(answer["cluster"]["leader"]))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
