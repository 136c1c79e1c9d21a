"""Test kills, hangs and damaged state. Set COHERER_KILLS=100 for a long run of random kills."""

import contextlib
import os
import random
import resource
import signal
import sqlite3
import subprocess
import time

import pytest

from coherer_core.errors import InputError
from coherer_core.records.gaps import Gap
from coherer_node.state import store
from tests.support.nodes import Node
from tests.support.running import alive, until

pytestmark = pytest.mark.long

FRAMES_PER_S = 4000  # a little more than the sky gives
SPILLING = ("--loop", 1000, "--policy", "spill", "--max-frames-per-s", 500)


def spill_and_stop(sky, tmp_path):
    with Node(tmp_path, "replay", sky, *SPILLING) as node:
        until(lambda: len(list(node.state.glob("spill/*"))) >= 2)
        return node.finish(signal.SIGTERM)["frames"]


def test_random_kills_leave_a_ledger_that_balances_with_little_unknown(sky, silence, tmp_path):
    chance, unknown = random.Random(1), 0
    for kill in range(int(os.environ.get("COHERER_KILLS", "4"))):
        victim = ("dsp", "decoder", "supervisor", "all")[kill % 4]
        with Node(tmp_path, "replay", sky, *SPILLING) as node:
            node.decodes_more()
            time.sleep(chance.uniform(0, 1.5))  # the moment of the kill, not a wait
            pids = node.stages() | {"supervisor": node.process.pid}
            for pid in pids.values() if victim == "all" else [pids[victim]]:
                os.kill(pid, signal.SIGKILL)
            if victim in ("dsp", "decoder"):
                until(lambda: "restarting" in node.log)
                produced = node.snapshot().totals.produced
                until(lambda: node.snapshot().totals.produced > produced + FRAMES_PER_S)  # noqa: B023
                node.finish(signal.SIGTERM)
            until(lambda: not any(map(alive, pids.values())), 5)  # noqa: B023
        left = node.snapshot()
        with Node(tmp_path, "replay", silence) as node:
            frames = node.finish()["frames"]
        tried = frames["decoded"] + frames["rejected"] - left.totals.decoded - left.totals.rejected
        assert (tried, frames["pending"]) == (left.gauges.spill_frames, 0)
        assert set(frames["dropped"]) <= {"link"}
        assert frames["unknown"] - unknown <= 2 * FRAMES_PER_S
        print(victim, frames["unknown"] - unknown)
        unknown = frames["unknown"]
    assert unknown > 0


@pytest.mark.parametrize("stage", ["dsp", "decoder"])
def test_a_hung_stage_is_restarted_and_what_it_cost_is_reported(sky, tmp_path, stage):
    (tmp_path / "node.toml").write_text("[node]\nhang_s = 2")
    with Node(tmp_path, "replay", sky, "--loop", 100, "--config", tmp_path / "node.toml") as node:
        node.decodes_more()
        os.kill(node.stages()[stage], signal.SIGSTOP)
        until(lambda: "has hung" in node.log)
        until(
            lambda: (
                node.snapshot().totals.blind_seconds
                if stage == "dsp"
                else "link" in node.snapshot().totals.dropped
            )
        )
        node.decodes_more()
        summary = node.finish(signal.SIGTERM)
    assert (summary["blind_seconds"] > 2) == (stage == "dsp")
    clocks = [message["clock"] for message in node.records("message")]
    assert clocks == sorted(set(clocks))


def test_a_damaged_spill_costs_only_its_own_frames(sky, silence, tmp_path):
    before = spill_and_stop(sky, tmp_path)
    first = min((tmp_path / "state").glob("spill/*"))
    data = bytearray(first.read_bytes())
    data[-100] ^= 1
    first.write_bytes(data)
    with Node(tmp_path, "replay", silence) as node:
        frames = node.finish()["frames"]
    assert "damaged spill" in node.log
    assert 0 < frames["dropped"]["spill-damaged"] < before["pending"]
    assert (frames["pending"], frames["unknown"], frames["produced"]) == (0, 0, before["produced"])


def test_a_disk_that_refuses_writes_is_reported_and_decoding_goes_on(sky, tmp_path):
    with Node(
        tmp_path, "replay", sky, *SPILLING, "--output", "avr", stdout=subprocess.PIPE
    ) as node:
        node.decodes_more()
        decoder, unlimited = node.stages()["decoder"], resource.RLIM_INFINITY
        resource.prlimit(decoder, resource.RLIMIT_FSIZE, (2000, unlimited))
        until(lambda: "cannot write" in node.log)
        for _ in range(1500):
            assert node.process.stdout.readline()
        resource.prlimit(decoder, resource.RLIMIT_FSIZE, (unlimited, unlimited))
        until(lambda: "snr" in node.snapshot().totals.dropped)
        assert node.finish(signal.SIGTERM)["frames"]["unknown"] == 0


def test_a_state_folder_that_cannot_be_written_is_reported_and_decoding_goes_on(sky, tmp_path):
    (tmp_path / "state" / "ledger.db").mkdir(parents=True)  # stops root too, as no permission does
    with Node(tmp_path, "replay", sky) as node:
        assert node.finish()["messages"] > 1000
    assert "the ledger will not be kept" in node.log


def test_a_damaged_ledger_is_moved_aside(tmp_path, caplog):
    (tmp_path / "ledger.db").write_bytes(b"not a database" * 100)
    store.prepare_ledger(tmp_path)
    assert (tmp_path / "damaged-ledger.db").read_bytes() == b"not a database" * 100
    assert "damaged" in caplog.text


def test_a_ledger_from_a_newer_release_is_left_alone(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "ledger.db")) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="newer"):
        store.prepare_ledger(tmp_path)


def test_old_gap_records_are_merged_with_their_totals_exact(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MAX_GAPS", 50)
    with contextlib.closing(store.Store(tmp_path)) as kept:
        for n in range(1, 200):
            gap = Gap(count=n, from_ns=n, to_ns=n, policy=("snr", "age")[n % 2], dsp_id=str(n))
            kept.commit(store.Checkpoint(), store.Changes({n: gap}))
        gaps = kept.snapshot()[1]
    assert len(gaps) <= 50
    assert sum(gap.count for gap in gaps if gap.policy == "snr") == sum(range(2, 200, 2))


def test_the_time_for_which_a_killed_node_was_down_is_blind(sky, silence, tmp_path):
    flags = "--metrics-port", 0, "--beast-port", 0, "--avr-port", 0, "--sbs-port", 0
    with Node(tmp_path, "run", "--input", "-", *flags, stdin=subprocess.PIPE) as node:
        until(lambda: node.snapshot().at_ns)
    gaps = []
    for _ in range(2):
        with Node(tmp_path, "run", "--input", silence, *flags) as node:
            node.finish()
        with contextlib.closing(store.Store(node.state, read_only=True)) as kept:
            gaps.append(kept.snapshot()[1])
    assert {(gap.kind, gap.policy) for gap in gaps[0]} == {("blind", "down")}  # one a bucket
    assert gaps[1] == gaps[0]  # the time after a clean stop is not blind


def test_another_protocol_s_spill_is_dropped_with_its_cause(sky, silence, tmp_path):
    before = spill_and_stop(sky, tmp_path)
    with Node(tmp_path, "replay", silence, "--protocol", "ais") as node:
        assert node.finish()["frames"]["dropped"]["spill-damaged"] == before["pending"]
    assert "each protocol its own --state" in node.log


def test_a_restart_is_blind_time_even_if_the_radio_s_count_has_run_ahead(sky, tmp_path):
    """As after a day on a fast crystal."""
    flags = "--metrics-port", 0, "--beast-port", 0, "--avr-port", 0, "--sbs-port", 0
    samples = sky.read_bytes()
    with Node(tmp_path, "run", "--input", "-", *flags, stdin=subprocess.PIPE) as node:
        for _ in range(15):
            node.process.stdin.write(samples)
        until(lambda: node.snapshot().totals.decoded)
        os.kill(node.stages()["dsp"], signal.SIGKILL)
        until(lambda: "restarting" in node.log)
        node.process.stdin.write(samples[:100_000])
        node.process.stdin.close()
        node.finish()
    with contextlib.closing(store.Store(node.state, read_only=True)) as kept:
        assert sum(gap.blind_seconds for gap in kept.snapshot()[1] if gap.policy == "radio") > 0.3
