"""Test the restarts of stages that die, and streams that fail while others run."""

import json
import os
import signal
import socket
import subprocess
import sys

import pytest

from coherer_node.supervision.restarts import CRASHES, Restarts
from tests.support.nodes import Node, in_stages
from tests.support.running import until


def delays_until_failed(statuses):
    restarts, delays_s = Restarts(), []
    for status in statuses:
        restarts.worked(59)
        restarts.died(status, 0)
        if restarts.failed:
            assert restarts.due_s == 30
            return delays_s
        delays_s.append(restarts.due_s)
    return None


@pytest.mark.parametrize("status", [1, *(-number for number in CRASHES)])
def test_five_errors_or_crashes_in_a_row_are_a_failure(status):
    assert delays_until_failed([status] * 99) == [0, 0.4, 0.8, 1.6]


def test_ten_kills_in_a_row_are_a_failure_and_the_backoff_is_bounded():
    assert delays_until_failed([-9] * 99) == [0, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 30]


def test_a_kill_between_errors_does_not_start_their_count_again():
    assert len(delays_until_failed([1, -9] * 99)) == 8


def test_a_minute_of_work_resets_the_counts_even_after_a_failure():
    restarts = Restarts()
    for _ in range(5000):
        restarts.died(1, 0)
    restarts.worked(60)
    restarts.died(-signal.SIGSEGV, 7)
    assert (restarts.failed, restarts.due_s) == (False, 7)


STAGE = """
import socket, sys, threading, time, types
from coherer_node.supervision import stage
def run(config, supervision):
    threading.Thread(target=lambda: {}, name="doomed").start()
    time.sleep(60)
sys.modules["coherer_node.pipeline.test_stage"] = types.SimpleNamespace(run=run)
config = types.SimpleNamespace(plan=types.SimpleNamespace(stream=None))
stage.main("test", config, socket.socket(fileno=int(sys.argv[1])))
"""


@pytest.mark.parametrize(
    ("death", "read"), [("1 / 0", True), ("sys.exit()", True), ("{}['x' * 10**6]", False)]
)
def test_a_thread_s_death_ends_its_stage_even_if_no_one_reads_the_traceback(death, read):
    ours, theirs = socket.socketpair()
    command = [sys.executable, "-c", STAGE.format(death), str(theirs.fileno())]
    options = {"pass_fds": [theirs.fileno()], "stderr": subprocess.PIPE}
    with ours, theirs, subprocess.Popen(command, **options) as stage:
        try:
            assert stage.wait(20) == 1
        finally:
            stage.kill()
        said = stage.stderr.read()
    assert b"doomed failed\nTraceback" in said if read else b"ImportError" not in said


# A stage crashes while there is a file named for it.
CRASH = """
import os, resource, signal, sitecustomize
if os.path.exists(os.path.join(os.path.dirname(sitecustomize.__file__), f"{stream}-{name}")):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.kill(os.getpid(), signal.SIGSEGV)
"""
SABOTAGE = in_stages(CRASH) + "from coherer_core import backoff; backoff.LONGEST_BACKOFF_S = 0.3"


def sabotaged(folder, path, *crashing):
    """A node whose stream `good` runs until its standard input is closed."""
    (folder / "sitecustomize.py").write_text(SABOTAGE)
    (folder / "node.toml").write_text(
        "output = {beast_port = 0, avr_port = 0, sbs_port = 0}\nnode.metrics_port = 0\n"
        f"streams.good.input.path = '-'\nstreams.bad.input.path = '{path}'\n"
    )
    for name in crashing:
        (folder / name).touch()
    env = os.environ | {"PYTHONPATH": str(folder)}
    return Node(folder, "run", "--config", folder / "node.toml", stdin=subprocess.PIPE, env=env)


def messages_by_stream(node):
    streams = json.loads((node.folder / "summary.json").read_text())["streams"]
    return {name: summary["messages"] > 0 for name, summary in streams.items()}


@pytest.mark.parametrize("stage", ["dsp", "decoder"])
def test_a_failed_stream_is_retried_while_another_goes_on_and_the_status_is_1(sky, tmp_path, stage):
    with sabotaged(tmp_path, sky, f"bad-{stage}") as node:
        until(lambda: node.log.count("in 0.3 s if another stream still runs") >= 3)
        with node.process.stdin as radio:
            radio.write(sky.read_bytes()[:1_000_000])
        assert node.process.wait(60) == 1
    assert "giving up" in node.log
    assert messages_by_stream(node) == {"good": True, "bad": False}


def test_a_failed_stream_that_recovers_exits_with_status_0(sky, tmp_path):
    with sabotaged(tmp_path, sky, "bad-dsp") as node:
        until(lambda: "if another stream still runs" in node.log)
        (tmp_path / "bad-dsp").unlink()
        until(lambda: '"type":"message"' in (tmp_path / "out").read_text())
        node.process.stdin.close()
        node.finish()
    assert messages_by_stream(node) == {"good": False, "bad": True}


def test_a_node_whose_streams_have_all_failed_ends(silence, tmp_path):
    with sabotaged(tmp_path, silence, "good-decoder", "bad-decoder") as node:
        assert node.process.wait(60) == 1
    assert node.log.count("giving up") == 2
    assert messages_by_stream(node) == {"good": False, "bad": False}
