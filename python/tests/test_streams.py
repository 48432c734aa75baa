"""Publishers and subscribers, in the blocking form."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from conftest import PATIENCE, TPO, fill, stored, wait_for

import tpo


def test_every_start_and_end(node, client):
    fill(client, "ab")
    node.run("stream", "roll", "s")
    fill(client, "cd")

    def read(**range):
        return "".join(it.payload for it in client.subscribe("s", **{"until": "end", **range}))

    with client.subscribe("s", start="earliest") as subscriber:
        _, second, third = (subscriber.next(PATIENCE) for _ in range(3))
        bookmark = subscriber.bookmark()
    assert read() == read(start="latest") == ""
    assert read(start="earliest") == read(start=timedelta(hours=1)) == read(name="new") == "abcd"
    assert read(start="roll") == read(start=3) == read(last=2) == "cd"
    assert read(start=third.logged) == read(start=str(third.logged)) == "cd"
    assert read(start=bookmark) == "d"
    assert read(start=1, until=2) == read(start=1, until=second.logged) == "ab"
    for bad in [{"start": "first"}, {"start": 0}, {"start": 1, "last": 1}, {"until": "now"}]:
        with pytest.raises(tpo.InvalidError):
            read(**bad)


def test_the_header_and_the_events(node, client):
    with client.publisher("s") as publisher:
        publisher.publish("A.B", "x", id=7, origin="feed", time=tpo.Timestamp(1))
    node.run("stream", "roll", "s")
    events = client.subscribe("s", start="earliest").events()
    message, *rest = (next(events) for _ in range(3))
    header = (message.position, message.topic, message.origin, message.id, message.time.nanos)
    assert header == (1, "A.B", "feed", 7, 1)
    assert {type(it) for it in rest} == {tpo.Roll, tpo.CaughtUp}
    roll = next(it for it in rest if isinstance(it, tpo.Roll))
    assert roll.date is None and roll.day == client.days("s")[0].date is not None


def test_a_stream_is_rolled_trimmed_and_reset(node, client):
    with client.publisher("s") as publisher:
        publisher.publish("A", "x")
    assert client.roll("s") == 2
    assert client.trim("s", client.days("s")[0].date) == (1, 1)
    assert client.trim("s", "9999-01-01") == (1, 2)
    with pytest.raises(tpo.Error, match="still holds a log"):
        client.reset_stream("s")
    node.run("stream", "stop", "s")
    shutil.rmtree(node.status()["logPath"])
    client.reset_stream("s")
    assert [it.first for it in client.days("s")] == [1]


def test_a_dedup_group_stores_each_id_once(client):
    for ids in [(1, 2), (2, 3)]:
        publisher = client.publisher("s", dedup="feed")
        for id in ids:
            publisher.publish("A", {"n": id}, id=id)
        totals = publisher.close()
    assert [(it.origin, it.id) for it in publisher.watermarks] == [("feed", 2)]
    assert (totals.stored, totals.duplicates, totals.acknowledged_id) == (1, 1, 3)
    assert stored(client) == [{"n": 1}, {"n": 2}, {"n": 3}]


def test_pause_filters_and_commits(client):
    fill(client, "abc")
    fill(client, "d", "B")
    with client.subscribe("s", "A", name="rdb") as subscriber:
        assert subscriber.next(PATIENCE).payload == "a"
        subscriber.commit()
        assert subscriber.pause() == 2
        with pytest.raises(TimeoutError):
            subscriber.next(0.1)
        assert subscriber.resume() == 2
        assert subscriber.next(PATIENCE).payload == "b"
        assert subscriber.set_filters(["B"]) == 3
        assert subscriber.next(PATIENCE).payload == "d"
    assert client.subscribe("s", name="rdb").next(PATIENCE).payload == "b"


def test_a_waiting_read_releases_the_gil_and_steps_aside_for_other_threads(client):
    subscriber, seen = client.subscribe("s", "A"), []
    with ThreadPoolExecutor() as pool, subscriber:
        loop = pool.submit(lambda: [seen.append(it.payload) for it in subscriber])
        fill(client, "a")
        wait_for(lambda: seen)
        subscriber.set_filters("B")
        fill(client, "b", "B")
        wait_for(lambda: len(seen) == 2)
    loop.result()
    assert seen == ["a", "b"]


def test_a_plain_loop_raises_on_a_gap_and_can_go_on(start):
    node = start(streams=[{"name": "s", "retention": {"age": "1s"}}])
    client = tpo.Client(node.address)
    fill(client, "ab")
    node.run("stream", "roll", "s")
    wait_for(lambda: node.status()["positions"]["min"] == 3)
    with pytest.raises(tpo.LossError):
        client.read("s", start=1)
    assert [it.last for it in client.read("s", start=1, allow_gaps=True).gaps] == [2]
    messages = iter(client.subscribe("s", start=1))
    with pytest.raises(tpo.LossError) as raised:
        next(messages)
    assert (raised.value.event.first, raised.value.event.last) == (1, 2)
    fill(client, "c")
    assert next(messages).payload == "c"


def test_a_plain_loop_raises_on_a_reset(node, client):
    fill(client, "a")
    subscriber = client.subscribe("s", start="earliest")
    assert subscriber.next(PATIENCE).payload == "a"
    log = node.status()["logPath"]
    node.run("stream", "stop", "s")
    shutil.rmtree(log)
    node.run("stream", "reset", "s")
    with pytest.raises(tpo.LossError) as raised:
        subscriber.next(PATIENCE)
    assert isinstance(raised.value.event, tpo.Reset)


def test_each_message_comes_once_through_worker_kills(node, client):
    subscriber, count = client.subscribe("s"), 0
    with ThreadPoolExecutor() as pool, client.publisher("s", buffer_bytes=4096) as publisher:
        kills = pool.submit(lambda: [node.kill_worker() for _ in range(4)])
        reading = pool.submit(lambda: list(iter(lambda: subscriber.next(PATIENCE).payload, "end")))
        while not kills.done():
            publisher.publish("A", {"n": count})
            count += 1
        publisher.publish("A", "end")
    kills.result()
    assert reading.result() == [{"n": it} for it in range(count)]


def test_errors_are_sorted_by_what_to_do(node, client):
    with pytest.raises(tpo.NodeError) as raised:
        client.publisher("nope")
    assert raised.value.kind == "unknown_stream"
    with pytest.raises(tpo.InvalidError, match="filter"):
        client.subscribe("s", "A.>.B")
    publisher = client.publisher("s", timeout=1)
    node.run("stream", "stop", "s")
    publisher.publish("A", "x")
    with pytest.raises(tpo.TimedOutError) as raised:
        publisher.close()
    assert raised.value.unknown + raised.value.not_written == 1
    with client.publisher("t") as publisher:
        pass
    with pytest.raises(tpo.ClosedError):
        publisher.publish("A", "x")
    node.process.terminate()
    node.process.wait()
    with pytest.raises(ConnectionError):
        tpo.Client(node.address).subscribe("s")


def test_tls_and_tokens(start, tmp_path, monkeypatch):
    keys = tmp_path / "keys"
    subprocess.run([TPO, "init", "--secure", keys], check=True, capture_output=True)
    ca, token = keys / "ca.pem", keys / "admin.token"
    grants = {"publish": {"s": ["A"]}, "subscribe": {"s": [">"]}}
    node = start(
        tls={"cert": str(keys / "node.pem"), "key": str(keys / "node.key")},
        users=[{"name": "feed", "tokenFile": str(token), **grants}],
        streams=[{"name": "s"}],
    )
    fill(tpo.Client(node.address, ca=ca, token_file=token), "a")
    with pytest.raises(tpo.DeniedError):
        tpo.Client(node.address, ca=ca, token="x" * 32).subscribe("s")
    monkeypatch.setenv("TPO_DISCOVERY", node.address)
    monkeypatch.setenv("TPO_CA", os.fspath(ca))
    assert stored(tpo.Client(token=token.read_text())) == ["a"]


def test_a_feed_that_numbers_afresh_is_refused_unless_it_says_how(start):
    node = start(streams=[{"name": "s"}])

    def publish(group, day, **options):
        with tpo.Client(node.address).publisher("s", dedup=group, **options) as publisher:
            publisher.publish("A", day, id=1)
        return publisher.totals.stored

    assert publish("plain", "monday") == publish("daily", "monday", reset_at_roll=True) == 1
    node.run("stream", "roll", "s")
    with pytest.raises(tpo.Error, match=r"differs.*trust_ids"):
        publish("plain", "tuesday")
    assert publish("plain", "tuesday", trust_ids=True) == 0
    assert publish("daily", "tuesday", reset_at_roll=True) == 1


def test_a_publisher_logs_what_it_waits_for(start, caplog):
    node = start(streams=[{"name": "s"}])
    publisher = tpo.Client(node.address).publisher("s", timeout=2)
    node.run("stream", "stop", "s")
    publisher.publish("A", "one")
    with pytest.raises(tpo.Error, match="away"):
        publisher.close()
    assert ("tpo", 30, 'waiting for stream "s": its state is stopped') in caplog.record_tuples


def test_a_message_leads_to_the_label_of_its_sender(node, monkeypatch):
    monkeypatch.setenv("TPO_LABEL", "nyse-a")
    client = tpo.Client(node.address)
    fill(client, ["x"])
    assert (client.publisher_at("s", 1).label, client.publisher_at("s", 1).user) == ("nyse-a", None)
    with pytest.raises(tpo.NodeError, match="the log has 1 to 1"):
        client.publisher_at("s", 2)
