"""What TLS and subject permissions cost a publisher."""

from dataclasses import replace

from pairs import compare, publish_rate
from rig import Rig


def run(rig: Rig) -> None:
    """the publish rate in the clear, and with TLS and subject permissions"""
    keys = rig.directory / "keys"
    with rig.spawn("init", "--secure", keys) as init:
        init.finish()
    token = keys / "admin.token"
    user = {"name": "feed", "tokenFile": str(token), "publish": {"s": ["FX.>", "tpo.bench.*"]}}
    tls = {"cert": str(keys / "node.pem"), "key": str(keys / "node.key")}
    options = ["--ca", keys / "ca.pem", "--token-file", token]
    secure = replace(rig, settings={"tls": tls, "users": [user]}, client_options=options)
    compare(rig, 0.7, plain=lambda: publish_rate(rig), secure=lambda: publish_rate(secure))
