"""The longest AX.25 packet, from a live node's frames to its outputs and central."""

from tests.decoder.satellite.ax25_sweep import Case, record, text
from tests.support.nodes import Node


def test_the_longest_packet_reaches_the_messages_and_central_whole(central, tmp_path):
    case = Case("fsk9600-ax25", text(2118), start_s=1.7)
    source = record(case, True, tmp_path), "--protocol", "satellite", "--mode", case.mode
    uplink = "--central", central.url, "--token", central.add_node("roof")
    with Node(tmp_path, "replay", *source, "--speed", 4, *uplink, rate=()) as node:
        node.finish()
    assert [message["hex"] for message in node.records("message")] == [case.data.hex()]
    assert case.data.hex() in central.client.get("/api/v1/frames.csv").text
