"""The kdb+ gateway, with clients and decoders that others wrote."""

import datetime
import re
import socket
import ssl
import struct
import subprocess
import threading
from pathlib import Path

import aiokdb
import kola
import polars as pl
import pytest
from aiokdb import MessageType, TypeEnum, b9, cv, d9, kf, ki, kk, ks, ktn
from aiokdb.compress import compress
from conftest import PATIENCE, TPO, stored, wait_for

import tpo

ROOT = Path(__file__).parents[2]
SCHEMA = "trade:([] time:`timespan$(); sym:`g#`symbol$(); price:`float$(); size:`int$())"
STREAM = {"name": "s", "tables": "sym.q", "kdb": {"listen": 0}}
SYMS = ["IBM", "BRK.B", "KO"]


class Q:
    """A connection whose every value is encoded and decoded by aiokdb."""

    def __init__(self, port, credentials="rdb:", wrap=lambda it: it):
        self.socket = wrap(socket.create_connection(("127.0.0.1", port), PATIENCE))
        self.socket.sendall(credentials.encode() + b"\3\0")
        self.file = self.socket.makefile("rb")
        assert self.file.read(1) == b"\3"

    def receive(self):
        header = self.file.read(8)
        return header[1], d9(header + self.file.read(struct.unpack("<I", header[4:])[0] - 8))

    def ask(self, request):
        self.socket.sendall(b9(cv(request) if isinstance(request, str) else request, 1))
        kind, response = self.receive()
        assert kind == MessageType.RESPONSE and response.t != TypeEnum.KRR, response
        return response


class Rdb(Q):
    """Does as r.q does, and keeps the sizes of each day's trades."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        schemas, log = self.ask("(.u.sub[`;`];`.u `i`L)").kK()
        for pair in schemas.kK():
            assert pair.kK()[1]["sym"].attrib == 4 and len(pair.kK()[1]) == 0
        count, self.log = log.kK()[0].aJ(), log.kK()[1].aS()
        data, offset, self.days, self.ended = Path(self.log[1:]).read_bytes(), 8, [[]], []
        for _ in range(count):
            record, offset = aiokdb._d9_unpackfrom(data, offset)
            function, table, columns = record.kK()
            assert (function.aS(), table.aS()) == ("upd", "trade")
            self.days[0].extend(columns.kK()[3].kI())
        self.replayed = len(self.days[0])

    def follow(self, last):
        while last not in self.days[-1][-1:]:
            kind, call = self.receive()
            assert kind == MessageType.ASYNC
            if call.kK()[0].aS() == ".u.end":
                days = struct.unpack("<i", b9(call.kK()[1])[9:])[0]
                self.ended.append(datetime.date(2000, 1, 1) + datetime.timedelta(days))
                self.days.append([])
            else:
                self.days[-1].extend(call.kK()[2]["size"].kI())


def port_of(node, stream="s"):
    return int(wait_for(lambda: node.status(stream)["kdb"]["endpoint"]).split(":")[1])


def row(size):
    return kk(cv(".u.upd"), ks("trade"), kk(ks(SYMS[size % 3]), kf(size / 4), ki(size)))


@pytest.fixture
def node(start, tmp_path):
    (tmp_path / "sym.q").write_text(SCHEMA)
    return start(streams=[STREAM])


def test_kxkdb_publishes_flushes_and_subscribes(node):
    command = [ROOT / "target/kxkdb/debug/kxkdb-peer", str(port_of(node))]
    printed = subprocess.check_output(command, text=True, timeout=PATIENCE)
    rows = [f"{SYMS[it % 3]} {it / 4} {it}" for it in range(300) if it % 3 < 2]
    assert "flushed: ::" in printed and re.findall("row: (.*)", printed) == rows
    assert [it["size"] for it in stored(tpo.Client(node.address))] == list(range(300))


def test_kola_publishes_flushes_and_subscribes(node):
    feed, subscriber = (kola.Q("127.0.0.1", port_of(node), timeout=PATIENCE) for _ in range(2))
    name, schema = subscriber.sync(".u.sub", "trade", "")
    assert (name, schema.columns) == ("trade", ["time", "sym", "price", "size"])
    frame = pl.DataFrame({"size": [2, None], "sym": ["BRK.B", "KO"], "price": [None, 0.1 + 0.2]})
    feed.asyn(".u.upd", "trade", [datetime.timedelta(hours=9), "IBM", 231.45, 1])
    feed.asyn(".u.upd", "trade", frame.cast({"sym": pl.Categorical}))
    feed.sync("")
    rows = [("IBM", 231.45, 1), ("BRK.B", None, 2), ("KO", 0.1 + 0.2, None)]
    assert [tuple(it.values())[1:] for it in stored(tpo.Client(node.address))] == rows
    received = schema
    while len(received) < 3:
        received = pl.concat([received, subscriber.receive()[2]])
    assert received.drop("time").fill_nan(None).rows() == rows
    assert received["time"][0] == datetime.timedelta(hours=9)


def test_a_compressed_update_is_stored(node):
    syms, prices, sizes = ktn(TypeEnum.KS), ktn(TypeEnum.KF), ktn(TypeEnum.KI)
    for size in range(5000):
        syms.appendS(SYMS[size % 3])
        prices.kF().append(size // 100 / 4)
        sizes.kI().append(size % 300)
    plain = b9(kk(cv(".u.upd"), ks("trade"), kk(syms, prices, sizes)))
    body, feed = compress(plain[8:]), Q(port_of(node))
    assert len(body) < len(plain) / 2
    feed.socket.sendall(b"\1\0\1\0" + struct.pack("<I", 8 + len(body)) + body)
    feed.ask("")
    expected = [(SYMS[it % 3], it // 100 / 4, it % 300) for it in range(5000)]
    assert [tuple(it.values())[1:] for it in stored(tpo.Client(node.address))] == expected


def test_an_rdb_that_joins_in_mid_flow_has_every_row_once_through_worker_kills_and_a_roll(node):
    port, done, sent = port_of(node), threading.Event(), []

    def feed():
        q = Q(port)
        while not done.is_set():
            sent.append(len(sent))
            q.socket.sendall(b9(row(sent[-1])))
            if len(sent) % 50 == 0:
                q.ask("")
        q.ask("")

    def let_flow():
        wanted = node.status()["positions"]["durable"] + 500
        wait_for(lambda: node.status()["positions"]["durable"] >= wanted)

    feeding = threading.Thread(target=feed)
    feeding.start()
    try:
        let_flow()
        first = Rdb(port)
        node.kill_worker()
        let_flow()
        second = Rdb(port)
        node.run("stream", "roll", "s")
        let_flow()
        node.kill_worker()
        third = Rdb(port)
        let_flow()
    finally:
        done.set()
        feeding.join()
    for rdb in (first, second, third):
        rdb.follow(sent[-1])
    assert first.days == second.days and first.days[0] + first.days[1] == sent
    assert third.days == first.days[1:] and 0 < third.replayed < len(third.days[0])
    assert 0 < first.replayed < second.replayed
    [ended] = first.ended
    days = [f"{it:%Y.%m.%d}" for it in (ended, ended + datetime.timedelta(1))]
    assert [first.log, third.log] == [f":{node.home}/tpo-data/s.kdb/sym{it}" for it in days]


def test_tls_and_a_token(start, tmp_path):
    subprocess.run([TPO, "init", "--secure"], cwd=tmp_path, check=True, capture_output=True)
    (tmp_path / "sym.q").write_text(SCHEMA)
    token, ca = (tmp_path / "admin.token").read_text().strip(), tmp_path / "ca.pem"
    everything = {"s": [">"]}
    user = {"name": "u", "tokenFile": "admin.token", "publish": everything, "subscribe": everything}
    node = start(
        {"TPO_TOKEN": token, "TPO_CA": str(ca)},
        streams=[STREAM],
        tls={"cert": "node.pem", "key": "node.key"},
        users=[user],
    )
    context = ssl.create_default_context(cafile=ca)
    secure = (f"me:{token}", lambda it: context.wrap_socket(it, server_hostname="localhost"))
    feed = Q(port_of(node), *secure)
    feed.ask(row(1))
    rdb = Rdb(port_of(node), *secure)
    feed.ask(row(2))
    rdb.follow(2)
    assert rdb.days == [[1, 2]]


def test_the_recipe_of_the_migration_page(start, tmp_path):
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/guides/from-kdb.md").read_text(), re.S)
    text = {kind: body for kind, body in reversed(blocks)}
    (tmp_path / "sym.q").write_text(text["q"])
    old = [
        kk(
            ks("upd"),
            ks("trade"),
            kk(d9(b9(aiokdb.kj(it)).replace(b"\xf9", b"\xf0")), ks("F"), kf(1 / 3), ki(it)),
        )
        for it in (1, 2)
    ]
    (tmp_path / "sym2026.01.15").write_bytes(
        b"\xff\1" + bytes(6) + b"".join(b9(it)[8:] for it in old)
    )
    node = start()
    listeners = "discovery: {listen: 0}\nhttp: {listen: 0}\nbus: {listen: 0}\n"
    (tmp_path / "ems.yaml").write_text(listeners + text["yaml"].replace("5010", "0"))
    node.run("reload")
    environment = {**node.environment, "PATH": f"{TPO.parent}:{node.environment['PATH']}"}

    def shell(marker):
        [script] = [body for kind, body in blocks if kind == "sh" and marker in body]
        options = {"cwd": tmp_path, "env": environment, "timeout": PATIENCE, "text": True}
        return subprocess.check_output(["sh", "-ec", script.replace("tpo start", ": ")], **options)

    assert "kdb:" in shell("tpo check")
    shell("tpo import")
    feed = Q(port_of(node, "tick"))
    feed.ask(row(3))
    assert Rdb(port_of(node, "tick")).days == [[1, 2, 3]]
    shell("tpo sub")
    record, _ = aiokdb._d9_unpackfrom((tmp_path / "back2026.01.15").read_bytes(), 8)
    assert list(record.kK()[2].kK()[2].kF()) == [1 / 3, 1 / 3, 0.75]
    first = tpo.Client(node.address).subscribe("tick", start="earliest").next(PATIENCE)
    assert first.time == tpo.Timestamp.of("2026-01-15T00:00:00.000000001-05:00")
