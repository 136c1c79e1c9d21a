"""Input that the outputs ignore gets a warning."""

import socket

import pytest

from coherer_bench.inspection import free_port
from coherer_node.config.plan import make_plan
from coherer_node.config.settings import Link, Output, Settings
from coherer_node.modes.aircraft import MLAT_CLOCK
from coherer_node.modes.beast import beast
from coherer_node.modes.declaration import BEAST
from coherer_node.outputs import consumers, ports
from coherer_node.outputs.clients import Destination
from coherer_node.system.logs import RateLimitedLog
from tests.node.outputs.test_feeds import connect, feeding, messages_of, positions
from tests.support.running import until

ORDINARY = beast(messages_of(*positions(0x1A1A1A, 47)))
RESULTS = beast(messages_of(*positions(0x1A1A1A, 47), clock=MLAT_CLOCK))


def test_the_rest_of_a_url_is_named_but_not_shown_and_the_feed_works(silence, caplog):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"beast://me:secret@127.0.0.1:{server.getsockname()[1]}/secret?key=secret#secret"
        with feeding(silence, connect=(url,)):
            server.accept()[0].close()
    assert "ignoring the user and the path and the query and the fragment" in caplog.text
    assert ("secret" in caplog.text, Destination.of("beast://h:1/").ignored) == (False, "")


@pytest.mark.parametrize(
    ("data", "called"), [(ORDINARY, "ordinary Beast"), (b"MSG,3\r\n", "data that is not Beast")]
)
def test_other_data_on_the_multilateration_port_is_named_once(
    silence, tmp_path, caplog, data, called
):
    port = free_port()
    with feeding(silence, mlat_port=port, map=str(tmp_path)):
        for _ in range(3):
            with connect(port) as client:
                client.sendall(RESULTS + data)
                client.shutdown(socket.SHUT_WR)
                assert client.recv(1) == b""
    assert [f"ignoring {called}" in message for message in caplog.messages] == [True]


def test_results_and_heartbeats_give_no_warning_however_they_are_cut(
    silence, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr("coherer_node.outputs.sockets.READ_BYTES", 1)
    port = free_port()
    with feeding(silence, mlat_port=port, map=str(tmp_path)), connect(port) as client:
        client.sendall(RESULTS + BEAST.heartbeat + RESULTS)
        client.shutdown(socket.SHUT_WR)
        assert client.recv(1) == b""
    assert caplog.messages == []


@pytest.mark.parametrize(("data", "warnings"), [(b"\x1a1C\x1a1j\r\n", 0), (ORDINARY, 1)])
def test_messages_sent_to_an_output_port_get_a_warning_and_settings_do_not(
    silence, caplog, monkeypatch, data, warnings
):
    monkeypatch.setattr(consumers, "log", RateLimitedLog(ports.log))
    port = free_port()
    with feeding(silence, beast_port=port) as outputs, connect(port) as client:
        until(lambda: outputs.report() and outputs.report()[0].consumers)
        client.sendall(data)
        client.close()
        until(lambda: not outputs.report()[0].consumers)
    assert caplog.text.count("a feed only sends") == warnings


def test_feeds_asked_of_a_machine_that_has_no_decoder_are_named(silence, caplog):
    output = Output(connect=("beast://127.0.0.1:1",), sbs_port=1)
    settings = Settings(output=output, link=Link(connect="tcp://127.0.0.1:1"))
    assert ports.listen(make_plan(settings, str(silence)), usual=True) == []
    assert "ignoring output.connect, output.sbs_port" in caplog.text
