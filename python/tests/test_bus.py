"""The bus, certified delivery and groups."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import PATIENCE

import tpo

QUICK = {"heartbeat": 0.1, "preparation": 0.5, "activation": 2}


def test_publish_and_subscribe_with_changing_filters(client):
    with client.bus() as bus, bus.subscribe("A") as subscriber:
        bus.publish("A", {"n": 1}, origin="feed", id=4)
        first = subscriber.next(PATIENCE)
        assert (first.subject, first.payload, first.origin, first.id) == ("A", {"n": 1}, "feed", 4)
        with pytest.raises(tpo.InvalidError, match="no request"):
            bus.reply(first, "x")
        subscriber.add_filters(["B"])
        subscriber.remove_filters("A")
        bus.publish("A", "unwanted")
        bus.publish("B", b"wanted")
        assert subscriber.next(PATIENCE).payload == b"wanted"
    with pytest.raises(tpo.ClosedError):
        bus.publish("A", "late")


def test_request_and_reply(client):
    with client.bus() as bus, ThreadPoolExecutor() as pool, bus.subscribe("ASK") as requests:
        pool.submit(lambda: [bus.reply(it, answer) for it in requests for answer in "ab"])
        assert bus.request("ASK", "?", timeout=PATIENCE).payload == "a"
        with bus.request_many("ASK", "?", timeout=PATIENCE) as replies:
            assert [next(replies).payload for _ in "ab"] == ["a", "b"]
        assert list(bus.request_many("NOBODY", "?", timeout=0.05)) == []
        with pytest.raises(tpo.TimedOutError, match="NOBODY"):
            bus.request("NOBODY", "?", timeout=0.05)


def test_a_plain_loop_raises_on_a_loss(node, client):
    subscriber = client.bus().subscribe()
    os.kill(json.loads(node.run("status", "--json"))["bus"]["pid"], signal.SIGKILL)
    with pytest.raises(tpo.LossError) as raised:
        subscriber.next(PATIENCE)
    assert raised.value.event.cause == "reconnected"


def test_a_certified_message_that_a_listener_failed_on_comes_again(client, tmp_path):
    bus, ledger = client.bus(), tmp_path / "book"
    with bus.certified_sender("desk", ledger=tmp_path / "desk", listeners=["book"]) as sender:
        assert [sender.publish("ORDER", it) for it in "abc"] == [1, 2, 3]
        sender.flush()
        with pytest.raises(KeyError), bus.certified_listener("book", ledger=ledger) as listener:
            for order in listener:
                {"a": "handled"}[order.payload]
        with bus.certified_listener("book", ledger=ledger, explicit=True) as listener:
            orders = [listener.next(PATIENCE) for _ in range(2)]
            assert [(it.payload, it.origin) for it in orders] == [("b", "desk"), ("c", "desk")]
            listener.confirm(orders[-1])
            sender.settled(PATIENCE)
        assert [(it.listener, it.messages) for it in sender.debts] == [("book", 0)]
        sender.publish("ORDER", "late", time_limit=0.05)
        notice = sender.next_notice(PATIENCE)
        assert (type(notice), notice.first) == (tpo.Expired, 4)
        assert sender.remove_listener("book") and not sender.remove_listener("book")


def test_a_standby_takes_over(client):
    bus = client.bus()
    with bus.join("feed", weight=2, **QUICK) as first, bus.monitor("feed") as monitor:
        assert [first.next_event(PATIENCE) for _ in range(2)] == [tpo.Prepare(), tpo.Activate()]
        with bus.join("feed", **QUICK) as second:
            peers = next(it for it in monitor if len(it) == 2)
            assert [(it.weight, it.is_active) for it in peers] == [(2, True), (1, False)]
            assert first.is_active is True and second.is_active is False
            second.set_weight(3)
            assert first.next_event(PATIENCE) == tpo.Deactivate()
            first.close()
            assert tpo.Activate() in second


def test_a_close_that_times_out_keeps_what_it_had_to_send(node, client):
    bus, daemon = client.bus(), json.loads(node.run("status", "--json"))["bus"]["pid"]
    subscriber = bus.subscribe("A")
    os.kill(daemon, signal.SIGSTOP)
    try:
        bus.publish("A", "x")
        for _ in range(2):
            with pytest.raises(tpo.TimedOutError):
                bus.close(0.1)
    finally:
        os.kill(daemon, signal.SIGCONT)
    bus.close()
    assert subscriber.next(PATIENCE).payload == "x"


def test_a_request_that_nobody_can_answer_fails_at_once(client):
    with client.bus() as bus:
        with pytest.raises(tpo.NoRespondersError, match="NOBODY") as raised:
            bus.request("NOBODY", "?", timeout=3600)
        assert isinstance(raised.value, tpo.TimedOutError)
        assert list(bus.request_many("NOBODY", "?", timeout=3600)) == []


def test_an_inbox_gets_what_is_sent_to_it_and_the_replies_that_name_it(client):
    with client.bus() as bus, bus.inbox() as inbox, bus.subscribe("ASK") as requests:
        bus.publish(inbox.subject, "direct")
        bus.publish_with_reply("ASK", "?", inbox.subject)
        bus.reply(requests.next(PATIENCE), "reply")
        assert [inbox.next(PATIENCE).payload for _ in "ab"] == ["direct", "reply"]


def test_idle_members_of_a_queue_take_turns(client):
    with (
        client.bus() as bus,
        bus.subscribe("JOB", queue="q") as one,
        bus.subscribe("JOB", queue="q") as other,
    ):
        bus.publish("JOB", "a")
        bus.publish("JOB", "b")
        assert {it.next(PATIENCE).payload for it in (one, other)} == {"a", "b"}
