"""The harness that every benchmark case uses to start nodes, run commands and print results."""

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, TypeVar

MIB = 1 << 20

# Only a broken run waits this long for anything.
TIMEOUT_SECONDS = 600

# A worker that has served this long is not in a crash loop, so it is restarted at once.
SERVING_SECONDS = 2.1

T = TypeVar("T")


class BenchError(Exception):
    """A run cannot go on, or its result would mean nothing."""


def report(label: str, stat: str) -> None:
    print(f"  {label:28}{stat}", flush=True)


def wait_for(what: str, probe: Callable[[], T | None]) -> T:
    """Polls until `probe` gives something true."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        if value := probe():
            return value
        time.sleep(0.02)
    raise BenchError(f"gave up waiting for {what}")


def proc_number(pid: int, file: str, name: str) -> int:
    """A number from one of a process's files in /proc."""
    found = re.search(rf"^{name}:\s*(\d+)", Path(f"/proc/{pid}/{file}").read_text(), re.MULTILINE)
    if not found:
        raise BenchError(f"/proc/{pid}/{file} has no {name}; the process may have ended")
    return int(found[1])


def peak_bytes(pid: int) -> int:
    return proc_number(pid, "status", "VmHWM") * 1024


def disk_bytes(directory: Path) -> int:
    """The space that its files take. Their owner may be deleting some."""
    total = 0
    for file in directory.iterdir():
        with suppress(FileNotFoundError):
            total += file.stat().st_blocks * 512
    return total


@dataclass(frozen=True)
class Process:
    """A command in the background."""

    child: "subprocess.Popen[bytes]"
    stdout: IO[bytes]
    stderr: Path

    def wait_for_stderr(self, pattern: str) -> re.Match[str]:
        def probe() -> re.Match[str] | None:
            has_ended = self.child.poll() is not None
            found = re.search(pattern, self.stderr.read_text(errors="replace"))
            if has_ended and not found:
                raise self.failure()
            return found

        return wait_for(repr(pattern), probe)

    def finish(self) -> bytes:
        """Waits for success, and gives the rest of its output."""
        output = self.stdout.read()
        if self.child.wait() != 0:
            raise self.failure()
        return output

    def failure(self) -> BenchError:
        output = self.stderr.read_text(errors="replace")
        return BenchError(f"{self.child.args!r} ended with {self.child.returncode}:\n{output}")


@dataclass(frozen=True)
class Context:
    """The binary under test, and a directory that is deleted after the case."""

    tpo: Path
    # The load generator, which stays the same when a case runs an earlier `tpo`.
    load: Path
    directory: Path
    scale: float
    # Where charts go, and the groups of rows to compare. With none named, all are.
    charts: Path
    only: Sequence[str]
    # The binary of an earlier release, for a case that compares with one.
    earlier: Path | None = None
    # Top-level keys of every node's file, and options of every client.
    settings: Mapping[str, object] = field(default_factory=dict)
    client_options: Sequence[object] = ()
    # The words that go before every command, to run it on another host.
    prefix: Sequence[object] = ()

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def need_space(self, size: int) -> None:
        free = shutil.disk_usage(self.directory).free
        if free < size * 1.2:
            raise BenchError(
                f"this case needs {size * 1.2 / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free; "
                "give another --dir, or a smaller --scale"
            )

    def spawn(self, *arguments: object) -> AbstractContextManager[Process]:
        """Runs `tpo ARGUMENTS` until the block ends."""
        return self.execute(self.tpo, *arguments)

    def run(self, *command: object) -> bytes:
        """Runs any command, which must succeed, and returns its output."""
        with self.execute(*command) as process:
            return process.finish()

    @contextmanager
    def execute(self, *command: object) -> Iterator[Process]:
        """Runs any command until the block ends."""
        ignored = {"RT_LOG_PATH", "RUST_LOG", "TPO_TOKEN", "TPO_CA"}
        with (
            tempfile.NamedTemporaryFile(dir=self.directory) as stderr,
            subprocess.Popen(
                list(map(str, (*self.prefix, *command))),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env={name: value for name, value in os.environ.items() if name not in ignored},
            ) as child,
        ):
            assert child.stdout is not None
            try:
                yield Process(child, child.stdout, Path(stderr.name))
            finally:
                child.stdout.close()
                child.terminate()
                child.send_signal(signal.SIGCONT)
                try:
                    child.wait(30)
                except subprocess.TimeoutExpired:
                    child.kill()

    @contextmanager
    def supervisor(self, *streams: dict[str, object]) -> Iterator[tuple[Process, float]]:
        """Runs `tpo start` until the block ends, and then deletes its logs. Gives when it began."""
        with tempfile.TemporaryDirectory(dir=self.directory) as scratch:
            config = Path(scratch) / "ems.yaml"
            listeners = {"discovery": {"listen": 0}, "http": {"listen": 0}}
            config.write_text(json.dumps({**listeners, **self.settings, "streams": streams}))
            began = time.monotonic()
            with self.spawn("start", config) as supervisor:
                yield supervisor, began

    @contextmanager
    def node(self, *streams: dict[str, object]) -> Iterator["Node"]:
        """As `supervisor`, but waits until every stream runs or stands by."""
        with self.supervisor(*streams) as (supervisor, _):
            listening = supervisor.wait_for_stderr(r"discovery is listening.*?(127\.0\.0\.1:\d+)\D")
            node = Node(self, listening[1])
            for stream in streams:
                node.wait_until_up(str(stream["name"]))
            yield node


@dataclass(frozen=True)
class Node:
    ctx: Context
    address: str

    def spawn(self, *arguments: object) -> AbstractContextManager[Process]:
        return self.ctx.spawn(*arguments, "--discovery", self.address, *self.ctx.client_options)

    def run(self, *arguments: object) -> bytes:
        """Runs a command that must succeed, and returns its output."""
        with self.spawn(*arguments) as process:
            return process.finish()

    def json(self, *arguments: object) -> Any:
        return json.loads(self.run(*arguments))

    def status(self, stream: str) -> Any:
        return self.json("status", stream, "--json")["streams"][0]

    def state(self, stream: str) -> str:
        """Unlike `status`, this works for a degraded stream, for which the command fails."""
        with self.spawn("status", stream, "--json") as status:
            return str(json.load(status.stdout)["streams"][0]["state"])

    def wait_until_up(self, stream: str) -> None:
        wait_for(f"{stream} to start", lambda: self.state(stream) in ("running", "standby"))

    def bench(self, stream: str, messages: int, *options: object) -> Any:
        return self.json("bench", stream, "--json", "--force", "--messages", messages, *options)

    def worker_pid(self, stream: str, other_than: int | None = None) -> int:
        def probe() -> int | None:
            status = self.status(stream)
            is_ready = status["state"] == "running" and status["pid"] != other_than
            return int(status["pid"]) if is_ready else None

        return wait_for(f"a worker for {stream}", probe)

    def bus_pid(self) -> int:
        def probe() -> int | None:
            status = self.json("status", "--json")["bus"]
            return int(status["pid"]) if status["state"] == "running" else None

        return wait_for("the bus", probe)

    def route_endpoint(self) -> str:
        def probe() -> str | None:
            return self.json("status", "--json")["bus"].get("routeEndpoint") or None

        return wait_for("the route's port", probe)

    def restart_worker(self, stream: str) -> None:
        pid = self.worker_pid(stream)
        os.kill(pid, signal.SIGKILL)
        self.worker_pid(stream, other_than=pid)
