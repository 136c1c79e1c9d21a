"""Downlinks that offer a decoder three times what it can try, on a simulated clock."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from coherer_core.frames.header import ASSIGNED, GIVEN_UP
from coherer_core.frames.signal import SampleFormat, Signal
from coherer_core.records.reasons import Policy
from coherer_queues.queue.dispatcher import Dispatcher
from coherer_queues.queue.fair_share import FairShare
from coherer_queues.queue.jobs import JobKind
from coherer_queues.queue.rules import Classes, QueueRules
from tests.support.frames import header_of, make_batch

SECOND = 10**9
BEACON = 9


def channel_batch(*arguments, rate_hz=48_000, **columns):
    signal = Signal("satellite", SampleFormat.CU8, rate_hz)
    return replace(make_batch(*arguments, **columns), signal=signal)


def served(seconds, weights=(), watched=(), max_frames=12, drain_s=100, policy=Policy.SNR):
    """Count the frames tried by target: six strong ones send always, and a beacon every 10 s."""
    rules = QueueRules(policy=policy, max_frames=max_frames, max_age_s=120)
    dispatcher = Dispatcher(rules, Classes(), watched=watched, max_frames_per_s=2, job_frames=1)
    dispatcher.ranker.fair_share.weights, tried, seq = dict(weights), Counter(), 0
    for step in range(20 * (seconds + drain_s)):
        now_ns = step * SECOND // 20
        if step >= 20 * seconds:
            dispatcher.stop_deadline_ns = (seconds + drain_s) * SECOND
        elif step % 20 == 0:
            targets = np.array([*range(1, 7), *[BEACON] * (step % 200 == 0)])
            weak = targets == BEACON
            batch = channel_batch(
                seq, len(targets), np.where(weak, 10_000, 48_000), target=targets, flags=ASSIGNED,
                chance=np.where(weak, 0.3, 0.97), snr_db=np.where(weak, 6, 30),
            )  # fmt: skip
            dispatcher.receive(header_of(batch), batch, now_ns)
            seq += len(targets)
        dispatcher.tick(now_ns)
        if job := dispatcher.next_job(now_ns):
            tried.update(job.batch.frames["target"].tolist() * (job.kind is JobKind.LIVE))
            dispatcher.finish_job(np.zeros(0, int), np.zeros(0, np.uint32), now_ns)
    assert dispatcher.totals().balances
    return tried


@pytest.mark.parametrize("policy", [Policy.SNR, Policy.DECIMATE])
def test_strong_downlinks_that_never_stop_do_not_starve_a_weak_beacon(policy):
    tried = served(100, drain_s=10, policy=policy)
    assert tried.pop(BEACON) >= 9  # the first comes before any share is used
    assert 0.8 * max(tried.values()) < min(tried.values())


def test_downlinks_are_served_in_proportion_to_their_weights():
    tried = served(200, weights={2: 2, 5: 0.5}, drain_s=10)
    assert [tried[2] / tried[1], tried[5] / tried[1]] == pytest.approx([2, 0.5], rel=0.3)


@pytest.mark.parametrize("max_frames", [12, 1000])
def test_a_watched_downlink_keeps_its_frames_even_if_the_node_stops_with_a_backlog(max_frames):
    tried = served(20, watched=[4], max_frames=max_frames, drain_s=10)
    assert (tried[4], tried.total() < 65) == (20, True)


def test_a_frame_that_the_dsp_stage_gave_up_uses_none_of_its_downlink_s_share():
    batch = channel_batch(0, 3, 48_000, flags=[ASSIGNED | GIVEN_UP] * 2 + [ASSIGNED])
    assert FairShare().charge(batch, 0)[2] == FairShare().charge(batch.select([2]), 0)[0]


@pytest.mark.parametrize("rate_hz", [8_000, 48_000])
def test_a_second_of_air_time_halves_a_frame_s_value_at_any_sample_rate(rate_hz):
    batch = channel_batch(0, 1, rate_hz, rate_hz=rate_hz, flags=ASSIGNED)
    assert FairShare().charge(batch, 0).tolist() == [0.5]
