"""The cases. A new one is a module here and a row below. Its `run` has a one-line summary."""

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
from rig import Rig

CASES: dict[str, Callable[[Rig], None]] = {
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
