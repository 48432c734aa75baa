"""Single runs of the `bus` case. Each starts its own servers, and returns its stats by name."""

import secrets
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from bus.hosts import GROUP, LINK, two_hosts
from harness import BenchError, Context, peak_bytes
from peers import servers
from peers.servers import Server, Stats

NETWORK = f"{LINK};{GROUP}"


@contextmanager
def daemon(ctx: Context, **settings: object) -> Iterator[tuple[Server, int]]:
    """A node with only a bus. Gives the daemon's process too."""
    with replace(ctx, settings={"bus": {"listen": 0, **settings}}).node() as node:
        pid = node.bus_pid()
        yield Server(ctx, "bus", node.address), pid
        if node.bus_pid() != pid:
            raise BenchError("the daemon was restarted during the run")


@dataclass(frozen=True)
class OneHost:
    server: str
    work: str
    messages: int
    options: tuple[object, ...] = ()
    # `bus.spin`. With None the key is left out, since release 0.1 refuses it.
    spin: str | None = None

    def __call__(self, ctx: Context) -> Stats:
        messages = ctx.scaled(self.messages)
        if self.server == "nats":
            with servers.nats(ctx, "nats") as server:
                return server.load(self.work, messages, *self.options)
        if self.server == "rendezvous":
            address = f"127.0.0.1:{servers.free_port()}"
            with daemon(ctx, rendezvous={"listen": address}):
                return Server(ctx, self.server, address).load(self.work, messages, *self.options)
        settings = {"spin": self.spin} if self.spin else {}
        with daemon(ctx, **settings) as (server, _):
            return server.load(self.work, messages, *self.options)


@dataclass(frozen=True)
class TwoHosts:
    """One publisher, and one subscriber across the link."""

    server: str
    messages: int
    options: tuple[object, ...] = ()
    loss_percent: int = 0
    has_key: bool = False

    def __call__(self, ctx: Context) -> Stats:
        messages, settings = ctx.scaled(self.messages), {"network": NETWORK}
        if self.has_key:
            key = ctx.directory / "bus.key"
            key.write_text(secrets.token_hex(32))
            settings["keyFile"] = str(key)
        with two_hosts(ctx, self.loss_percent) as hosts, ExitStack() as stack:
            options = ["--subscribers", 1, "--far", hosts.far_namespace, *self.options]
            if self.server == "bus":
                far, _ = stack.enter_context(daemon(hosts.far, **settings))
                near, _ = stack.enter_context(daemon(hosts.near, **settings))
                options += ["--address", near.address, "--far-address", far.address]
            return servers.load(hosts.near, self.server, "publish", messages, *options)


# Built apart, as docs/reference/performance.md describes.
AERON = Path(__file__).parents[2] / "target/aeron/release/tp-load-aeron"


@dataclass(frozen=True)
class Aeron:
    """Through shared memory, or with a loss given, by multicast across the link."""

    messages: int
    options: tuple[object, ...] = ()
    loss_percent: int | None = None

    def __call__(self, ctx: Context) -> Stats:
        # With a thread for each of its three jobs, the media driver would crowd out the programs.
        command = [
            "env",
            "AERON_THREADING_MODE=SHARED",
            "AERON_TERM_BUFFER_SPARSE_FILE=false",
            AERON,
            *self.options,
        ]
        command += ["--messages", ctx.scaled(self.messages)]
        with ExitStack() as stack:
            if self.loss_percent is not None:
                hosts = stack.enter_context(two_hosts(ctx, self.loss_percent))
                ctx, command = hosts.near, [*command, "--far", hosts.far_namespace]
            return servers.read_stats(stack.enter_context(ctx.execute(*command)))


def idle_micros(ctx: Context, seconds: int) -> float:
    """The processor time that a daemon and eight subscribers use in each idle second."""

    def used(pids: list[int]) -> int:
        threads = [it for pid in pids for it in Path(f"/proc/{pid}/task").glob("*/schedstat")]
        return sum(int(it.read_text().split()[0]) for it in threads)

    with daemon(ctx) as (server, pid), ExitStack() as stack:
        pids = [pid]
        for _ in range(8):
            subscriber = stack.enter_context(ctx.spawn("bus", "sub", "--discovery", server.address))
            subscriber.wait_for_stderr("subscribed")
            pids.append(subscriber.child.pid)
        time.sleep(1)
        before = used(pids)
        time.sleep(seconds)
        return (used(pids) - before) / seconds / 1000


def peak_memory(ctx: Context, size: int, reliability_bytes: int) -> list[int]:
    """The peak memory of the publisher's daemon and the far one. Each has a stopped subscriber."""
    messages = max(3, 2 * reliability_bytes // size + 1)
    with two_hosts(ctx) as hosts, ExitStack() as stack:
        (far, far_pid), (near, near_pid) = (
            stack.enter_context(daemon(it, network=NETWORK, reliabilityBytes=reliability_bytes))
            for it in (hosts.far, hosts.near)
        )
        stopped = []
        for server in (near, far):
            subscriber = stack.enter_context(server.spawn("straggle", messages, "--size", size))
            subscriber.wait_for_stderr("subscribed")
            subscriber.child.send_signal(signal.SIGSTOP)
            stopped.append(subscriber)
        near.load("publish", messages, "--size", size)
        for subscriber in stopped:
            subscriber.child.send_signal(signal.SIGCONT)
            subscriber.finish()
        return [peak_bytes(near_pid), peak_bytes(far_pid)]
