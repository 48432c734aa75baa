"""Times how soon a standby on another host takes over when a group's active member is killed."""

import select
import time
from contextlib import ExitStack
from itertools import cycle

from bus.hosts import two_hosts
from bus.trials import NETWORK, daemon
from harness import TIMEOUT_SECONDS, BenchError, Context, Process

# A member joins in this time, and one that is merely silent is replaced after it.
ACTIVATION_SECONDS = 1
INTERVALS = ("--heartbeat=250ms", "--preparation=500ms", f"--activation={ACTIVATION_SECONDS}s")

# A standby that is still joining would make its takeover look slow.
JOINING_SECONDS = ACTIVATION_SECONDS + 0.4

STARTED = b"started\n"
COMMAND = ("sh", "-c", f"echo started; exec sleep {TIMEOUT_SECONDS}")

# Far longer than any takeover.
WAIT_SECONDS = 10 * ACTIVATION_SECONDS


def takeover_seconds(ctx: Context, kills: int) -> list[float]:
    """From each SIGKILL until the standby's command has printed. The hosts take turns."""
    with two_hosts(ctx) as hosts, ExitStack() as stack:
        buses = [
            stack.enter_context(daemon(it, network=NETWORK))[0] for it in (hosts.near, hosts.far)
        ]
        turns = cycle(buses)

        def join() -> Process:
            bus = next(turns)
            options = ("--discovery", bus.address, *INTERVALS)
            return stack.enter_context(bus.ctx.spawn("bus", "ft", "g", *options, "--", *COMMAND))

        active, times = join(), []
        wait_to_start(active)
        for _ in range(kills):
            standby = join()
            if (output := next_line(standby, JOINING_SECONDS)) is not None:
                raise BenchError("two members were active at once") if output else ended(standby)
            began = time.perf_counter()
            active.child.kill()
            wait_to_start(standby)
            times.append(time.perf_counter() - began)
            if next_line(active, WAIT_SECONDS) != b"":
                raise BenchError("a command outlived its member")
            active = standby
        return times


def wait_to_start(member: Process) -> None:
    output = next_line(member, WAIT_SECONDS)
    if output == b"":
        raise ended(member)
    if output != STARTED:
        raise BenchError(
            f"no command started within {WAIT_SECONDS} s; its member printed {output!r}"
        )


def next_line(member: Process, seconds: float) -> bytes | None:
    """Nothing if the time passes. The line is empty once the member and its command have ended."""
    is_ready, _, _ = select.select([member.stdout], [], [], seconds)
    return member.stdout.readline() if is_ready else None


def ended(member: Process) -> BenchError:
    member.child.wait()
    return member.failure()
