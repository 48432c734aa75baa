"""Runs streams and the bus for a long time, and fails if memory, descriptors or disk use grow."""

import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from cases.tables import TABLE_STREAM, make_file
from harness import (
    MIB,
    BenchError,
    Context,
    Node,
    disk_bytes,
    peak_bytes,
    proc_number,
    report,
    wait_for,
)

SECONDS = 1800
RATE = 20_000
STREAMS = ("fed", "captured", "ticks")
# A ring of the default size swings by megabytes with the size of its batches, which hides a leak.
SIZES: dict[str, object] = {
    "bufferBytes": "1MiB",
    "segmentSize": "8MiB",
    "retention": {"size": "128MiB"},
}

Q_ROWS = 50_000
ROUNDS_IN_A_DAY = 10

# With two filters each, these more than fill MAX_RETIRED and MAX_VERSIONS in bus/src/routes.
HISTORY_CLIENTS = 2400

# Rings, windows and logs have filled after the first third. The last third may then pass the second
# by this share, and by a little that depends on the moment of sampling.
GROWTH = 0.05
SLACK = {
    "high-water mark": 4 * MIB,
    "heap": 4 * MIB,
    "memory": 4 * MIB,
    "descriptors": 4,
    "disk": 16 * MIB,
}
# A floor must also not rise by more than this in every sixth of the run.
CREEP = {"heap": MIB // 64, "memory": MIB // 4, "descriptors": 0}
# A collection grows by doubling, and so in few steps. The heap's floor may rise by only this much
# in all, beyond its share of GROWTH.
HEAP_RISE = MIB // 8

# The keys are the kind of resource, and the name of the process or log that uses it.
Sample = dict[tuple[str, str], int]


def run(ctx: Context) -> None:
    """memory, descriptors and disk over 30 minutes of streams, tables, routes and clients"""
    seconds, heaps = ctx.scaled(SECONDS), ctx.directory / "heaps"
    ctx = with_heap_probe(ctx, heaps)
    with ExitStack() as stack:
        trades = make_file(ctx, Q_ROWS)
        near, far = start_nodes(ctx, stack)
        fill_histories(ctx, near, far, heaps)
        load = ("--rate", RATE, "--messages", RATE * seconds, "--json")
        steady = {
            "stream's clients": near.spawn("bench", "fed", "--dedup", "--force", *load),
            "bus's clients": far.spawn("bus", "bench", *load),
            "responder": far.spawn("bus", "reply", "ASK", "yes"),
        }
        clients = {name: stack.enter_context(it) for name, it in steady.items()}
        wait_for("the first capture", lambda: near.status("captured")["positions"]["current"])
        pids = {name: it.child.pid for name, it in clients.items()} | server_pids(near, far)
        logs = {name: Path(near.status(name)["logPath"]) for name in STREAMS}
        logs |= {name: ctx.directory / name for name in ("sender", "listener")}
        sixths: list[list[Sample]] = [[] for _ in range(6)]
        began = time.monotonic()
        # The steady clients must still be there for the last sample.
        while (share := (time.monotonic() - began) / (0.98 * seconds - 5)) < 1:
            run_short_lived_clients(near, far, logs)
            run_table_clients(ctx, near, trades, sum(map(len, sixths)) % ROUNDS_IN_A_DAY == 0)
            sixths[int(share * 6)].append(take_sample(pids, logs, heaps))
            time.sleep(min(2, seconds / 100))
        for name in ("stream's clients", "bus's clients"):
            clients[name].finish()
        if not server_pids(near, far).items() <= pids.items():
            raise BenchError("a server process was restarted")
        stored = sum(near.status(name)["positions"]["current"] for name in STREAMS)
        report("stored", f"{stored:,} messages, in {sum(map(len, sixths))} rounds of clients")
    check_growth(sixths[2:])


def with_heap_probe(ctx: Context, heaps: Path) -> Context:
    """Each process then keeps the size of its live heap in `heaps`, in a file named by its id."""
    heaps.mkdir()
    probe = ctx.directory / "heap.so"
    ctx.run("cc", "-O2", "-shared", "-fPIC", "-o", probe, Path(__file__).parent.parent / "heap.c")
    # What is in a thread's cache of freed blocks would count as live.
    no_cache = "GLIBC_TUNABLES=glibc.malloc.tcache_count=0"
    return replace(ctx, prefix=("env", no_cache, f"LD_PRELOAD={probe}", f"TPO_HEAP_DIR={heaps}"))


def start_nodes(ctx: Context, stack: ExitStack) -> tuple[Node, Node]:
    """The near node captures what is published on the far one, and republishes a stream."""
    both = {"import": ">", "export": ">"}
    bus = {"listen": 0, "routes": {"listen": 0, **both}}
    far = stack.enter_context(replace(ctx, settings={"bus": bus}).node())
    bus = {"listen": 0, "routes": {"neighbours": [{"address": far.route_endpoint(), **both}]}}
    children = {"kdb": {"listen": 0}, "archive": {"path": str(ctx.directory / "archive")}}
    streams = [
        {"name": "fed", "republish": True, **SIZES},
        {"name": "captured", "capture": "tpo.bench.>", **SIZES},
        {**TABLE_STREAM, "name": "ticks", **SIZES, **children},
    ]
    return stack.enter_context(replace(ctx, settings={"bus": bus}).node(*streams)), far


def fill_histories(ctx: Context, near: Node, far: Node, heaps: Path) -> None:
    """Fills the routers' histories at once. Filling for hours, they would look like a leak.

    As many clients again then show that the histories have stopped growing.
    """
    clients = min(HISTORY_CLIENTS, ctx.scaled(HISTORY_CLIENTS))
    pids, sizes = (near.bus_pid(), far.bus_pid()), []
    subscribe = ("bus", "sub", "PASSING.CLIENT.A", "PASSING.CLIENT.B")
    for _ in range(2):
        for _ in range(clients):
            with near.spawn(*subscribe) as one, far.spawn(*subscribe) as two:
                one.wait_for_stderr("subscribed")
                two.wait_for_stderr("subscribed")
        time.sleep(1)
        sizes.append([heap_bytes(heaps, pid) for pid in pids])
    report("daemons' heaps", f"{show('heap', sizes[0])} when filled, then {show('heap', sizes[1])}")
    if ctx.scale >= 1 and any(to > was + CREEP["heap"] for was, to in zip(*sizes, strict=True)):
        raise BenchError("a daemon's heap grows with each client that has come and gone")


def heap_bytes(heaps: Path, pid: int) -> int:
    size = int.from_bytes((heaps / str(pid)).read_bytes(), sys.byteorder)
    if not size:
        raise BenchError(f"the probe has not measured the heap of process {pid}; it needs glibc")
    return size


def server_pids(near: Node, far: Node) -> dict[str, int]:
    pids = {f"worker of {name}": near.worker_pid(name) for name in STREAMS}
    pids |= {name: near.status("ticks")[name]["pid"] for name in ("kdb", "archive")}
    pids |= {"near daemon": near.bus_pid(), "far daemon": far.bus_pid()}
    return pids | {"supervisor": proc_number(pids["near daemon"], "status", "PPid")}


def run_short_lived_clients(near: Node, far: Node, logs: dict[str, Path]) -> None:
    quiet = ("--format", "raw", "--count")
    sender = ("--certified", "desk", "--ledger", logs["sender"], "--listener", "gateway")
    listener = ("--certified", "gateway", "--ledger", logs["listener"])
    # This is before the ring, and well short of what retention is about to remove.
    on_disk = max(1, near.status("fed")["positions"]["current"] - 700_000)
    commands: list[tuple[object, ...]] = [
        ("pub", "fed", "NOTE", "passing"),
        ("sub", "fed", "NOTE", "--name", "notes", "--until-end"),
        ("sub", "fed", "--from", on_disk, "--no-direct", *quiet, 1000),
        ("sub", "fed", "--via-bus", *quiet, 1000),
        ("sub", "captured", "--last", 1000, *quiet, 1000),
        ("stream", "roll", "captured"),
        ("bus", "request", "ASK", "well?"),
        ("status",),
    ]
    for command in commands:
        near.run(*command)
    with (
        far.spawn("bus", "sub", "ORDER", *listener, *quiet, 100) as listening,
        near.spawn("bus", "pub", "ORDER", *range(100), *sender) as sending,
    ):
        listening.finish()
        sending.finish()


def run_table_clients(ctx: Context, near: Node, trades: Path, ends_day: bool) -> None:
    """A q feed sends rows to a q subscriber, and others read their last values."""
    gateway = near.status("ticks")["kdb"]["endpoint"]
    load = ("--messages", Q_ROWS, "--file", trades, "--count", 100, "--subscribers", 1)
    ctx.run(ctx.load, "kdb", "rows", "--address", gateway, *load)
    near.run("sub", "ticks", "--snapshot", "--until-end")
    near.run("topics", "ticks")
    if ends_day:
        near.run("stream", "roll", "ticks")


def take_sample(pids: dict[str, int], logs: dict[str, Path], heaps: Path) -> Sample:
    sample = {("disk", name): disk_bytes(path) for name, path in logs.items()}
    for name, pid in pids.items():
        # The program's own pages are left out, since they come in as each path first runs.
        kinds = ("RssAnon", "RssShmem")
        sample["memory", name] = sum(proc_number(pid, "status", it) for it in kinds) * 1024
        # A sample seldom falls in a burst, so the kernel's high-water mark is checked too.
        peak = peak_bytes(pid) - proc_number(pid, "status", "RssFile") * 1024
        sample["high-water mark", name] = peak
        sample["heap", name] = heap_bytes(heaps, pid)
        sample["descriptors", name] = len(list(Path(f"/proc/{pid}/fd").iterdir()))
    return sample


def check_growth(spans: list[list[Sample]]) -> None:
    """Takes the samples of the last four sixths of the run.

    A burst raises a peak once. A leak also raises the floor, the lowest sample, in every
    span. Either fails the case, and the error says which it was.
    """
    if not all(spans):
        raise BenchError("the run was too short to compare; give a larger --scale")
    grown = []
    for key in sorted(spans[0][0]):
        kind, name = key
        peaks, floors = ([pick(it[key] for it in span) for span in spans] for pick in (max, min))
        report(name, f"{kind}: peaks of {show(kind, peaks)}; floors of {show(kind, floors)}")
        # The archiver holds memory only while it works, which a sample catches by chance.
        has_peak = not (name == "archive" and kind in ("heap", "memory"))
        if has_risen(kind, floors):
            grown.append(f"the floor of {kind} ({name}), as with a leak")
        elif has_peak and max(peaks[2:]) > max(peaks[:2]) * (1 + GROWTH) + SLACK[kind]:
            grown.append(f"the peak of {kind} ({name})")
    if grown:
        raise BenchError(f"these have grown: {'; '.join(grown)}")


def has_risen(kind: str, floors: list[int]) -> bool:
    if kind == "heap" and floors[-1] > floors[0] * (1 + GROWTH) + HEAP_RISE:
        return True
    return kind in CREEP and all(to > was + CREEP[kind] for was, to in pairwise(floors))


def show(kind: str, levels: list[int]) -> str:
    if kind == "descriptors":
        return ", ".join(map(str, levels))
    if kind == "heap":
        return ", ".join(str(it >> 10) for it in levels) + " KiB"
    return ", ".join(f"{it / MIB:.1f}" for it in levels) + " MiB"
