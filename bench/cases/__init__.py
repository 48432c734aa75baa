"""Lists the benchmark cases. Each is a module here, whose `run` has a one-line summary."""

from collections.abc import Callable

from cases import (
    bus,
    certified,
    dedup,
    idle,
    peers,
    python,
    replays,
    replicas,
    restart,
    routes,
    secure,
    seek,
    soak,
    stall,
    tables,
    watermarks,
)
from harness import Context

CASES: dict[str, Callable[[Context], None]] = {
    "peers": peers.run,
    "bus": bus.run,
    "certified": certified.run,
    "routes": routes.run,
    "replicas": replicas.run,
    "tables": tables.run,
    "python": python.run,
    "stall": stall.run,
    "replays": replays.run,
    "seek": seek.run,
    "dedup": dedup.run,
    "watermarks": watermarks.run,
    "secure": secure.run,
    "idle": idle.run,
    "restart": restart.run,
    "soak": soak.run,
}
