"""Defines a row of a comparison's table, and the rows and goals of the `peers` case."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from harness import Context, Node
from peers.servers import Stats
from peers.trials import PACED, PACED_MESSAGES, LongLog, Trial, ceiling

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


def packed(server: str, messages: int, *options: object, replays: bool = False) -> list[Run]:
    """Entries of 256 KiB, with 16 MiB of them in flight as tpo has, over 1 or 4 connections."""
    common = ("--packed", "--count", 16, *options)
    return [
        Trial(server, messages, ("--publishers", n, "--window", 64 // n, *common), replays=replays)
        for n in (1, 4)
    ]


def throughput(has_batches: bool) -> list[Row]:
    disk = Side("bandwidth", [ceiling])
    small, large = Trial("tpo", 20_000_000), Trial("tpo", 2_200_000, ("--size", 1024))
    single = {
        "tpo": rate(small),
        "Redis": rate(*redis(1_500_000)),
        "JetStream": rate(*jetstream(300_000, has_batches)),
    }
    in_packs = {
        "tpo": rate(small),
        "Redis, packed": rate(*packed("redis", 7_000_000)),
        "JetStream, packed": rate(*packed("jetstream", 6_000_000)),
    }
    ours, theirs = Trial("tpo", 20_000_000, replays=True), packed("redis", 7_000_000, replays=True)

    def payload(trial: Trial) -> dict[str, Side]:
        return {"tpo": Side("bandwidth", [trial]), "bare disk": disk}

    def replay(stat: str) -> dict[str, Side]:
        return {"tpo": Side(stat, [ours]), "Redis, packed": Side("replay", theirs[:1])}

    waiting = ("--publishers", 64, "--wait")
    waiters = {
        name: rate(Trial(name.lower(), messages, waiting))
        for name, messages in (("tpo", 220_000), ("Redis", 240_000), ("JetStream", 16_000))
    }
    transports = {
        "shared memory": rate(small),
        "TCP": rate(Trial("tpo", 20_000_000, ("--tcp",))),
    }
    # The lead keeps subscribers within the ring. Further behind, they would no longer be live.
    four = ("--subscribers", 4, "--threads", 2, "--lead", 200_000)
    fanned = {
        "tpo": rate(Trial("tpo", 9_000_000, four)),
        "Redis, packed": rate(*packed("redis", 4_000_000, *four)),
    }
    return [
        Row("publish", "Synced publish, 100 B", "MB/s", 0.5, payload(small), is_headline=True),
        Row("publish", "Synced publish, 1 KiB", "MB/s", 0.85, payload(large)),
        Row("local", "Synced publish, against TCP", "messages/s", 1, transports),
        Row("packed", "Peers with packed entries", "messages/s", 1, in_packs),
        Row("entries", "Peers with an entry a message", "messages/s", None, single),
        Row("replay", "Direct replay", "messages/s", None, replay("replay")),
        Row("replay", "Served replay", "messages/s", None, replay("served")),
        Row("replay", "Direct replay, from disk", "messages/s", None, replay("cold replay")),
        Row("replay", "Served replay, from disk", "messages/s", None, replay("cold served")),
        Row("fanout", "4 live subscribers", "messages/s", None, fanned),
        Row("waiting", "64 waiting publishers", "messages/s", 1.2, waiters),
    ]


def latency() -> list[Row]:
    def paced(server: str, *options: object, synced: bool = True, idle: int = 0) -> Run:
        return Trial(server, PACED_MESSAGES, (*PACED, *options), synced, idle=idle)

    def row(work: str, stat: str, goal: float, runs: Mapping[str, Run]) -> Row:
        sides = {name: Side(stat, [run]) for name, run in runs.items()}
        return Row("latency", f"{work}, {stat}", "µs", goal, sides)

    synced = {"tpo": paced("tpo"), "Redis": paced("redis"), "JetStream": paced("jetstream")}
    written = {
        "tpo": paced("tpo", synced=False),
        "core NATS": paced("nats", synced=False),
        "tpo over TCP": paced("tpo", "--tcp", synced=False),
        "bare socket": paced("relay", synced=False),
    }
    tcp = paced("tpo", "--tcp")
    over_tcp = {"tpo": tcp, "Redis": paced("redis")}
    bare = {"tpo": tcp, "bare disk and socket": paced("relay")}
    # Only a worker's first 8 clients get shared memory, and the idle ones connect first.
    crowded = {"beside them": paced("tpo", "--tcp", idle=1000), "alone": tcp}
    return [
        *(row("Synced delivery", stat, 1, synced) for stat in ("p50", "p99")),
        row("Synced delivery over TCP", "p50", 1, over_tcp),
        row("The same against no server", "p50", 1.1, bare),
        *(row("Written delivery", stat, 1, written) for stat in ("p50", "p99")),
        row("1,000 idle subscribers, over TCP", "p50", 1.1, crowded),
    ]


def growth(long_logs: Callable[[], Node]) -> list[Row]:
    def tpo(messages: int, *options: object) -> Side:
        return rate(Trial("tpo", messages, options))

    def own_topics(*options: object) -> dict[str, Side]:
        many = ("--subscribers", 1000, "--threads", 2, "--own-topics", *options)
        return {
            "own topics": tpo(7_000_000, *many),
            "one on all": tpo(17_000_000, "--subscribers", 1),
        }

    long, short = LongLog(long_logs, "long"), LongLog(long_logs, "short")
    topics = {"100,000": tpo(20_000_000, "--topics", 100_000), "1,000": tpo(20_000_000)}
    restart = {"5 GB": Side("restart", [long]), "0.5 GB": Side("restart", [short])}
    return [
        Row("fanout", "1,000 subscribers, exact", "messages/s", 0.6, own_topics()),
        Row("fanout", "1,000 subscribers, wildcard", "messages/s", 0.6, own_topics("--wildcards")),
        Row("topics", "100,000 topics", "messages/s", 0.85, topics),
        Row("log", "A 5 GB log", "messages/s", 0.85, {"5 GB": rate(long), "0.5 GB": rate(short)}),
        Row("log", "Restart on 5 GB", "ms", 1.5, restart),
    ]
