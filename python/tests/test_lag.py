"""The lag that a node shows for a Python subscriber."""

from conftest import fill, wait_for


def test_lag_is_what_the_program_has_yet_to_take(node, client):
    def lags():
        subscribers = node.status()["subscribers"]
        return {it["name"]: it["lag"] for it in subscribers if it["lagKnown"]}

    with (
        client.subscribe("s", name="busy") as busy,
        client.subscribe("s", "RARE", name="narrow"),
    ):
        fill(client, [b"x"] * 1000)
        for _ in range(7):
            next(busy)
        wait_for(lambda: lags() == {"busy": 993, "narrow": 0})
