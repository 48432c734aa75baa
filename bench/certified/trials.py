"""Single runs of the `certified` case, each with its own daemon and ledgers."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bus.trials import daemon
from harness import MIB, Context, Process, disk_bytes, peak_bytes
from peers.servers import Server, Stats, read_stats

# A sender keeps even confirmed messages for 2 s, in case a listener that saw them registers.
TRIM_SECONDS = 3

# A message of 100 bytes takes less than this in a ledger.
MESSAGE_BYTES = 150


@contextmanager
def bus_and_ledgers(ctx: Context, messages: int) -> Iterator[tuple[Server, Path]]:
    ctx.need_space(messages * MESSAGE_BYTES)
    with daemon(ctx) as (bus, _), tempfile.TemporaryDirectory(dir=ctx.directory) as ledgers:
        yield Server(ctx, "certified", bus.address), Path(ledgers)


@dataclass(frozen=True)
class Delivery:
    """One sender and one listener, timed until the sender has every confirmation."""

    messages: int

    def __call__(self, ctx: Context) -> Stats:
        messages = ctx.scaled(self.messages)
        with bus_and_ledgers(ctx, messages) as (server, ledgers):
            return server.load("publish", messages, "--subscribers", 1, "--ledgers", ledgers)


def footprint(ctx: Context, messages: int, is_backlog: bool) -> Stats:
    """The MiB that a sender takes. For a backlog, its listener starts once all is stored."""
    with bus_and_ledgers(ctx, messages) as (server, ledgers), ExitStack() as stack:

        def start(work: str, is_ready: str) -> Process:
            process = stack.enter_context(server.spawn(work, messages, "--ledgers", ledgers))
            process.wait_for_stderr(is_ready)
            return process

        def ledger_mib() -> float:
            return disk_bytes(ledgers / "sender") / MIB

        if is_backlog:
            sender = start("hold", "all stored")
            stored = ledger_mib()
            listener = start("replay", "subscribed")
        else:
            listener = start("replay", "subscribed")
            sender = start("hold", "all stored")
            stored = ledger_mib()
        rate = read_stats(listener)["rate"]
        sender.wait_for_stderr("all confirmed")
        time.sleep(TRIM_SECONDS)
        memory = peak_bytes(sender.child.pid) / MIB
        return {"rate": rate, "stored": stored, "trimmed": ledger_mib(), "memory": memory}
