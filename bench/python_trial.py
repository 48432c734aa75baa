"""Measures one Python client library for the `python` case, and prints the results as JSON.

The arguments are `SYSTEM ADDRESS MESSAGES [FILE]`.
Every client publishes the same messages with one call each, until all are synced. It then reads
them back one at a time, and fails unless it gets just what it sent.
"""

import asyncio
import json
import sys
import time
from importlib import import_module
from typing import Any

TOPICS = [f"bench.{it}" for it in range(1000)]
IN_FLIGHT = 4096

Messages = list[tuple[str, Any]]
# When publishing began, when reading began, and the payloads.
Run = tuple[float, float, list[Any]]


def with_tpo(address: str, messages: Messages) -> Run:
    client = import_module("tpo").Client(address)
    with client.publisher("s") as publisher:
        began = time.perf_counter()
        for topic, payload in messages:
            publisher.publish(topic, payload)
    published = time.perf_counter()
    subscriber = client.subscribe("s", start="earliest", until="end")
    return began, published, [message.payload for message in subscriber]


def with_redis(address: str, messages: Messages) -> Run:
    import_module("hiredis")
    redis = import_module("redis").Redis.from_url(f"redis://{address}")
    pipeline, began = redis.pipeline(transaction=False), time.perf_counter()
    for start in range(0, len(messages), IN_FLIGHT):
        for topic, payload in messages[start : start + IN_FLIGHT]:
            pipeline.xadd("s", {"t": topic, "p": payload})
        pipeline.execute()
    published, after, payloads = time.perf_counter(), b"-", []
    while entries := redis.xrange("s", after, count=IN_FLIGHT):
        payloads += [fields[b"p"] for _, fields in entries]
        after = b"(" + entries[-1][0]
    return began, published, payloads


async def with_jetstream(address: str, messages: Messages) -> Run:
    connection = await import_module("nats").connect(f"nats://{address}")
    stream = connection.jetstream(publish_async_max_pending=IN_FLIGHT)
    await stream.add_stream(name="s", subjects=["bench.*"])
    began = time.perf_counter()
    for topic, payload in messages:
        await stream.publish_async(topic, payload)
    await stream.publish_async_completed()
    published = time.perf_counter()
    consumer = await stream.subscribe("bench.*", ordered_consumer=True)
    payloads = []
    async for message in consumer.messages:
        payloads.append(message.data)
        if len(payloads) == len(messages):
            break
    return began, published, payloads


def tables(address: str, rows: int, file: str) -> dict[str, float]:
    """The seconds that each takes to make a DataFrame of the same rows."""
    client, pandas = import_module("tpo").Client(address), import_module("pandas")
    readers = {
        "tpo": lambda: client.read("s", header=[]).to_pandas(),
        "pandas": lambda: pandas.read_csv(file),
        "pandas with times": lambda: pandas.read_csv(file, parse_dates=["time"]),
    }
    seconds, totals = {}, set()
    # The first turn loads each one's modules.
    for name in 2 * list(readers):
        began = time.perf_counter()
        frame = readers[name]()
        seconds[name] = time.perf_counter() - began
        totals.add((len(frame), frame["size"].sum()))
        del frame
    if [count for count, _ in totals] != [rows]:
        sys.exit(f"the tables differ: {totals}")
    return seconds


def rates(system: str, address: str, count: int) -> dict[str, float]:
    def payload(number: int) -> object:
        tick = {"sym": "IBM", "price": number / 100, "size": number}
        return tick if system == "tpo dicts" else b"%100d" % number

    messages = [(TOPICS[it % len(TOPICS)], payload(it)) for it in range(count)]
    if system == "jetstream":
        began, published, payloads = asyncio.run(with_jetstream(address, messages))
    else:
        side = with_redis if system == "redis" else with_tpo
        began, published, payloads = side(address, messages)
    ended = time.perf_counter()
    if payloads != [payload for _, payload in messages]:
        sys.exit("what was read is not what was sent")
    return {"publish": count / (published - began), "iterate": count / (ended - published)}


if __name__ == "__main__":
    system, address, count, *file = sys.argv[1:]
    stats = tables(address, int(count), *file) if file else rates(system, address, int(count))
    print(json.dumps(stats))
