import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coherer_core.frames.header import FrameClass
from coherer_core.records.reasons import Policy
from coherer_queues.queue import slots
from coherer_queues.queue.frame_queue import FrameQueue
from coherer_queues.queue.rules import Classes, ClassRules, QueueRules
from tests.support.frames import SIGNAL, bodies_are_whole, make_batch

policies = st.sampled_from(list(Policy))
arrivals = st.tuples(
    st.integers(0, 3), st.integers(0, slots.RANKS - 1), st.sampled_from([0, 20, 200, 700])
)


def seqs(gone):
    return [seq for leavers in gone for seq in leavers.batch.frames["seq"].tolist()]


class SlowQueue:
    """A plain model of the queue's rules, on a list of (seq, class, rank, bytes)."""

    def __init__(self, rules, classes):
        self.rules, self.classes, self.held = rules, classes, []

    def worst(self, frames, policy):
        order = {Policy.DROP_OLDEST: lambda f: f[0], Policy.DROP_NEWEST: lambda f: -f[0]}
        return min(frames, key=order.get(policy, lambda f: (f[2], -f[1], f[0])))

    def admit(self, frame):
        if frame[3] > self.rules.max_bytes:
            return [frame[0]]
        self.held.append(frame)
        gone = []
        while (
            len(self.held) > self.rules.max_frames
            or sum(f[3] for f in self.held) > self.rules.max_bytes
        ):
            groups = [[f for f in self.held if f[1] == number] for number in range(4)]
            reserved = [int(share * self.rules.max_frames) for share in self.classes.reservations]
            beyond = [n for n in range(4) if len(groups[n]) > reserved[n]] or [
                n for n in range(4) if groups[n]
            ]
            nominees = [
                self.worst(groups[n], self.classes.policies(self.rules.policy)[n]) for n in beyond
            ]
            self.held.remove(victim := self.worst(nominees, self.rules.policy))
            gone.append(victim[0])
        return gone


@given(
    policies,
    st.none() | policies,
    st.integers(1, 12),
    st.sampled_from([1000, 3000, 10**6]),
    st.lists(st.lists(arrivals, min_size=1, max_size=15) | st.integers(1, 5), max_size=12),
)
def test_the_queue_does_what_its_slow_twin_does(policy, own_policy, max_frames, max_bytes, steps):
    rules = QueueRules(policy=policy, max_frames=max_frames, max_bytes=max_bytes)
    classes = Classes(position=ClassRules(policy=own_policy, reservation=0.2))
    queue, twin, seq = FrameQueue(SIGNAL, rules, classes), SlowQueue(rules, classes), 0
    for step in steps:
        if isinstance(step, int):
            served = queue.take(step)
            assert served.frames["seq"].tolist() == [f[0] for f in twin.held[:step]]
            assert bodies_are_whole(served)
            del twin.held[:step]
            continue
        numbers, ranks, spans = map(np.array, zip(*step, strict=True))
        gone = queue.admit(
            make_batch(seq, len(step), spans, frame_class=numbers), ranks.astype(np.int16), 0
        )
        sizes = 128 * (1 - (-2 * spans // 128))
        expected = [
            s
            for n in range(len(step))
            for s in twin.admit((seq + n, numbers[n], ranks[n], sizes[n]))
        ]
        assert seqs(gone) == expected
        assert all(bodies_are_whole(leavers.batch) for leavers in gone)
        assert (len(queue), queue.nbytes) == (len(twin.held), sum(f[3] for f in twin.held))
        seq += len(step)


@pytest.mark.parametrize(
    ("policy", "kept"), [("drop-oldest", [2, 3]), ("drop-newest", [0, 1]), ("snr", [0, 2])]
)
def test_each_policy_keeps_the_frames_that_it_names(policy, kept):
    queue = FrameQueue(SIGNAL, QueueRules(policy=Policy(policy), max_frames=2), Classes())
    queue.admit(make_batch(0, 4), np.array([9, 1, 8, 2], np.int16), 0)
    assert queue.take(4).frames["seq"].tolist() == kept


def test_old_frames_expire_unless_their_reservation_holds_them():
    queue = FrameQueue(SIGNAL, QueueRules(max_frames=8), Classes())
    classes = [FrameClass.OTHER, FrameClass.WATCHED, FrameClass.OTHER]
    queue.admit(make_batch(0, 3, frame_class=classes), np.zeros(3, np.int16), 0)
    assert queue.trim(10**9) == []
    assert seqs(queue.trim(10**9 + 1)) == [0, 2]


def test_a_batch_far_larger_than_the_queue_is_accounted_for_whole():
    queue = FrameQueue(SIGNAL, QueueRules(max_frames=3), Classes())
    gone = queue.admit(make_batch(0, 5000, 2000), np.zeros(5000, np.int16), 0)
    assert sorted(seqs(gone) + queue.take(9).frames["seq"].tolist()) == list(range(5000))


def test_new_rules_keep_each_frame_s_arrival_time_and_rank():
    queue = FrameQueue(SIGNAL, QueueRules(policy=Policy.DROP_OLDEST), Classes())
    queue.admit(make_batch(0, 3), np.array([30, 10, 50], np.int16), 1 * 10**9)
    queue.admit(make_batch(3, 3), np.array([60, 40, 20], np.int16), 2 * 10**9)
    gone = queue.change_rules(QueueRules(policy=Policy.SNR, max_frames=4, max_age_s=2), Classes())
    assert seqs(gone) == [1, 5]
    assert queue.oldest_age_ns(3 * 10**9) == 2 * 10**9
    assert seqs(queue.trim(3 * 10**9 + 1)) == [0, 2]
    rest = queue.take(9)
    assert rest.frames["seq"].tolist() == [3, 4]
    assert bodies_are_whole(rest)
    assert bodies_are_whole(gone[0].batch)
    assert queue.change_rules(QueueRules(), Classes()) == []
