"""Defines a row of a comparison's table, and the rows and goals of the `peers` case."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from harness import Context, Node
from peers.servers import Stats
from peers.trials import PACED, PACED_MESSAGES, LongLog, Trial

Run = Callable[[Context], Stats]


@dataclass(frozen=True)
class Side:
    """One figure, from whichever of these runs gives the best."""

    stat: str
    runs: Sequence[Run]


@dataclass(frozen=True)
class Row:
    """The first side is measured against the second. Any others are only shown."""

    group: str
    work: str
    unit: str
    goal: float | None
    sides: Mapping[str, Side]
    # It gets every pair, however far from its goal the first rounds are.
    is_headline: bool = False

    @property
    def less_is_better(self) -> bool:
        return self.unit in ("µs", "ms")


def rate(*runs: Run) -> Side:
    return Side("rate", runs)


def redis(messages: int, *options: object, synced: bool = True) -> list[Run]:
    """Redis syncs once for each turn of its loop, so it gains from more connections."""
    shapes = ((1, 4096), (16, 256), (16, 4096), (64, 1024))
    return [
        Trial("redis", messages, ("--publishers", count, "--window", window, *options), synced)
        for count, window in shapes
    ]


def jetstream(messages: int, has_batches: bool, *options: object) -> list[Run]:
    """Synced, it syncs each message, or each atomic batch."""
    single: list[Run] = [Trial("jetstream", messages // 20, options)]
    shapes = [("--batches", "--publishers", count, *options) for count in (1, 4)]
    return single + [Trial("jetstream", messages, shape) for shape in shapes if has_batches]


def throughput(has_batches: bool) -> list[Row]:
    def publish(ours: int, theirs: int, *options: object) -> dict[str, Side]:
        return {
            "tpo": Side("rate", [Trial("tpo", ours, options)]),
            "Redis": Side("rate", redis(theirs, *options)),
            "JetStream": Side("rate", jetstream(theirs // 5, has_batches, *options)),
        }

    def against_disk(sides: dict[str, Side]) -> dict[str, Side]:
        disk = Side("bandwidth", [Trial("dd", 512)])
        return {"tpo": Side("bandwidth", sides["tpo"].runs), "dd": disk}

    def replay(stat: str) -> dict[str, Side]:
        return {
            name: Side(stat if name == "tpo" else "replay", side.runs)
            for name, side in (small | {"JetStream": unsynced["JetStream unsynced"]}).items()
        }

    small, large = publish(5_000_000, 300_000), publish(500_000, 100_000, "--size", 1024)
    shapes = [("--publishers", count) for count in (1, 4)]
    unsynced = {
        "Redis unsynced": Side("rate", redis(300_000, synced=False)[:2]),
        "JetStream unsynced": rate(*(Trial("jetstream", 200_000, it, False) for it in shapes)),
        "bare socket": Side("rate", [Trial("relay", 5_000_000, ("--subscribers", 1), False)]),
    }
    waiting = ("--publishers", 64, "--wait")
    waiters = {
        name: Side("rate", [Trial(name.lower(), messages, waiting)])
        for name, messages in (("tpo", 64_000), ("Redis", 64_000), ("JetStream", 3200))
    }
    # The lead keeps subscribers within the ring. Further behind, they would no longer be live.
    fanned = publish(4_000_000, 200_000, "--subscribers", 4, "--lead", 200_000)
    everyone, ticks = small | unsynced, publish(2_000_000, 300_000, "--ticks")
    return [
        Row("publish", "Synced publish, 100 B", "messages/s", 12, everyone, is_headline=True),
        Row("publish", "Its payload", "MB/s", 0.75, against_disk(small)),
        Row("publish", "Synced publish, 1 KiB", "messages/s", None, large),
        Row("publish", "Its payload, 1 KiB", "MB/s", 0.9, against_disk(large)),
        Row("publish", "Synced publish, ticks", "messages/s", None, ticks),
        Row("publish", "Direct replay", "messages/s", 20, replay("replay")),
        Row("publish", "Served replay", "messages/s", 10, replay("served")),
        Row("fanout", "4 live subscribers", "messages/s", 10, fanned),
        Row("waiting", "64 waiting publishers", "messages/s", 1.2, waiters),
    ]


def latency() -> list[Row]:
    def paced(server: str, synced: bool) -> list[Run]:
        return [Trial(server, PACED_MESSAGES, PACED, synced)]

    synced = {
        "tpo": paced("tpo", True),
        "Redis": paced("redis", True),
        "JetStream": paced("jetstream", True),
        "bare disk and socket": paced("relay", True),
    }
    written = {
        "tpo": paced("tpo", False),
        "core NATS": paced("nats", False),
        "bare socket": paced("relay", False),
    }
    return [
        Row("latency", f"{work}, {p}", "µs", goal, {name: Side(p, it) for name, it in runs.items()})
        for work, goal, runs in (("Synced delivery", 0.7, synced), ("Written delivery", 1, written))
        for p in ("p50", "p99")
    ]


def growth(long_logs: Callable[[], Node]) -> list[Row]:
    def tpo(*options: object) -> Side:
        return rate(Trial("tpo", 5_000_000, options))

    long, short = LongLog(long_logs, "long"), LongLog(long_logs, "short")
    own = {
        "own topics": tpo("--subscribers", 1000, "--own-topics"),
        "one on all": tpo("--subscribers", 1),
    }
    topics = {"ten times": tpo("--topics", 10_000), "base": tpo()}
    restart = {"ten times": Side("restart", [long]), "base": Side("restart", [short])}
    return [
        Row("fanout", "1,000 subscribers", "messages/s", 0.5, own),
        Row("topics", "10,000 topics", "messages/s", 0.85, topics),
        Row(
            "log", "A 5 GB log", "messages/s", 0.85, {"ten times": rate(long), "base": rate(short)}
        ),
        Row("log", "Restart on 5 GB", "ms", 1.5, restart),
    ]
