"""Frames that overlap are served together, and spilled together."""

import numpy as np
import pytest

from coherer_core.frames.header import JOINED, MAX_GROUP_FRAMES, FrameClass
from coherer_core.records.reasons import Policy
from coherer_queues.queue.frame_queue import FrameQueue
from coherer_queues.queue.rules import Classes, QueueRules, SpillRules
from coherer_queues.queue.slots import RANKS
from coherer_queues.queue.spill import Spill
from tests.queues.queue.test_frame_queue import seqs
from tests.support.frames import SIGNAL, make_batch

PAIRS = np.array([0, JOINED] * 3)


def queue_of(policy, max_frames):
    return FrameQueue(SIGNAL, QueueRules(policy=policy, max_frames=max_frames), Classes())


@pytest.mark.parametrize(
    ("policy", "first_rank", "first_class", "gone"),
    [
        (Policy.SPILL, 90, FrameClass.OTHER, [0, 1]),
        (Policy.SPILL, 90, FrameClass.WATCHED, [4, 5]),
        (Policy.SPILL, RANKS - 1, FrameClass.OTHER, [4, 5]),
        (Policy.SNR, 90, FrameClass.OTHER, [1]),
    ],
)
def test_a_group_is_spilled_by_its_lowest_rank_unless_it_is_urgent(
    policy, first_rank, first_class, gone
):
    batch = make_batch(0, 6, flags=PAIRS)
    batch.frames["frame_class"][0] = first_class
    ranks = np.array([first_rank, 10, 50, 50, 20, 80], np.int16)
    assert seqs(queue_of(policy, 5).admit(batch, ranks, 0)) == gone


def test_no_job_and_no_eviction_cuts_a_group():
    random, queue = np.random.default_rng(0), queue_of(Policy.SPILL, 30)
    flags = JOINED * (random.random(4000) < 0.4) * (np.arange(4000) % 40 > 0)
    parts = []
    for first in range(0, 4000, 40):
        batch = make_batch(first, 40, flags=flags[first : first + 40])
        ranks = random.integers(1000, size=40).astype(np.int16)
        gone = queue.admit(batch, ranks, first * 10**7) + queue.trim(first * 10**7)
        parts += [removed.batch for removed in gone] + [queue.take(3)]
    parts.append(queue.take(len(queue)))
    assert sum(map(len, parts)) == 4000
    for part in parts:
        frames = part.frames
        assert np.isin(frames["seq"][frames["flags"] & JOINED > 0] - 1, frames["seq"]).all()


def test_a_group_ends_at_its_size_limit_or_at_the_end_of_its_batch():
    queue = queue_of(Policy.THROTTLE, 100)
    for first in (0, 20):
        queue.admit(make_batch(first, 20, flags=JOINED), np.zeros(20, np.int16), 0)
    assert [len(queue.take(count)) for count in (0, 1, 1)] == [0, MAX_GROUP_FRAMES, 4]


def test_the_spill_gives_whole_groups_back():
    spill, sizes = Spill(SpillRules()), []
    spill.offer(make_batch(0, 6, flags=PAIRS), "run", 0)
    ((segment, batch),) = spill.seal(0)
    spill.load(segment.number, batch)
    while (late := spill.peek(3)) is not None:
        sizes.append(len(late))
        spill.advance(len(late))
    assert sizes == [4, 2]


def test_a_change_to_spill_keeps_the_waiting_frames_in_their_groups():
    queue = queue_of(Policy.SNR, 6)
    queue.admit(make_batch(0, 6, flags=PAIRS), np.array([90, 50, 60, 10, 70, 80], np.int16), 0)
    gone = queue.change_rules(QueueRules(policy=Policy.SPILL, max_frames=5), Classes())
    assert seqs(gone) == [2, 3]
