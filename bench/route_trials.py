"""Single runs of the `routes` case, which publish on one server and subscribe on another."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from harness import BenchError, Context, Node
from peers import servers
from peers.servers import Stats


@contextmanager
def router(ctx: Context, **routes: object) -> Iterator[Node]:
    with replace(ctx, settings={"bus": {"listen": 0, "routes": routes}}).node() as node:
        node.bus_pid()
        yield node


@contextmanager
def proxy(ctx: Context, address: str, delay_millis: int) -> Iterator[str]:
    options = ("--address", address, "--delay-millis", delay_millis)
    with servers.spawn_load(ctx, "proxy", "hold", 0, *options) as process:
        yield process.wait_for_stderr(r"listening on (\S+)\n")[1]


def across(ctx: Context, server: str, near: str, far: str, messages: int, lead: int) -> Stats:
    options = ("--address", near, "--far-address", far, "--subscribers", 1, "--lead", lead)
    return servers.load(ctx, server, "publish", ctx.scaled(messages), *options)


@dataclass(frozen=True)
class Route:
    messages: int
    lead: int
    delay_millis: int = 0

    def __call__(self, ctx: Context) -> Stats:
        with ExitStack() as stack:
            far = stack.enter_context(router(ctx, listen=0))
            address = far.route_endpoint()
            if self.delay_millis:
                address = stack.enter_context(proxy(ctx, address, self.delay_millis))
            neighbour = {"address": address, "export": ">"}
            near = stack.enter_context(router(ctx, neighbours=[neighbour]))
            stats = across(ctx, "bus", near.address, far.address, self.messages, self.lead)
            links = near.json("status", "--json")["bus"]["links"]
            if any(link["connections"] > 1 for link in links):
                raise BenchError(f"the link broke during the run: {links}")
            return stats


@dataclass(frozen=True)
class NatsRoute:
    messages: int
    lead: int
    # Whether the route has a pool of connections, as it does by default, or just one.
    is_pooled: bool

    def __call__(self, ctx: Context) -> Stats:
        shared = {"name": "bench", "compression": "off", "pool_size": 3 if self.is_pooled else -1}
        address = f"127.0.0.1:{servers.free_port()}"
        caller = {"listen": "127.0.0.1:-1", "routes": [f"nats://{address}"]}
        with (
            servers.nats(ctx, "nats", cluster=shared | {"listen": address}) as far,
            servers.nats(ctx, "nats", cluster=shared | caller) as near,
        ):
            return across(ctx, "nats", near.address, far.address, self.messages, self.lead)


@dataclass(frozen=True)
class BareProxy:
    """The same messages from one socket to another, with only the delay between."""

    messages: int
    lead: int
    delay_millis: int

    def __call__(self, ctx: Context) -> Stats:
        options = ("--subscribers", 1, "--lead", self.lead, "--delay-millis", self.delay_millis)
        return servers.load(ctx, "relay", "publish", ctx.scaled(self.messages), *options)
