"""Test the reduced feeds that aggregators ask for."""

import socket

import numpy as np
import pytest

from coherer_bench.inspection import free_port
from coherer_node.config.plan import make_plan
from coherer_node.config.settings import Output, Settings
from coherer_node.modes.aggregator import Dialogue
from coherer_node.modes.beast import beast
from coherer_node.outputs.boundaries import count_messages, whole_messages
from coherer_node.outputs.formats import Formatter
from tests.node.outputs.test_dead_peers import PAIR, state
from tests.node.outputs.test_feeds import connect, feeding
from tests.support.messages import heard
from tests.support.running import until

UUID, OTHER = "0f8fad5b-d9cb-469f-a165-70867728950e", "7c9e6679-7425-40de-944b-e07fc1f90ae7"
REPEATED = np.tile(PAIR, 5)


def take(end, count):
    return end.recv(count, socket.MSG_WAITALL)


def greeting(uuid):
    return b"\x1a\xe4" + uuid.encode() + b"\x1aWO"


@pytest.mark.parametrize(("query", "sent"), [("", UUID), (f"?uuid={OTHER.upper()}", OTHER)])
def test_each_connection_starts_with_the_uuid_which_no_log_or_status_shows(
    silence, caplog, query, sent
):
    port = free_port()
    url = f"beast_reduce_plus_out://127.0.0.1:{port}{query}"
    with feeding(silence, connect=(url,), uuid=UUID) as outputs:
        outputs.put(REPEATED)
        until(lambda: state(outputs) == (0, len(PAIR)))  # and not those that were left out
        with socket.create_server(("127.0.0.1", port)) as server:
            for _ in range(2):
                with server.accept()[0] as end:
                    assert take(end, 41) == greeting(sent)
        shown = (repr(outputs.report()) + caplog.text).lower()
    assert (sent[:8] in shown, "ignoring" in shown, "cannot send" in shown) == (False, False, True)


def test_a_ping_is_answered_before_the_next_messages_and_a_request_slows_the_feeds(silence, caplog):
    listener, port = socket.create_server(("127.0.0.1", 0)), free_port()
    url = f"beast-reduce-plus://127.0.0.1:{listener.getsockname()[1]}"
    settings = {"connect": (url,), "beast_reduce_plus_port": port}
    with (
        listener,
        feeding(silence, uuid=UUID, reduce_interval_s=1, **settings) as outputs,
        listener.accept()[0] as server,
        connect(port) as other,
    ):
        until(lambda: sum(feed.consumers for feed in outputs.report()) == 2)
        assert take(server, 41) == greeting(UUID)
        server.sendall(b"\x1aWS\x1aP\x40\x00\x00")
        until(lambda: outputs._consumers()[1]._dialogue.answer(0))
        sent = heard(*[bytes(PAIR[0]["payload"])] * 4, at_s=[0, 1, 2, 3], clock=[1, 2, 3, 4])
        outputs.put(sent)
        outputs.close(5)
        answered, expected = server.makefile("rb").read(), beast(sent[[0, 1, 3]])
        assert (answered[:3], answered.endswith(expected)) == (b"\x1aP\x40", True)
        assert other.makefile("rb").read() == expected  # A port's client gets no UUID.
    assert caplog.messages == []


def test_an_answer_is_the_ping_plus_the_time_since_however_it_was_cut():
    dialogue = Dialogue(None)
    assert (dialogue.greeting, dialogue.answer(1)) == (b"\x1aWO", b"")
    asked = [dialogue.hear(bytes([byte]), 5.0) for byte in b"\x1aP\xff\xff\x1a\x1a\x1aWS\n"]
    assert asked == [False] * 8 + [True, False]
    assert dialogue.answer(5.001) == b"\x1aP\xff\xff\x1b"
    assert dialogue.answer(5.256) == b"\x1aP\x00\x00\x1a\x1a"


def test_standard_output_has_no_uuid_and_counts_only_what_it_carries(silence):
    name = "beast-reduce-plus"
    formatter = Formatter(make_plan(Settings(output=Output(format=name, uuid=UUID)), str(silence)))
    data = formatter.messages(name, REPEATED)
    assert (data, count_messages(name, data, len(REPEATED))) == (beast(PAIR), 2)
    assert formatter.messages(name, REPEATED.copy()) == b""


def test_mode_ac_replies_are_counted_and_answers_to_pings_are_not():
    data = b"\x1aP\x1a\x1a2\x00" + beast(heard(b"\x12\x34")) + beast(PAIR)
    assert [whole_messages("beast", data, 3, cut) for cut in (16, 17, len(data))] == [0, 1, 3]
