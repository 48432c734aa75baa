"""Compares certified delivery with Redis, and measures its disk and memory, and takeovers."""

from statistics import median

from bus import hosts
from certified.takeovers import takeover_seconds
from certified.trials import TRIM_SECONDS, Delivery, footprint
from harness import Context, report
from peers import comparison, servers
from peers.rows import Row, Side, redis
from peers.table import format_number
from peers.trials import Trial

# At 100 bytes each, these make 1 GB.
MESSAGES = 10_000_000
SEGMENT_MIB = 32
MEMORY_MIB = 64

KILLS = 15
TAKEOVER_MILLIS = 200

# The entries in each XREADGROUP, and so in each XACK.
COUNTS = (4096, 32_768)


def delivery() -> list[Row]:
    # The group has one consumer, since several would each get only a part, in no common order.
    group = ("--subscribers", 1, "--group")
    theirs = [run for count in COUNTS for run in redis(200_000, *group, "--count", count)]
    sides = {"tpo": Side("rate", [Delivery(3_000_000)]), "Redis": Side("rate", theirs)}
    return [Row("rate", "Synced and confirmed, 100 B", "messages/s", 3, sides)]


def run(ctx: Context) -> None:
    """certified delivery against Redis's consumer groups, its ledger and memory, and takeovers"""
    others = {"ledger": report_ledger, "backlog": report_backlog, "takeover": report_takeovers}
    charts = comparison.choose(ctx, {"certified": delivery()}, *others)
    chosen = [name for name in others if name in (ctx.only or others)]
    absent = servers.missing(ctx, *(["redis-server"] if charts else []))
    comparison.require(absent + (hosts.missing() if "takeover" in chosen else []))
    comparison.report_versions(ctx.tpo, *(["redis-server"] if charts else []))

    if charts:
        results = comparison.measure(ctx, charts)
        for trial in results.rounds:
            if isinstance(trial, Trial):
                comparison.report_rates("Redis", trial.options, results.series(trial, "rate"))
    for name in chosen:
        others[name](ctx)


def report_ledger(ctx: Context) -> None:
    messages = ctx.scaled(MESSAGES)
    stats = footprint(ctx, messages, is_backlog=False)
    report("a live listener", f"{messages:,} messages")
    report("ledger MiB, as sending ends", f"{stats['stored']:.4g}")
    report_trimmed(stats["trimmed"])


def report_backlog(ctx: Context) -> None:
    messages = ctx.scaled(MESSAGES)
    stats = footprint(ctx, messages, is_backlog=True)
    report("a backlog", f"{messages:,} messages, in a ledger of {stats['stored']:.4g} MiB")
    report("catching up", f"{format_number(stats['rate'])} messages/s")
    comparison.report_worst("sender's peak MiB", stats["memory"], MEMORY_MIB)
    report_trimmed(stats["trimmed"])


def report_trimmed(mib: float) -> None:
    comparison.report_worst(f"ledger MiB, {TRIM_SECONDS} s after", mib, 2 * SEGMENT_MIB)


def report_takeovers(ctx: Context) -> None:
    # Two at the least, so that each host takes over.
    millis = [it * 1e3 for it in takeover_seconds(ctx, max(2, ctx.scaled(KILLS)))]
    goal = comparison.at_most(median(millis), TAKEOVER_MILLIS)
    report(f"takeover, median of {len(millis)}", f"{median(millis):.3g} ms {goal}")
    report("takeover, worst", f"{max(millis):.3g} ms")
