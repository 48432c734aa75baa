"""Lists the benchmark cases. Each is a module here, whose `run` has a one-line summary."""

from collections.abc import Callable
from importlib import import_module

from harness import Context

# In the order of `run.py --help`.
NAMES = """
    peers bus certified routes replicas rows kdb tables python c dataframe
    stall replays seek topics index screen many_topics between archive
    formats browsers dedup watermarks secure idle restart earlier soak
"""

CASES: dict[str, Callable[[Context], None]] = {
    name: import_module(f"cases.{name}").run for name in NAMES.split()
}
