"""Signals, forks and exits, each in a program of its own."""

import signal
from pathlib import Path

import pytest
from conftest import PATIENCE, TPO, stored, wait_for

STOP = f"import subprocess; subprocess.check_output([{str(TPO)!r}, 'stream', 'stop', 's'])"


def test_the_wheel_has_the_real_command_and_its_types():
    import tpo

    assert TPO.read_bytes()[:4] == b"\x7fELF"
    files = {it.name for it in Path(tpo.__file__).parent.iterdir()}
    assert {"py.typed", "_native.pyi", "_native.abi3.so"} <= files


@pytest.mark.parametrize(
    "wait",
    [
        "next(subscriber)",
        "publisher.flush()",
        "with publisher: publisher.publish('A', b'x' * 9999)",
        "client.subscribe('s')",
        "client.read('t', until=5)",
        "bus = client.bus(); silent = bus.subscribe('A'); bus.request('A', 'x', timeout=600)",
        "asyncio.run(tpo.aio.Client().read('t', until=5))",
    ],
)
def test_ctrl_c_interrupts_any_wait(node, wait):
    program = node.python(
        "import asyncio, signal, tpo\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "client = tpo.Client()\n"
        "publisher, subscriber = client.publisher('s', buffer_bytes=99), client.subscribe('s')\n"
        f"{STOP}\npublisher.publish('A', 'x')\nprint('ready')\n{wait}"
    )
    try:
        assert program.stdout.readline() == "ready\n"
        wait_for(lambda: Path(f"/proc/{program.pid}/stat").read_text().split()[2] == "S")
        program.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in program.communicate(timeout=PATIENCE)[1]
    finally:
        program.kill()


@pytest.mark.parametrize(
    ("ending", "warns"),
    [
        (f"{STOP}; p.publish('A', 'x'); del p; import os; os._exit(0)", True),
        (f"{STOP}; p.publish('A', 'x')", True),
        ("p.publish('A', 'x'); p.flush()", False),
    ],
)
def test_a_publisher_that_is_dropped_with_messages_in_flight_warns(node, ending, warns):
    program = node.python(f"import tpo; p = tpo.Client().publisher('s'); {ending}")
    assert ("UnflushedWarning" in program.communicate(timeout=PATIENCE)[1]) == warns
    assert program.returncode == 0


def test_after_a_fork_old_connections_fail_clearly_and_new_ones_work(node, client):
    program = node.python("""
import os, sys, tpo
client = tpo.Client()
publisher, subscriber = client.publisher("s"), client.subscribe("s")
if os.fork() == 0:
    for use in (lambda: publisher.publish("A", "x"), subscriber.next, client.bus):
        try:
            use()
        except tpo.ForkError as error:
            print(error)
    del publisher, subscriber
    with tpo.Client().publisher("s") as own:
        own.publish("A", "child")
    sys.exit()
assert os.wait()[1] == 0
with publisher:
    publisher.publish("A", "parent")
assert [subscriber.next(60).payload for _ in range(2)] == ["child", "parent"]
""")
    output, errors = program.communicate(timeout=PATIENCE)
    assert (program.returncode, output.count("make a new client")) == (0, 3), errors
    assert stored(client) == ["child", "parent"]


def test_ctrl_c_in_a_wait_takes_no_message(node, client):
    program = node.python("""
import os, signal, threading, tpo
signal.signal(signal.SIGINT, signal.default_int_handler)
subscriber, publisher = tpo.Client().subscribe("s"), tpo.Client().publisher("s")
def interrupt():
    signal.raise_signal(signal.SIGINT)
    publisher.publish("A", "x")
    publisher.flush()
try:
    threading.Timer(0.2, interrupt).start()
    next(subscriber)
except KeyboardInterrupt:
    print(subscriber.next(60).payload)
""")
    assert program.communicate(timeout=2 * PATIENCE)[0] == "x\n"


def test_leaving_a_block_by_an_exit_still_tells_of_a_loss(node):
    program = node.python(
        f"import sys, tpo\nwith tpo.Client().publisher('s', timeout=1) as p:\n"
        f"    {STOP}; p.publish('A', 'x'); sys.exit()"
    )
    assert "UnflushedWarning: closing failed" in program.communicate(timeout=PATIENCE)[1]


def test_a_busy_daemon_thread_does_not_spoil_the_exit(node):
    source = """
import datetime, threading, tpo
def feed(bus=tpo.Client().bus()):
    for number in range(10**6):
        bus.publish("A", {"t": datetime.datetime.now(datetime.timezone.utc)})
        if number == 2000:
            busy.set()
busy = threading.Event()
threading.Thread(target=feed, daemon=True).start()
busy.wait()
"""
    assert [node.python(source).wait(PATIENCE) for _ in range(8)] == [0] * 8
