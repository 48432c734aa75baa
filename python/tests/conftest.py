"""Real nodes, started from the `tpo` that was installed with the package."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import tpo

TPO = Path(sys.executable).with_name("tpo")

# Only a failing test waits this long.
PATIENCE = 60


def wait_for(probe):
    deadline = time.monotonic() + PATIENCE
    while not (value := probe()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value


class Node:
    def __init__(self, home, settings, environment):
        listeners = {"discovery": {"listen": 0}, "http": {"listen": 0}, "bus": {"listen": 0}}
        self.home, self.listeners, log = home, listeners, home / "node.log"
        self.configure(**settings)
        with log.open("w") as stderr:
            self.process = subprocess.Popen([TPO, "start", home / "ems.yaml"], stderr=stderr)
        found = wait_for(lambda: re.search(r"discovery is listening on (\S+)\s", log.read_text()))
        self.address = found[1]
        self.environment = {**os.environ, **environment, "TPO_DISCOVERY": self.address}

    def configure(self, **settings):
        text = json.dumps({**self.listeners, **settings}, ensure_ascii=False)
        (self.home / "ems.yaml").write_text(text)

    def run(self, *arguments, input=""):
        options = {"env": self.environment, "input": input.encode(), "timeout": PATIENCE}
        return subprocess.check_output([TPO, *arguments], **options).decode()

    def python(self, program, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, "-u", "-c", program]
        return subprocess.Popen(command, env=self.environment, cwd=self.home, **pipes, **options)

    def status(self, stream="s"):
        return json.loads(self.run("status", stream, "--json"))["streams"][0]

    def kill_worker(self):
        status = wait_for(lambda: (it := self.status())["state"] == "running" and it)
        os.kill(status["pid"], signal.SIGKILL)
        wait_for(lambda: self.status()["restarts"] > status["restarts"])


@pytest.fixture(autouse=True)
def shielded(monkeypatch):
    for name in (
        "TPO_DISCOVERY",
        "TPO_TOKEN",
        "TPO_CA",
        "TPO_INSECURE",
        "TPO_LABEL",
        "RT_LOG_PATH",
        "RUST_LOG",
    ):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def start(tmp_path):
    nodes = []

    def start(environment=(), **settings):
        nodes.append(Node(tmp_path, settings, dict(environment)))
        return nodes[-1]

    yield start
    for node in nodes:
        node.process.terminate()
        node.process.wait(PATIENCE)


@pytest.fixture
def node(start):
    return start(streams=[{"name": "s"}, {"name": "t"}])


@pytest.fixture
def client(node):
    return tpo.Client(node.address)


def fill(client, payloads, topic="A"):
    with client.publisher("s") as publisher:
        for payload in payloads:
            publisher.publish(topic, payload)


def stored(client, stream="s"):
    return [it.payload for it in client.subscribe(stream, start="earliest", until="end")]
