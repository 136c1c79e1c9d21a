"""Test the one state that `coherer status` gives, however a node starts, stops or crashes."""

import json
import os
import signal

import pytest

from coherer_core.uplink.status import Health, Source, Status
from coherer_node.state.liveness import Holder, judge
from coherer_node.state.store import Checkpoint
from tests.support.nodes import Node, in_stages
from tests.support.running import alive, coherer, until

OURS, LATER, DSP_ONLY = Holder("ours", True), Holder("later", True), Holder("ours", False)
ENDED = Status(stopped=True, ended_by="its input ended")
LOSING = Status(health=Health(losing_s=5, loss_share=0.5))
SLOW_DECODER = in_stages("import time; time.sleep(60 * (name == 'decoder'))")


@pytest.mark.parametrize(
    ("locked", "holder", "status", "age_s", "state", "said"),
    [
        (True, OURS, LOSING, 1, "running", "has been losing about 50%"),
        (True, OURS, LOSING, 9, "stalled", "no checkpoint for 9 s"),
        (False, OURS, LOSING, 1, "stopped", "a kill, a crash or a power cut"),
        (True, LATER, LOSING, 1, "starting", "decoder is loading"),
        (True, LATER, ENDED, 1, "starting", "decoder is loading"),
        (False, LATER, ENDED, 1, "stopped", "before its decoder had started"),
        (True, OURS, Status(health=Health(starting=True)), 1, "starting", "DSP stage is loading"),
        (True, OURS, Status(health=Health(source=Source.STOPPING)), 1, "stopping", "frames left"),
        (True, OURS, ENDED, 1, "stopping", "last records, because its input ended"),
        (False, OURS, ENDED, 1, "stopped", "stopped by itself, because its input ended"),
        (False, OURS, Status(stopped=True), 1, "stopped", "The node was stopped."),
        (True, DSP_ONLY, ENDED, 99, "running", "on the decoder's machine"),
        (False, DSP_ONLY, Status(), 99, "stopped", "on the decoder's machine"),
        (True, None, ENDED, 99, "starting", "decoder is loading"),
        (True, None, LOSING, 1, "running", "has been losing"),
        (False, None, ENDED, 99, "stopped", "its input ended"),
    ],
)
def test_the_lock_and_the_checkpoint_give_one_state(locked, holder, status, age_s, state, said):
    live = judge(locked, holder, Checkpoint(status=status, supervisor_id="ours"), age_s)
    assert live.state == state
    assert said in live.reason
    assert (live.condition is None) or state != "stopped"


def shown(node):
    report = json.loads(coherer("status", "--state", node.state, "--json").stdout)
    text = coherer("status", "--state", node.state).stdout.replace(str(node.state), "")
    assert text.startswith(f": {report['state']}")
    assert report["reason"] in text
    assert ("stopped" in text, "running" in text) == (not report["running"], False)
    return report["state"], report["reason"]


@pytest.mark.long
def test_a_restart_does_not_show_the_earlier_end_and_a_crash_is_not_still_losing(sky, tmp_path):
    ports = (flag for name in ("beast", "avr", "sbs", "metrics") for flag in (f"--{name}-port", 0))
    with Node(tmp_path, "run", "--input", sky, *ports) as node:
        node.finish()
    assert shown(node) == ("stopped", "The node stopped by itself, because its input ended.")

    (tmp_path / "sitecustomize.py").write_text(SLOW_DECODER)
    with Node(tmp_path, "replay", sky, env=os.environ | {"PYTHONPATH": str(tmp_path)}) as node:
        until(lambda: len(node.stages()) == 2)
        assert shown(node) == ("starting", "The decoder is loading or compiling its kernels.")
        node.finish(signal.SIGTERM)
    assert shown(node) == ("stopped", "The node ended before its decoder had started.")

    with Node(tmp_path, "replay", sky, "--loop", 100, "--max-frames-per-s", 100) as node:
        until(lambda: node.snapshot().health.losing_s, 60)
        stages = node.stages().values()
    until(lambda: not any(map(alive, stages)))
    assert shown(node)[1].endswith("as after a kill, a crash or a power cut.")
    text = coherer("status", "--state", node.state).stdout
    assert ("losing" in text, "last loss  The node lost about" in text) == (False, True)
