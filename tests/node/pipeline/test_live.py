import functools
import json
import os
import signal
import subprocess
import urllib.request

import numpy as np
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from coherer_bench.inspection import free_port
from coherer_bench.modes.scoring import match
from coherer_bench.sim.scenes import read_truth
from coherer_decoder.modes.decoder import MESSAGE
from coherer_node.config.plan import make_plan
from coherer_node.config.settings import Output, Settings
from coherer_node.outputs import standard_output as standard
from tests.support.nodes import Node
from tests.support.running import coherer, refusal, until

pytestmark = pytest.mark.alone


def scored(sky, messages):
    return match(read_truth(sky), [(m["clock"] / 12e6, bytes.fromhex(m["hex"])) for m in messages])


def test_an_unloaded_replay_loses_nothing_and_status_shows_it(sky, sky_avr, tmp_path):
    with Node(tmp_path, "replay", sky, "--loop", 2) as node:
        summary = node.finish()
    times = [message["captured_ns"] for message in node.records("message")]
    assert (summary["frames"]["dropped"], summary["frames"]["unknown"], node.log) == ({}, 0, "")
    assert len(times) == summary["messages"] > 1.9 * len(sky_avr.split())
    assert times == sorted(times)
    assert "the ledger balances" in coherer("status", "--state", node.state).stdout
    status = json.loads(coherer("status", "--state", node.state, "--json").stdout)
    assert (status["frames"], status["running"]) == (summary["frames"], False)


@pytest.mark.parametrize("policy", ["drop-oldest", "drop-newest", "snr", "throttle"])
def test_overload_is_counted_warned_of_and_shown_in_the_stream(sky, sky_avr, tmp_path, policy):
    with Node(
        tmp_path, "replay", sky, "--policy", policy, "--max-frames-per-s", 350, "--max-frames", 100
    ) as node:
        summary = node.finish()
    frames, messages = summary["frames"], node.records("message")
    assert (frames["unknown"], frames["pending"], summary["queue_peak_frames"]) == (0, 0, 100)
    assert frames["dropped"][policy] > 0.8 * frames["produced"]
    assert sum(gap["count"] for gap in node.records("gap")) == sum(frames["dropped"].values())
    assert node.snapshot().totals.dropped == frames["dropped"]
    assert summary["estimated_messages_lost"] == pytest.approx(
        len(sky_avr.split()) - len(messages), rel=0.3
    )
    assert [m["clock"] for m in messages] == sorted(m["clock"] for m in messages)
    assert (frames["decoded"] > 4 * frames["rejected"]) == (policy in ("snr", "throttle"))
    assert "losing about" in node.log
    assert node.log.count("has ended") == 1


def test_the_spill_keeps_every_frame_and_marks_the_late_ones(sky, tmp_path):
    # `decode` would give more, since its long batches make a new aircraft known sooner.
    (unloaded_folder := tmp_path / "unloaded").mkdir()
    with Node(unloaded_folder, "replay", sky) as node:
        unloaded = node.finish()["messages"]
    with Node(tmp_path, "replay", sky, "--policy", "spill", "--max-frames-per-s", 1200) as node:
        summary = node.finish()
    messages = node.records("message")
    result = scored(sky, messages)
    assert (summary["frames"]["dropped"], summary["frames"]["pending"], result.duplicates) == (
        {},
        0,
        0,
    )
    assert len(result.right) > 0.97 * unloaded
    assert sum("late" in message for message in messages) == summary["late_messages"] > 0
    starts_ns = [m["captured_ns"] - m["clock"] * 1000 // 12 for m in messages]
    assert max(starts_ns) - min(starts_ns) < 1000
    assert not list(node.state.glob("spill/*"))


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_drains_the_queue_within_the_limit_and_accounts_for_the_rest(sky, tmp_path, stop):
    (tmp_path / "node.toml").write_text("[queue]\nmax_age_s = 100\n[node]\ndrain_s = 0.3")
    flags = "--loop", 100, "--max-frames-per-s", 100, "--config", tmp_path / "node.toml"
    with Node(tmp_path, "replay", sky, *flags, start_new_session=True) as node:
        until(lambda: node.snapshot().gauges.pressure)
        os.killpg(node.process.pid, stop)
        frames = node.finish()["frames"]
    assert (frames["unknown"], frames["pending"]) == (0, 0)
    assert 800 < frames["dropped"]["shutdown"] < 1000


def test_a_running_node_is_lean_and_has_metrics_and_its_folder_to_itself(sky, tmp_path):
    port = free_port()
    with Node(
        tmp_path, "replay", sky, "--loop", 100, "--max-frames-per-s", 300, "--metrics-port", port
    ) as node:
        until(lambda: node.snapshot().totals.dropped)
        text = urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read().decode()
        supervisor = psutil.Process(node.process.pid)
        titles = sorted(" ".join(stage.cmdline()).strip() for stage in supervisor.children())
        assert titles == ["coherer decoder", "coherer dsp"]
        for stage in supervisor.children():
            assert stage.memory_info().vms < 500e6
            assert sum(part.shared_dirty for part in stage.memory_maps()) > 20e6
            niceness = {os.getpriority(os.PRIO_PROCESS, thread.id) for thread in stage.threads()}
            assert niceness == {supervisor.nice()}
        assert "another node" in refusal("replay", sky, "--state", node.state)
        assert "running" in coherer("status", "--state", node.state).stdout
        node.finish(signal.SIGTERM)
    values = {
        f.name[8:]: sum(s.value for s in f.samples) for f in text_string_to_metric_families(text)
    }
    terms = ("decoded", "rejected", "dropped", "unknown", "pending")
    assert values["frames_produced"] == sum(values[f"frames_{term}"] for term in terms) > 0
    assert 0 < values["queue_depth_frames"] <= values["queue_capacity_frames"]
    assert (
        min(
            values["queue_oldest_age_seconds"],
            values["latency_seconds"],
            values["queue_depth_bytes"],
        )
        > 0
    )


def test_run_decodes_a_pipe_until_it_ends(sky, sky_avr, tmp_path):
    with Node(
        tmp_path,
        "run",
        "--input",
        "-",
        "--metrics-port",
        0,
        "--effort",
        "fast",
        stdin=subprocess.PIPE,
    ) as node:
        with node.process.stdin as radio:
            radio.write(sky.read_bytes()[:2_400_000])
        summary = node.finish()
    result = scored(sky, node.records("message"))
    assert (len(result.right) > 0.15 * len(sky_avr.split()), result.false) == (True, [])
    assert summary["blind_seconds"] == 0


def test_run_reads_a_descriptor_from_the_shell_even_if_the_shell_ignores_sigchld(sky, tmp_path):
    reading, writing = os.pipe()
    flags = "--input", f"/dev/fd/{reading}", "--format", "cu8", "--metrics-port", 0
    ignore = functools.partial(signal.signal, signal.SIGCHLD, signal.SIG_IGN)
    with Node(tmp_path, "run", *flags, pass_fds=[reading], preexec_fn=ignore) as node:
        os.close(reading)
        with os.fdopen(writing, "wb") as radio:
            radio.write(sky.read_bytes()[:1_000_000])
        assert node.finish()["messages"] > 100
    assert "died" not in node.log


def test_a_reader_that_stalls_does_not_stall_decoding_and_one_that_leaves_ends_it(sky, tmp_path):
    with Node(tmp_path, "replay", sky, "--loop", 100, stdout=subprocess.PIPE) as node:
        until(lambda: node.snapshot().totals.messages > 3000)
        assert node.snapshot().totals.dropped == {}
        node.process.stdout.close()
        assert node.finish()["unwritten_messages"] > 2000
    assert node.log == ""


def test_the_output_buffer_is_bounded_and_counts_what_it_loses(silence, monkeypatch):
    monkeypatch.setattr(standard, "BUFFER_MESSAGES", 30_000)
    reader, writer = os.pipe()
    output, messages = (
        standard.BufferedOutput(
            make_plan(Settings(output=Output(format="avr")), str(silence)), writer
        ),
        np.zeros(10_000, MESSAGE),
    )
    for _ in range(5):
        output.put(messages)
    assert output.take_lost() == 20_000
    os.close(reader)
