"""Single runs of the `bus` case. Each starts its own servers, and returns its stats by name."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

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

    def __call__(self, ctx: Context) -> Stats:
        messages = ctx.scaled(self.messages)
        if self.server == "nats":
            with servers.nats(ctx, "nats") as server:
                return server.load(self.work, messages, *self.options)
        with daemon(ctx) as (server, _):
            return server.load(self.work, messages, *self.options)


@dataclass(frozen=True)
class TwoHosts:
    """One publisher, and one subscriber across the link."""

    server: str
    messages: int
    options: tuple[object, ...] = ()
    loss_percent: int = 0

    def __call__(self, ctx: Context) -> Stats:
        messages = ctx.scaled(self.messages)
        with two_hosts(ctx, self.loss_percent) as hosts, ExitStack() as stack:
            options = ["--subscribers", 1, "--far", hosts.far_namespace, *self.options]
            if self.server == "bus":
                far, _ = stack.enter_context(daemon(hosts.far, network=NETWORK))
                near, _ = stack.enter_context(daemon(hosts.near, network=NETWORK))
                options += ["--address", near.address, "--far-address", far.address]
            return servers.load(hosts.near, self.server, "publish", messages, *options)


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
