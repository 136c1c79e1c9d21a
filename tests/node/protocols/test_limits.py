"""A protocol with long messages, long frames, frequencies, and targets that are names."""

import json
import random
from urllib.parse import quote

import pytest

from tests.node.protocols.bulk import MOST_BYTES, burst
from tests.support.nodes import Node
from tests.support.running import coherer

pytestmark = pytest.mark.long

NAMES = "OPS-SAT 1", "Ørsted/<b>", "4840d6", "x" * 64
BULK = "tests.node.protocols.bulk:PROTOCOL"


@pytest.fixture
def downlink(register, tmp_path):
    """A recording, and its messages: three of 64 kB and a short one from each target."""
    register(bulk=BULK, other=BULK)
    chance, sizes = random.Random(1), [MOST_BYTES - 64] * 3 + [1]
    bursts = [burst(name, chance.randbytes(size)) for size in sizes for name in NAMES]
    (tmp_path / "pass.cu8").write_bytes(b"".join(samples for _, samples in bursts))
    return tmp_path / "pass.cu8", [message for message, _ in bursts]


def replay(central, name, folder, *arguments):
    (folder := folder / name).mkdir()
    uplink = "--central", central.url, "--token", central.add_node(name)
    with Node(folder, "replay", *arguments, "--speed", 40, *uplink, rate=()) as node:
        return node, node.finish()


def counts(row):
    return row["messages"], row["frames_dropped_at_least"]


def test_each_message_is_whole_and_has_its_frame_s_frequency(downlink):
    path, sent = downlink
    lines = coherer("decode", path, "--protocol", "bulk").stdout.splitlines()
    found = [(bytes.fromhex(m["hex"]), m["offset_hz"]) for m in map(json.loads, lines)]
    assert found == [(message, -0.125 * len(message)) for message in sent]
    plain = coherer("decode", path, "--protocol", "bulk", "--output", "plain", text=False)
    assert plain.stdout == b"".join(sent)


def test_long_messages_pass_through_the_spill_and_reach_central_whole(central, downlink, tmp_path):
    path, sent = downlink
    (tmp_path / "node.toml").write_text("outbox.raw = 'drop-oldest'")
    overload = "--max-frames", 1, "--max-frames-per-s", 5, "--policy", "spill"
    flags = "--protocol", "bulk", "--config", tmp_path / "node.toml", *overload
    node, _ = replay(central, "north", tmp_path, path, *flags)
    messages = node.records("message")
    assert any(message.get("late") for message in messages)
    found = sorted((bytes.fromhex(m["hex"]), m["offset_hz"]) for m in messages)
    assert found == sorted((message, -0.125 * len(message)) for message in sent)
    stored = central.client.get("/api/v1/export/raw.csv").text
    assert all(message.hex() in stored for message in sent)


def test_central_keeps_named_targets_apart_by_protocol(central, downlink, tmp_path):
    path, _ = downlink
    replay(central, "north", tmp_path, path, "--protocol", "bulk")
    overload = "--max-frames", 1, "--max-frames-per-s", 2, "--policy", "drop-newest"
    node, _ = replay(central, "south", tmp_path, path, "--protocol", "other", *overload)
    heard = [message["name"] for message in node.records("message")]
    assert len(heard) < 12
    expected = {("bulk", name): (4, 0) for name in NAMES}
    expected |= {("other", name): (heard.count(name), 4 - heard.count(name)) for name in NAMES}
    listed = central.get("targets")["targets"]
    assert {(t["protocol"], t["target"]): counts(t) for t in listed} == expected
    for (protocol, name), right in expected.items():
        found = central.get(f"targets/{quote(name)}", protocol=protocol)
        assert list(map(counts, found["nodes"])) == [right]
        page = central.client.get(f"/targets/{quote(name)}", params={"protocol": protocol})
        assert (page.status_code, "/<b>" in page.text) == (200, False)


def test_a_name_on_the_watch_list_keeps_its_frames(central, downlink, tmp_path):
    overload = "--max-frames", 8, "--max-frames-per-s", 3, "--max-age", 60, "--watch", NAMES[1]
    node, _ = replay(central, "north", tmp_path, downlink[0], "--protocol", "bulk", *overload)
    heard = [message["name"] for message in node.records("message")]
    assert (len(heard) < 16, heard.count(NAMES[1])) == (True, 4)
