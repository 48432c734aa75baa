"""A dict goes in and comes out with its types."""

import pickle
import subprocess
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import cbor2
import numpy as np
import pandas as pd
import pytest
from conftest import PATIENCE, fill, stored
from test_docs import examples

import tpo
from tpo import Timestamp

PEER = Path(__file__).parents[2] / "target/debug/examples/fields_peer"
NANOS = 1_768_469_400_000_000_001
EVERY_TYPE = {
    "null": None,
    "bool": True,
    "int": -(2**63),
    "uint": 2**64 - 1,
    "floats": [1.0, -0.0, 5e-324, float("inf")],
    "text": "é\0😀",
    "bytes": b"\0\xff",
    "times": [Timestamp(it) for it in (-(2**63), -1, NANOS, 2**63 - 1)],
    "decimals": [Decimal("231.4500"), Decimal("-" + "9" * 38)],
    "dates": [date.min, date.max],
    "span": tpo.Timespan(-1),
    "uuid": UUID(int=7),
    "nested": {"z": [], "a": {}},
}


def test_every_type_goes_from_rust_to_python_and_back_and_cbor2_agrees(node, client):
    assert PEER.exists(), "run `cargo build --example fields_peer`"
    peer = subprocess.Popen([PEER], env=node.environment)
    try:
        message = client.subscribe("s", start="earliest").next(PATIENCE)
        assert repr(message.payload) == repr(EVERY_TYPE)
        fill(client, [message.payload], "FROM.PYTHON")
        assert peer.wait(PATIENCE) == 0
    finally:
        peer.kill()
    documented = {}
    exec(next(it for it in examples("python") if "tag_hook" in it), documented)
    assert repr(cbor2.loads(message.raw, tag_hook=documented["tag_hook"])) == repr(EVERY_TYPE)


def test_other_libraries_values_keep_their_meaning(client):
    moment = datetime(2026, 1, 15, 4, 30, tzinfo=timezone(timedelta(hours=-5)))
    pairs = [
        (np.int8(-3), -3),
        (np.uint64(2**64 - 1), 2**64 - 1),
        (np.float32(0.5), 0.5),
        (np.float64(0.1), 0.1),
        (np.bool_(True), True),
        (np.str_("a"), "a"),
        (np.array([[1, 2]]), [[1, 2]]),
        (np.array([NANOS], "M8[ns]"), [Timestamp(NANOS)]),
        (np.datetime64("1970-01-02"), Timestamp(86_400 * 10**9)),
        (np.datetime64("NaT", "ns"), None),
        (pd.Timestamp(NANOS, tz="Asia/Tokyo"), Timestamp(NANOS)),
        (pd.Timestamp(-1, tz="UTC"), Timestamp(-1)),
        (pd.Timedelta(-1, "ns"), tpo.Timespan(-1)),
        (np.timedelta64(2, "s"), timedelta(seconds=2)),
        (pd.NA, None),
        (np.ma.array([1, 2], mask=[0, 1]), [1, None]),
        (pd.NaT, None),
        (moment, Timestamp(NANOS - 1)),
        ((1, bytearray(b"x")), [1, b"x"]),
    ]
    fill(client, [*({"v": given} for given, _ in pairs), "text", b"raw", memoryview(b"view")])
    expected = [*({"v": value} for _, value in pairs), "text", b"raw", b"view"]
    assert repr(stored(client)) == repr(expected)


def test_a_value_that_cannot_be_encoded_names_its_field(client):
    endless = []
    endless.append(endless)
    with client.publisher("s") as publisher:
        for value, cause in [
            (Decimal("NaN"), "38 digits"),
            (Decimal(10**38), "38 digits"),
            (timedelta.max, "292 years"),
            (1j, "complex"),
            (2**64, "64 bits"),
            (datetime(2026, 1, 15), "time zone"),
            (datetime(9999, 1, 1, tzinfo=timezone.utc), "2262"),
            (np.datetime64("9999-01-01"), "2262"),
            (np.datetime64(1, "ps"), "nanoseconds"),
            (np.timedelta64(1, "ps"), "timedelta64"),
            ({1: 2}, "key 1"),
            ("\ud800", "surrogate"),
            (endless, "nested"),
        ]:
            with pytest.raises(tpo.EncodeError, match=rf"'legs\[1\]\.px.*{cause}"):
                publisher.publish("A", {"ok": 1, "legs": [0, {"px": value}]})
        with pytest.raises(TypeError, match="dict, a str or bytes"):
            publisher.publish("A", 5)
        publisher.publish("A", "still works")
    assert stored(client) == ["still works"]


def test_a_timestamp_is_never_rounded_silently():
    fine, whole = Timestamp(NANOS), datetime(2026, 1, 15, 9, 30, tzinfo=timezone.utc)
    with pytest.raises(ValueError, match="truncate"):
        fine.to_datetime()
    assert fine.to_datetime(truncate=True) == whole != fine > whole
    assert fine - whole == 1e-9
    assert {whole} == {Timestamp(NANOS - 1)}
    assert str(fine) == "2026-01-15T09:30:00.000000001Z"
    for same in [str(fine), fine.to_pandas(), fine.to_numpy(), pickle.loads(pickle.dumps(fine))]:
        assert Timestamp.of(same) == fine
    assert (fine - pd.Timedelta(1, "ns") + timedelta(seconds=1)).nanos == NANOS - 1 + 10**9


def test_a_timespan_keeps_its_nanoseconds_and_is_a_timedelta():
    fine = tpo.Timespan(1001)
    assert fine != timedelta(microseconds=1) == tpo.Timespan(1000)
    assert fine == pickle.loads(pickle.dumps(fine)) and isinstance(fine, timedelta)
    assert (str(fine), str(tpo.Timespan(1))) == ("0:00:00.000001001", "0:00:00.000000001")
