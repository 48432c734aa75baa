"""A stream that captures a Rendezvous program's messages, read as a table."""

import json
import socket
import struct

import pyarrow as pa
from conftest import PATIENCE, wait_for

import tpo


def message(*fields):
    body = b"".join(fields)
    return struct.pack(">II", len(body) + 8, 0x9955EEAA) + body


def field(name, kind, data):
    size = b"\x7a" if kind == 1 else bytes([len(data)])
    return bytes([len(name) + 1]) + name.encode() + bytes([0, kind]) + size + data


def string(name, text):
    return field(name, 8, text.encode() + b"\0")


def trade(symbol, price, size, seconds):
    subject = b"".join(bytes([len(it) + 2]) + it + b"\0" for it in (b"trade", symbol.encode()))
    data = message(
        field("time", 3, struct.pack(">II", seconds, 250)),
        string("sym", symbol),
        field("price", 13, struct.pack(">f", price)),
        field("size", 12, struct.pack(">H", size)),
    )
    return message(string("mtype", "D"), field("sub", 2, b"\2" + subject), field("data", 1, data))


def test_captured_messages_are_rows_of_a_table(start):
    columns = {"time": "timestamp", "sym": "symbol", "price": "float64", "size": "int32"}
    stream = {"name": "s", "capture": ["trade.>"], "tables": {"trade": {"columns": columns}}}
    node = start(bus={"listen": 0, "rendezvous": {"listen": 0}}, streams=[stream])
    listener = wait_for(lambda: json.loads(node.run("status", "--json"))["bus"]["rendezvous"])
    host, port = listener["endpoint"].split(":")
    with socket.create_connection((host, int(port)), PATIENCE) as program:
        opening = struct.pack(">4I", 0, 4, 0, 3) + bytes(60)
        init = message(string("mtype", "I"), string("session", "7F000001.A"))
        program.sendall(opening + init + trade("IBM", 1.5, 100, 1) + trade("MSFT", 2.25, 7, 2))
        client = tpo.Client(node.address)
        wait_for(lambda: len(client.read("s")) == 2)
    rows = pa.table(client.read("s"))
    assert rows.select(["sym", "price", "size"]).to_pylist() == [
        {"sym": "IBM", "price": 1.5, "size": 100},
        {"sym": "MSFT", "price": 2.25, "size": 7},
    ]
    assert rows["time"].cast("int64").to_pylist() == [1_000_250_000, 2_000_250_000]
