import numpy as np
import pytest

from coherer_core.frames.header import ASSIGNED, CLEAN, GIVEN_UP, IDENTIFIES, FrameClass
from coherer_core.records.reasons import Policy
from coherer_queues.queue.ranking import Ranker
from coherer_queues.queue.rules import Classes
from coherer_queues.queue.slots import RANKS
from tests.support.frames import make_batch

SECOND = 10**9


def ranked(ranker, now_ns=0, **columns):
    batch = make_batch(0, max(map(len, columns.values())), **columns)
    return ranker.rank(batch, now_ns).tolist(), batch.frames["frame_class"].tolist()


def test_a_class_counts_only_where_the_frame_is_clean_or_its_target_known():
    ranker = Ranker(Classes().weights, [])
    ranker.note_heard(np.array([7]), 0)
    _, classes = ranked(
        ranker, target=[5, 6, 7], flags=[0, CLEAN, 0], frame_class=[FrameClass.EVENT] * 3
    )
    assert classes == [FrameClass.OTHER, FrameClass.EVENT, FrameClass.EVENT]


def test_a_far_target_not_heard_lately_outranks_a_near_one():
    ranker = Ranker(Classes().weights, [])
    ranker.note_heard(np.array([1]), 0)
    ranker.note_heard(np.array([2]), 6 * SECOND)
    (far, near), _ = ranked(ranker, 6 * SECOND, target=[1, 2], snr_db=[8, 25], chance=[0.3, 1])
    assert far > near


def test_of_two_sure_frames_the_stronger_ranks_higher():
    (weak, strong), _ = ranked(Ranker(Classes().weights, []), snr_db=[15, 17], chance=[1, 1])
    assert strong > weak


def test_a_watched_target_is_found_through_the_error_masks_of_a_frame_that_is_not_clean():
    error_masks = [[0x10, 0x200, 0, 0x3000, 0, 0x40000]] * 3
    targets = [0xABCDEF ^ 0x40200, 0xABCDEF ^ 0x1, 0xABCDEF ^ 0x10]
    _, classes = ranked(
        Ranker(Classes().weights, [0xABCDEF]),
        target=targets,
        error_masks=error_masks,
        flags=[0, 0, CLEAN],
    )
    assert classes == [FrameClass.WATCHED, FrameClass.OTHER, FrameClass.OTHER]


def test_targets_of_all_32_bits_are_known_again():
    targets = [3909084875, 4027733352, *np.random.default_rng(1).integers(2**32, size=300).tolist()]
    ranker = Ranker(Classes().weights, [])
    ranker.note_heard(np.array(targets), 0)
    frames = make_batch(0, len(targets) + 1, target=[*targets, 2**32 - 1]).frames
    assert ranker.identify(frames, np.arange(len(frames)))["target"].tolist() == targets


def test_a_weak_frame_takes_the_known_target_that_its_error_masks_reach():
    ranker = Ranker(Classes().weights, [])
    ranker.note_heard(np.array([0xABCDEF]), 0)
    targets = [0xABCDEF ^ 0x210, 0xABCDEF ^ 0x211, 0xABCDEF ^ 0x210]
    batch = make_batch(
        0, 3, 0, target=targets, error_masks=[0x10, 0, 0x200, 0, 0, 0], flags=[GIVEN_UP, 0, CLEAN]
    )
    ranker.rank(batch, SECOND)
    frames = batch.frames
    assert frames["target"].tolist() == [0xABCDEF, *targets[1:]]
    assert frames["chance"][0] > frames["chance"][1] == 0.5
    assert ranker.identify(frames, np.arange(2))["seq"].tolist() == [0]


def test_a_target_is_matched_for_five_minutes_after_a_clean_frame_that_was_never_decoded():
    ranker = Ranker(Classes().weights, [])
    ranked(ranker, SECOND, target=[6], flags=[CLEAN])
    for at_s, target in ((290, 6), (310, 7)):
        batch = make_batch(0, 1, target=7, error_masks=[1, 0, 0, 0, 0, 0])
        ranker.rank(batch, at_s * SECOND)
        assert batch.frames["target"][0] == target


@pytest.mark.parametrize("flags", [CLEAN, ASSIGNED])
def test_the_top_rank_is_left_for_probes(flags):
    (rank,), _ = ranked(Ranker([100] * 4, [1]), target=[1], snr_db=[999], chance=[1], flags=[flags])
    assert rank == RANKS - 2


@pytest.mark.parametrize("policy", [Policy.SNR, Policy.DECIMATE])
def test_an_identification_passes_positions_while_its_callsign_may_be_new(policy):
    ranker = Ranker(Classes().weights, [])

    def passes(at_s):
        batch = make_batch(0, 2, target=[1, 2], flags=CLEAN, chance=1)
        frames = batch.frames
        frames["captured_ns"], frames["frame_class"][1] = at_s * SECOND, FrameClass.POSITION
        frames["error_masks"][0, -1] = IDENTIFIES
        identification, position = ranker.rank(batch, at_s * SECOND, [policy] * 4)
        if ranker.seeks_callsigns:
            ranker.note_tried(frames, np.arange(2), frames["target"])
            ranker.note_heard(frames["target"], at_s * SECOND)
        else:
            ranker.note_evicted(batch)
        return identification > position

    assert not passes(1)
    ranker.seeks_callsigns = True
    assert [passes(2), passes(7), passes(60)] == [True, False, True]
