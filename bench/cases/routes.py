"""Compares a bus route with a core NATS route, and measures it over a link with added delay."""

from harness import Context, report
from peers import comparison, servers
from peers.rows import Row, rate
from route_trials import BareProxy, NatsRoute, Route

DELAY_MILLIS = 50

# A route never slows its publisher, so the publisher limits its lead over the subscriber. A
# short lead stays in the processor's caches, and only a long one can fill a link with much delay.
SHORT_LEAD, LONG_LEAD = LEADS = (50_000, 500_000)

# Enough that the one delay before the first message arrives counts for little.
MESSAGES = 6_000_000


def rows() -> list[Row]:
    direct = rate(*(Route(MESSAGES, lead) for lead in LEADS))
    nats = rate(*(NatsRoute(800_000, lead, pooled) for lead in LEADS for pooled in (True, False)))
    delayed = {"delayed": rate(Route(MESSAGES, LONG_LEAD, DELAY_MILLIS)), "no delay": direct}
    alone = {"proxy alone": rate(BareProxy(MESSAGES, LONG_LEAD, DELAY_MILLIS)), "no delay": direct}
    return [
        Row("route", "A route, 100 B", "messages/s", 2, {"tpo": direct, "core NATS": nats}),
        Row("delay", f"With {DELAY_MILLIS} ms each way", "messages/s", 0.5, delayed),
        Row("delay", "The proxy with no daemons", "messages/s", 1, alone),
    ]


def run(ctx: Context) -> None:
    """a route against a core NATS route, and through a proxy that delays it"""
    charts = comparison.choose(ctx, {"routes": rows()})
    comparison.require(servers.missing(ctx, "nats-server"))
    comparison.report_versions(ctx.tpo, "nats-server")
    results = comparison.measure(ctx, charts)
    for name, best in {name: best for (_, name), best in results.best.items()}.items():
        report(f"best for {name}", str(best))
