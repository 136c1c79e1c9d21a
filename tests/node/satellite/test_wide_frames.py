"""A wide channel's frames in a live node."""

from tests.support.nodes import Node
from tests.support.running import coherer

SIGNAL = "--protocol", "satellite", "--mode", "fsk57600-ax100", "--rate", 240_000


def test_wide_frames_give_their_packets_from_the_spill(tmp_path):
    path = tmp_path / "wide.cs16"
    coherer("synth", path, *SIGNAL, "--seconds", 3, "--snr", 16, 20)
    truth = (tmp_path / "wide.cs16.truth").read_text().splitlines()
    overload = "--speed", 4, "--max-frames", 1, "--max-frames-per-s", 4, "--policy", "spill"
    with Node(tmp_path, "replay", path, *SIGNAL, *overload, rate=()) as node:
        node.finish()
    messages = node.records("message")
    assert sorted(m["hex"] for m in messages) == sorted(line.split()[1] for line in truth)
    assert any(m.get("late") for m in messages)
    assert "was not loaded" not in node.log
