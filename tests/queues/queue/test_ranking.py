import numpy as np

from coherer_queues.frames.header import CLEAN, FrameClass
from coherer_queues.queue.ranking import Ranker
from coherer_queues.queue.rules import Classes
from tests.support.frames import make_batch

SECOND = 10**9


def ranked(ranker, now_ns=0, **columns):
    frames = make_batch(0, max(map(len, columns.values())), **columns).frames
    return ranker.rank(frames, now_ns).tolist(), frames["frame_class"].tolist()


def test_a_class_counts_only_where_the_frame_is_clean_or_its_target_known():
    ranker = Ranker(Classes().weights, [])
    ranker.heard(np.array([7]), 0)
    _, classes = ranked(
        ranker, target=[5, 6, 7], flags=[0, CLEAN, 0], frame_class=[FrameClass.EVENT] * 3
    )
    assert classes == [FrameClass.OTHER, FrameClass.EVENT, FrameClass.EVENT]


def test_a_far_target_not_heard_lately_outranks_a_near_one():
    ranker = Ranker(Classes().weights, [])
    ranker.heard(np.array([1]), 0)
    ranker.heard(np.array([2]), 6 * SECOND)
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
    ranker.heard(np.array(targets), 0)
    frames = make_batch(0, len(targets) + 1, target=[*targets, 2**32 - 1]).frames
    assert ranker.identified(frames, np.arange(len(frames)))["target"].tolist() == targets
