"""Compares this build's servers with those of an earlier release, under the same client."""

from dataclasses import dataclass, replace

from bus.rows import PACED as BUS_PACED
from bus.trials import OneHost
from certified.trials import Delivery
from harness import BenchError, Context
from peers import comparison, servers
from peers.rows import Row, Run, Side
from peers.servers import Stats
from peers.trials import PACED, PACED_MESSAGES, Trial


@dataclass(frozen=True)
class OnEarlier:
    """The same run, with the earlier release's binary as the server."""

    run: Run

    def __call__(self, ctx: Context) -> Stats:
        assert ctx.earlier is not None
        return self.run(replace(ctx, tpo=ctx.earlier))


def row(group: str, work: str, unit: str, stat: str, run: Run) -> Row:
    sides = {"this build": Side(stat, [run]), "earlier": Side(stat, [OnEarlier(run)])}
    return Row(group, work, unit, 1.1 if unit == "µs" else 0.9, sides, is_headline=True)


def rows() -> list[Row]:
    stream = Trial("tpo", 20_000_000, replays=True)
    paced = Trial("tpo", PACED_MESSAGES, PACED)
    bus = OneHost("bus", "publish", 8_000_000, ("--subscribers", 1, *BUS_PACED))
    return [
        row("stream", "Synced publish", "messages/s", "rate", stream),
        row("stream", "Served replay", "messages/s", "served", stream),
        row("latency", "Synced delivery, p50", "µs", "p50", paced),
        row("bus", "The bus on one host", "messages/s", "rate", bus),
        row("certified", "Certified delivery", "messages/s", "rate", Delivery(6_000_000)),
    ]


def run(ctx: Context) -> None:
    """streams, the bus and certified delivery against the release that --earlier names"""
    if not ctx.earlier:
        raise BenchError("this case needs --earlier, with the `tpo` binary of a release")
    comparison.require(servers.missing(ctx))
    ctx.need_space(ctx.scaled(3_000_000_000))
    comparison.measure(ctx, comparison.choose(ctx, {"earlier": rows()}))
