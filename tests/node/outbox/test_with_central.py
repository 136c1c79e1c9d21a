"""What an operator does at central reaches a live node, and its troubles reach the operator."""

import signal
import subprocess
import time

import pytest
import zmq

from coherer_bench.inspection import free_port
from coherer_central.alerts.evaluator import Evaluator
from coherer_core import wire
from coherer_queues.link import credit
from tests.support.nodes import Node
from tests.support.running import coherer, until
from tests.support.threaded import ThreadedCentral

NO_PORTS = "--metrics-port", 0, "--beast-port", 0, "--avr-port", 0, "--sbs-port", 0


@pytest.fixture
def central(tmp_path):
    with ThreadedCentral(f"sqlite:///{tmp_path}/central.db") as server:
        yield server


def uplink(central):
    return "--central", central.url, "--token", central.add_node("north")


def test_a_command_reaches_each_stream_and_its_capacity_is_granted_on_the_link(central, tmp_path):
    links = {name: f"tcp://127.0.0.1:{free_port()}" for name in ("air", "sea")}
    (tmp_path / "node.toml").write_text(f"""
        [streams.air]
        link.listen = '{links["air"]}'
        [streams.sea]
        link.listen = '{links["sea"]}'
        input.protocol = 'ais'
        output.nmea_port = 0
    """)
    flags = "--config", tmp_path / "node.toml", *NO_PORTS, *uplink(central)
    change = {"max_frames": 80, "mission": "night", "watch": ["4840D6", "244660123"]}
    central.client.post("/api/v1/nodes/north/commands", json=change).raise_for_status()

    def states():
        return {c["node"]: c["state"] for c in central.get("nodes/north/commands")["commands"]}

    with Node(tmp_path, "run", *flags, rate=()) as node, zmq.Context() as context:
        until(lambda: states() == {"north:air": "applied", "north:sea": "applied"}, 120)
        for address in links.values():
            with context.socket(zmq.DEALER) as link:
                link.linger = 0
                link.connect(address)
                link.send_json({"type": "hello-1", "run": "far", "oldest": 0})
                assert link.poll(30_000), node.log
                assert credit.read_grant(link.recv()).capacity == 80
        node.finish(signal.SIGTERM)
    setups = {each["name"]: each["status"]["setup"] for each in central.get("nodes")["nodes"]}
    assert {name: (setup["mission"], setup["watch"]) for name, setup in setups.items()} == {
        "north:air": ("night", ["4840d6"]),
        "north:sea": ("night", ["244660123"]),
    }


def test_the_dsp_stage_cuts_its_batches_to_the_capacity_that_it_is_granted(sky, tmp_path):
    receiver, sizes = credit.Receiver("boot"), []
    receiver.capacity = 80
    with zmq.Context() as context, context.socket(zmq.ROUTER) as link:
        link.linger, port = 0, link.bind_to_random_port("tcp://127.0.0.1")
        (tmp_path / "node.toml").write_text(f"link.connect = 'tcp://127.0.0.1:{port}'")
        with Node(tmp_path, "replay", sky, "--config", tmp_path / "node.toml") as node:
            while sum(sizes) < 1000:
                assert link.poll(90_000), node.log
                peer, data = link.recv_multipart()
                if data.startswith(b"{"):
                    receiver.hello(credit.read_hello(data))
                elif receiver.accept((parts := wire.decode(data))[0]):
                    sizes.append(len(parts[1]))
                if grant := receiver.grant(credit.WINDOW, None):
                    link.send_multipart([peer, grant])
    assert max(sizes) == 80 // 2


def test_a_closed_input_raises_an_alert_at_once(central, tmp_path):
    flags = "--input", "-", *NO_PORTS, *uplink(central)
    with Node(tmp_path, "run", *flags, stdin=subprocess.PIPE) as node:
        with node.process.stdin as radio:
            radio.write(bytes(100_000))
        node.finish()
    Evaluator(central.database, 60, False, 0).evaluate(time.time_ns())
    (alert,) = central.get("alerts")["alerts"]
    assert (alert["kind"], alert["text"]) == (
        "deafness",
        "The node stopped by itself, because its input ended.",
    )
    assert central.get("nodes")["nodes"][0]["condition"] == "deaf"


def test_status_shows_effort_watch_list_mission_and_why_the_uplink_fails(
    central, silence, tmp_path
):
    flags = "--effort", "fast", "--watch", "4840D6", "--mission", "night"
    with Node(
        tmp_path, "replay", silence, *flags, "--central", central.url, "--token", "wrong"
    ) as node:
        node.finish()
    assert coherer("status", "--state", node.state).stdout.splitlines()[-4:] == [
        "effort     fast",
        "watch list 4840d6",
        "mission    night",
        "central    failing: it refuses this node's token",
    ]
