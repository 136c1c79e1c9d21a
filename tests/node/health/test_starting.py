"""Test a node's health while its DSP stage starts slowly, as when it compiles its kernels."""

import os
import signal
from types import SimpleNamespace

from coherer_core.records.totals import Totals
from coherer_core.uplink.condition import diagnose
from coherer_core.uplink.status import Status
from coherer_node.health.monitor import HealthMonitor
from tests.support.nodes import Node
from tests.support.running import until

SECOND = 10**9
# Loaded by each of the node's processes.
SLOW_DSP = """
import sys, time
if sys.orig_argv[-3:-2] == ["dsp"]:
    time.sleep(60)
"""


def conditions(*moments):
    monitor = HealthMonitor(SimpleNamespace(radio=None, last_batch_ns=0), 0.01, Totals(), 0)
    checked = (monitor.check(Status(), at_s * SECOND, starting) for at_s, starting in moments)
    return [diagnose(Status(health=health), 0)[0] for health in checked]


def test_a_lack_of_samples_counts_from_the_end_of_the_start():
    assert conditions((100, True), (104, False), (106, False)) == ["starting", "healthy", "deaf"]


def test_a_start_that_never_ends_is_deafness():
    assert conditions((899, True), (906, True)) == ["starting", "deaf"]


def test_a_replay_is_starting_and_gets_no_advice_if_it_is_stopped_then(sky, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SLOW_DSP)
    (tmp_path / "a.cu8").write_bytes(sky.read_bytes()[:1000])
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    with Node(tmp_path, "replay", tmp_path / "a.cu8", env=env) as node:
        until(lambda: node.snapshot().health.starting)
        node.finish(signal.SIGTERM)
    assert node.log == ""
