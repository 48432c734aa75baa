"""Measures how much TLS and subject permissions slow a publisher."""

from dataclasses import replace

from harness import Context
from paired_runs import compare, publish_rate

# Shared memory is not encrypted. A worker with so few descriptors keeps its clients on TCP.
OVER_TCP = ("prlimit", "--nofile=4096")


def run(ctx: Context) -> None:
    """the publish rate over TCP in the clear, and with TLS and subject permissions"""
    ctx = replace(ctx, prefix=OVER_TCP)
    keys = ctx.directory / "keys"
    ctx.run(ctx.tpo, "init", "--secure", keys)
    token = keys / "admin.token"
    user = {"name": "feed", "tokenFile": str(token), "publish": {"s": ["FX.>", "tpo.bench.*"]}}
    tls = {"cert": str(keys / "node.pem"), "key": str(keys / "node.key")}
    options = ["--ca", keys / "ca.pem", "--token-file", token]
    secure = replace(ctx, settings={"tls": tls, "users": [user]}, client_options=options)
    compare(ctx, 0.7, plain=lambda: publish_rate(ctx), secure=lambda: publish_rate(secure))
