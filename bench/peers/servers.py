"""Starting each server afresh, and putting one load on it."""

import json
import re
import resource
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from rig import MIB, BenchError, Process, Rig, wait_for

Figures = dict[str, float]

HOW_TO_GET = {
    "redis-server": "install Redis 6.2 or later",
    "nats-server": "install NATS Server, 2.12 or later for its batches",
    "dd": "install coreutils",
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


def missing(rig: Rig, *programs: str) -> list[str]:
    """The same for these and `tp-load`."""
    absent = not_on_path(*programs)
    if not rig.load.is_file():
        absent.append(f"no program at {rig.load}; run `cargo build --release`")
    return absent


def version(program: object) -> tuple[int, ...]:
    said = subprocess.run([str(program), "--version"], capture_output=True, text=True).stdout
    found = re.search(r"\d+(\.\d+)+", said)
    if not found:
        raise BenchError(f"{program} --version said {said!r}")
    return tuple(map(int, found[0].split(".")))


def spawn_load(
    rig: Rig, server: str, work: str, messages: int, *options: object
) -> AbstractContextManager[Process]:
    """Starts `tp-load`, which fails unless all that it receives is what was sent."""
    # A thousand subscribers need more descriptors than a shell gives by default.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return rig.execute(rig.load, server, work, "--messages", messages, *options)


def figures_of(process: Process) -> Figures:
    """Waits for a `tp-load` to succeed."""
    return dict(json.loads(process.finish()))


def load(rig: Rig, server: str, work: str, messages: int, *options: object) -> Figures:
    with spawn_load(rig, server, work, messages, *options) as process:
        return figures_of(process)


@dataclass(frozen=True)
class Server:
    rig: Rig
    name: str
    address: str
    pid: int = 0

    def spawn(self, work: str, messages: int, *options: object) -> AbstractContextManager[Process]:
        return spawn_load(self.rig, self.name, work, messages, "--address", self.address, *options)

    def load(self, work: str, messages: int, *options: object) -> Figures:
        with self.spawn(work, messages, *options) as process:
            return figures_of(process)


@contextmanager
def redis(rig: Rig, synced: bool = True) -> Iterator[Server]:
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
    with tempfile.TemporaryDirectory(dir=rig.directory) as home:
        yield from serve(rig, "redis", port, ["redis-server", "--dir", home, *options])


@contextmanager
def nats(
    rig: Rig,
    name: str,
    synced: bool = True,
    cluster: Mapping[str, object] | None = None,
    monitor: str | None = None,
) -> Iterator[Server]:
    """`name` is `nats` for the core alone, or `jetstream`."""
    port = free_port()
    with tempfile.TemporaryDirectory(dir=rig.directory) as home:
        # A subscriber that falls behind must be waited for, and not cut off.
        settings: dict[str, object] = {"listen": f"127.0.0.1:{port}", "max_pending": 2048 * MIB}
        if name == "jetstream":
            sync = {"sync_interval": "always"} if synced else {}
            settings["jetstream"] = {"store_dir": home, **sync}
        if cluster:
            settings |= {"cluster": cluster, "server_name": str(port)}
        if monitor:
            settings["http"] = monitor
        config = Path(home) / "nats.conf"
        config.write_text(json.dumps(settings))
        yield from serve(rig, name, port, ["nats-server", "--config", config])


def serve(rig: Rig, name: str, port: int, command: Sequence[object]) -> Iterator[Server]:
    with rig.execute(*command) as process:

        def listens() -> bool:
            if process.child.poll() is not None:
                raise process.failure()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        wait_for(f"{name} to listen", listens)
        yield Server(rig, name, f"127.0.0.1:{port}", process.child.pid)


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


def disk_bytes_per_second(rig: Rig, size: int) -> float:
    blocks, file = max(1, size // MIB), rig.directory / "dd"
    began = time.perf_counter()
    with rig.execute(
        "dd", "if=/dev/zero", f"of={file}", "bs=1M", f"count={blocks}", "oflag=dsync"
    ) as dd:
        dd.finish()
    seconds = time.perf_counter() - began
    file.unlink()
    return blocks * MIB / seconds
