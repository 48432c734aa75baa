"""Compares the C library's speed with that of the Rust client."""

import json
import subprocess
from pathlib import Path

from harness import Context
from paired_runs import compare_rounds
from peers import servers
from peers.servers import Stats

ROOT = Path(__file__).resolve().parent.parent.parent
MESSAGES = 5_000_000


def run(ctx: Context) -> None:
    """The C library's rates against the Rust client's, at one call a message"""
    prefix, program = ctx.directory / "usr", ctx.directory / "calls"
    subprocess.run([ROOT / "c/install.sh", prefix], check=True)
    library = (f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-ltpo")
    ctx.run("cc", "-O2", "-o", program, ROOT / "bench/calls.c", *library)
    count = ctx.scaled(MESSAGES)
    ctx.need_space(count * 120)

    def one_side(side: str) -> Stats:
        with ctx.node({"name": "s"}) as node:
            if side == "C":
                return dict(json.loads(ctx.run(program, node.address, count)))
            return servers.load(ctx, "tpo", "calls", count, "--address", node.address)

    def rates(round_index: int) -> Stats:
        sides = {it: one_side(it) for it in sorted(["C", "Rust"], reverse=round_index % 2 == 1)}
        return {f"{side} {work}": rate for side, it in sides.items() for work, rate in it.items()}

    compare_rounds(rates, "/s", 0.8, [(f"C {it}", f"Rust {it}") for it in ("publish", "subscribe")])
