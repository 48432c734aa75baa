"""Simulates two hosts as private network namespaces, joined by one link, with no route out."""

import ctypes
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from harness import TIMEOUT_SECONDS, Context
from peers.servers import not_on_path

# tp-load knows these too, and sends multicast nowhere else.
LINK = "tpo-bench"
GROUP = "239.1.1.1"


@dataclass(frozen=True)
class Hosts:
    """Publishers go on `near`, and subscribers on `far`."""

    near: Context
    far: Context
    far_namespace: str


def zmq_version() -> str | None:
    """The version of a libzmq that has epgm."""
    try:
        library = ctypes.CDLL("libzmq.so.5")
    except OSError:
        return None
    parts = [ctypes.c_int() for _ in range(3)]
    library.zmq_version(*map(ctypes.byref, parts))
    return ".".join(str(part.value) for part in parts) if library.zmq_has(b"pgm") else None


def missing() -> list[str]:
    """Why this user cannot make the hosts, and what to do about it."""
    if absent := not_on_path("unshare", "nsenter", "ip"):
        return absent
    tried = subprocess.run(["unshare", "-rn", "true"], capture_output=True, text=True)
    if tried.returncode == 0:
        return []
    return [f"`unshare -rn` said {tried.stderr.strip()!r}; allow user namespaces, or run as root"]


@contextmanager
def two_hosts(ctx: Context, loss_percent: int = 0) -> Iterator[Hosts]:
    """The far host drops this share of the datagrams that come to it, at random."""
    # The second is made from within the first, so that one user namespace owns both.
    with host(ctx, ctx, "-rn") as (near, _), host(ctx, near, "-n") as (far, far_pid):
        near.run(*f"ip link add {LINK} type veth peer name {LINK} netns {far_pid}".split())
        for number, side in enumerate((near, far), 1):
            side.run("ip", "link", "set", "lo", "up")
            side.run(*f"ip address add 10.0.0.{number}/24 broadcast + dev {LINK}".split())
            # Otherwise veth passes a sender's whole batch as one packet of 64 KiB.
            side.run(*f"ip link set {LINK} mtu 1500 gso_max_segs 1 up".split())
        if loss_percent:
            rule = f"iifname {LINK} meta l4proto udp numgen random mod 100 < {loss_percent} drop"
            chain = f"chain loss {{ type filter hook prerouting priority 0 ; {rule} ; }}"
            far.run(*f"nft table ip bench {{ {chain} ; }}".split())
        yield Hosts(near, far, f"/proc/{far_pid}/ns/net")


@contextmanager
def host(ctx: Context, parent: Context, flags: str) -> Iterator[tuple[Context, int]]:
    """A namespace lasts while a process is in it. Gives a context for it, and that process."""
    hold = f"echo made >&2; exec sleep {TIMEOUT_SECONDS}"
    with parent.execute("unshare", flags, "sh", "-c", hold) as holder:
        holder.wait_for_stderr("^made")
        pid = holder.child.pid
        enter = ("nsenter", "--target", pid, "--user", "--net", "--preserve-credentials")
        yield replace(ctx, prefix=enter), pid
