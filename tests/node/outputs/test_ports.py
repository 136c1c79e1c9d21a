"""Test which ports a stream opens, and the opening log line that names them."""

import contextlib

import msgspec
import pytest

from coherer_bench.inspection import free_port
from coherer_node.config import loading
from coherer_node.config.plan import plan_stream
from coherer_node.outputs import ports
from coherer_node.outputs.announcement import announcement


def plan_of(stream=None, **given):
    flags = {"input.path": "rtl_tcp://127.0.0.1:1"}
    flags |= {name.replace("__", "."): value for name, value in given.items()}
    return plan_stream(loading.load(None, flags), stream)


def wanted(plan, *others):
    return {port: name for name, port, _ in ports.wanted_ports(plan, True, others)}


USUAL = {30005: "beast", 30002: "avr", 30003: "sbs", 30004: "mlat", 30104: "mlat"}


@pytest.mark.parametrize(
    ("given", "changes"),
    [
        ({}, {}),
        ({"output__raw_port": 30002}, {30002: "raw"}),
        ({"output__beast_in_ports": (30004, 30004, 7)}, {30004: "beast-in", 7: "beast-in"}),
        ({"output__http_port": 30003}, {30003: "http"}),
        ({"output__beast_port": 30002}, {30002: "beast", 30005: None}),
        ({"node__metrics_port": 30003}, {30003: None}),
        ({"output__beast_in": ("tcp://localhost:30005", "tcp://h:30002")}, {30005: None}),
    ],
)
def test_a_usual_port_gives_way_to_one_that_is_asked_for(given, changes):
    expected = {port: name for port, name in (USUAL | changes).items() if name}
    assert wanted(plan_of(output__map="m", **given)) == expected


def test_a_usual_port_gives_way_to_another_stream():
    other = plan_of(input__protocol="ais", output__nmea_port=30003)
    assert wanted(plan_of(), other) == {30005: "beast", 30002: "avr"}


def test_the_opening_line_names_every_port_and_connection_but_no_secret():
    raw, taking, page = free_port(), free_port(), free_port()
    uuid = "0f8fad5b-d9cb-469f-a165-70867728950e"
    plan = plan_of(
        "air", input__path="rtl_tcp://me:secret@127.0.0.1:1", radio__gain_db=42.1, output__map="m",
        output__raw_port=raw, output__beast_in_ports=(taking,), output__http_port=page,
        output__connect=(f"beast_reduce_plus_out://h:2?uuid={uuid}",),
        output__beast_in=("tcp://h:3/secret",),
    )  # fmt: skip
    with contextlib.ExitStack() as held:
        listeners = [(name, held.enter_context(end)) for name, end in ports.listen(plan, False)]
        assert announcement(plan, listeners) == (
            "air: receiving Mode S on 1090 MHz at 2.4 Msps from rtl_tcp://127.0.0.1:1, "
            f"gain 42.1 dB, effort balanced; serving raw on 127.0.0.1:{raw}; "
            f"sending beast-reduce-plus to h:2; taking beast-in on 127.0.0.1:{taking}, "
            f"beast-in from h:3; map files in m; page at http://127.0.0.1:{page}/"
        )


@pytest.mark.parametrize(
    ("given", "ending"),
    [
        ({}, ":1, default gain, effort balanced; serving no port"),
        ({"input__path": "zmq://127.0.0.1:1"}, ":1, effort balanced; serving no port"),
        ({"link__connect": "tcp://127.0.0.1:2"}, "gain; sending frames to tcp://127.0.0.1:2"),
        ({"link__listen": "tcp://127.0.0.1:2"}, ":2, effort balanced; serving no port"),
    ],
)
def test_the_line_names_only_what_this_machine_does(given, ending):
    assert announcement(plan_of(**given), []).endswith(ending)


def test_a_replay_that_serves_nothing_has_no_line():
    assert announcement(msgspec.structs.replace(plan_of(), replay=True), []) == ""
