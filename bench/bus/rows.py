"""Defines the rows of the `bus` case's table, with their goals. Each run lasts about a second."""

from bus.trials import Aeron, OneHost, TwoHosts
from peers.rows import Row, Side, rate

# Not every system slows a publisher for a subscriber, so it must keep near the slowest by itself.
PACED = ("--lead", 50_000)
FILTERS = ("--filters", 100_000)

# ZMQ_RATE. Its best rate lies within these, and past that it fails to deliver everything.
MEGABITS = (500, 1000, 1500, 2000, 4000, 8000)

# The most that a datagram carries at an MTU of 1,500.
DATAGRAM_BYTES = 1472


def one_host() -> list[Row]:
    def publish(server: str, messages: int, subscribers: int, *options: object) -> Side:
        shape = ("--subscribers", subscribers, *PACED, *options)
        return rate(OneHost(server, "publish", messages, shape))

    def round_trip(stat: str) -> dict[str, Side]:
        servers = {"tpo": "bus", "core NATS": "nats"}
        return {name: Side(stat, [OneHost(it, "request", 8000)]) for name, it in servers.items()}

    one = {"tpo": publish("bus", 4_000_000, 1), "core NATS": publish("nats", 1_500_000, 1)}
    four = {"tpo": publish("bus", 2_000_000, 4), "core NATS": publish("nats", 600_000, 4)}
    filters = {"100,000 filters": publish("bus", 4_000_000, 1, *FILTERS), "one filter": one["tpo"]}
    memory = {"tpo": one["tpo"], "Aeron": rate(Aeron(12_000_000))}
    transports = {"shared memory": one["tpo"], "TCP": publish("bus", 4_000_000, 1, "--tcp")}
    protocols = {"Rendezvous": publish("rendezvous", 3_000_000, 1), "native": transports["TCP"]}
    shared = rate(OneHost("bus", "share", 4_000_000, ("--subscribers", 4)))
    queue = {"a queue of four": shared, "one subscriber": one["tpo"]}
    # The clients gain by spinning too only if each has a core.
    spinners = [OneHost("bus", "request", 8000, ("--spin-micros", it), "100us") for it in (0, 100)]
    spinning = {
        "spinning": Side("p50", spinners),
        "sleeping": round_trip("p50")["tpo"],
    }
    return [
        Row("host", "One host, 1 subscriber", "messages/s", 3, one),
        Row("host", "One host, 4 subscribers", "messages/s", 3, four),
        Row("aeron", "One host, against Aeron", "messages/s", 0.75, memory),
        Row("local", "One host, against TCP", "messages/s", 1, transports),
        Row("rendezvous", "One host, Rendezvous against TCP", "messages/s", 0.5, protocols),
        Row("queue", "One host, a queue group", "messages/s", 0.5, queue),
        Row("request", "Request and reply, p50", "µs", 0.5, round_trip("p50")),
        Row("spin", "Request and reply, p50, spinning", "µs", 1, spinning),
        Row("request", "Request and reply, p99", "µs", None, round_trip("p99")),
        Row("filters", "One host, 100,000 filters", "messages/s", 0.8, filters),
    ]


def epgm(loss_percent: int) -> Side:
    return rate(*(TwoHosts("epgm", 1_000_000, ("--megabits", it), loss_percent) for it in MEGABITS))


def aeron(loss_percent: int) -> Side:
    """It repairs sooner if its receiver does not wait for others to ask first."""
    windows = ("|rcv-wnd=128k", "|rcv-wnd=2m", "|rcv-wnd=2m|group=false")
    shapes = [(*PACED, "--parameters", it) for it in windows]
    return rate(*(Aeron(1_500_000, it, loss_percent) for it in shapes))


def two_hosts() -> list[Row]:
    def tpo(*options: object, loss_percent: int = 0) -> Side:
        return rate(TwoHosts("bus", 3_000_000, (*PACED, *options), loss_percent))

    whole, lossy = tpo(), tpo(loss_percent=1)
    payload = {
        "tpo": Side("bandwidth", whole.runs),
        "bare UDP": Side("bandwidth", [TwoHosts("udp", 250_000, ("--size", DATAGRAM_BYTES))]),
    }
    filters = {"100,000 filters": tpo(*FILTERS), "one filter": whole}
    keyed = {"a key": rate(TwoHosts("bus", 3_000_000, PACED, has_key=True)), "no key": whole}
    against = [{"tpo": whole, "Aeron": aeron(0)}, {"tpo": lossy, "Aeron": aeron(1)}]
    return [
        Row("link", "Two hosts, payload", "MB/s", 0.5, payload),
        Row("epgm", "Two hosts, no loss", "messages/s", 1, {"tpo": whole, "epgm": epgm(0)}),
        Row("epgm", "Two hosts, 1% loss", "messages/s", 1, {"tpo": lossy, "epgm": epgm(1)}),
        Row("aeron", "Two hosts, against Aeron", "messages/s", 1, against[0]),
        Row("aeron", "Two hosts, 1% loss, against Aeron", "messages/s", 1, against[1]),
        Row("key", "The cost of a key", "messages/s", 0.8, keyed),
        Row("loss", "The cost of 1% loss", "messages/s", 0.8, {"1% loss": lossy, "no loss": whole}),
        Row("filters", "Two hosts, 100,000 filters", "messages/s", 0.8, filters),
    ]
