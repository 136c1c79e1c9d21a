"""Test a node's health while its DSP stage starts slowly, as when it compiles its kernels."""

import os
import signal

from tests.node.health.streams import Stream
from tests.support.nodes import Node, in_stages
from tests.support.running import until

SECOND = 10**9
SLOW_DSP = in_stages("import time; time.sleep(60 * (name == 'dsp'))")


def conditions(*moments):
    stream, found = Stream(), []
    for at_s, starting in moments:
        stream.now_ns = at_s * SECOND
        found.append(stream.check(starting))
    return found


def test_a_lack_of_samples_counts_from_the_end_of_the_start():
    assert conditions((100, True), (104, False), (106, False)) == [
        ("starting", "The DSP stage is loading or compiling its kernels."),
        ("starting", "No message has been received yet."),
        ("deaf", "The radio has given no samples for 6 s."),
    ]


def test_a_start_that_never_ends_is_deafness():
    assert [word for word, _ in conditions((899, True), (906, True))] == ["starting", "deaf"]


def test_a_replay_is_starting_and_gets_no_advice_if_it_is_stopped_then(sky, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SLOW_DSP)
    (tmp_path / "a.cu8").write_bytes(sky.read_bytes()[:1000])
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    with Node(tmp_path, "replay", tmp_path / "a.cu8", env=env) as node:
        until(lambda: node.snapshot().health.starting)
        node.finish(signal.SIGTERM)
    assert node.log == ""
