"""The messages that targets with channels of their own lose, as their tallies give them."""

from collections import Counter

import numpy as np
import pytest

from coherer_core.frames.header import ASSIGNED, GIVEN_UP
from coherer_core.records.gaps import Gap
from coherer_core.records.kinds import Targets
from coherer_core.records.reasons import OVERRUN, Policy, Reason
from coherer_core.records.targets import TargetNames, target_key
from coherer_queues.ledger.frame_gaps import gaps_for_frames
from coherer_queues.ledger.journal import Journal, Missions
from coherer_queues.ledger.ledger import Ledger
from coherer_queues.queue.dispatcher import Dispatcher
from coherer_queues.queue.governor import Governor
from coherer_queues.queue.jobs import Job, JobKind
from coherer_queues.queue.rules import Classes, QueueRules
from tests.support.frames import SIGNAL, header_of, make_batch

SECOND = 10**9
NAMES, CHANCES, PACKETS = ["STRONG", "WEAK"], [0.9, 0.3], [10, 2]  # by channel


class Station:
    """A dispatcher that has decoded a second of each channel, 30 times."""

    def __init__(self, effort="balanced"):
        self.journal, self.now_s = Journal(Missions(), 0, TargetNames("satellite", None)), 0
        self.dispatcher = Dispatcher(
            QueueRules(policy=Policy.SPILL), Classes(), governor=Governor(effort),
            ledger=Ledger(journal=self.journal),
        )  # fmt: skip
        for _ in range(30):
            self.receive()
            self.finish(self.dispatcher.next_job(self.now_s * SECOND), PACKETS)

    def batch(self, flags=0):
        self.now_s += 1
        return make_batch(
            2 * self.now_s, 2, int(SIGNAL.rate_hz), channel=[0, 1], chance=CHANCES,
            target=list(map(target_key, NAMES)), flags=ASSIGNED | flags,
            captured_ns=self.now_s * SECOND,
        )  # fmt: skip

    def receive(self, flags=0, gaps=()):
        batch, now_ns = self.batch(flags), self.now_s * SECOND
        if flags:
            gaps = gaps_for_frames(batch.frames, Reason.THROTTLE, "run")
        header = header_of(batch, names=NAMES, listened=[(now_ns - SECOND, now_ns)], gaps=[*gaps])
        self.dispatcher.receive(header, batch, now_ns)

    def finish(self, job, packets):
        frames = job.batch.frames
        indices = np.repeat(np.arange(len(frames)), np.array(packets)[frames["channel"]])
        self.dispatcher.finish_job(indices, frames["target"][indices], self.now_s * SECOND)

    def tallied(self):
        """Return the messages lost and the frames dropped, by target."""
        self.dispatcher.losses.book_shed_work()
        lost, dropped = Counter(), Counter()
        for record in self.journal.cut():
            if isinstance(record, Targets):
                lost.update(record.messages_lost)
                dropped.update({name: tally[1] for name, tally in record.tallies.items()})
        return [lost[name] for name in NAMES], [dropped[name] for name in NAMES]


def throttle(station):
    station.receive(GIVEN_UP)


def expire_in_the_spill(station):
    station.receive()
    station.dispatcher.shut_down(station.now_s * SECOND)
    station.dispatcher.spill.seal(0)
    station.dispatcher.expire_spill(10**6 * SECOND)


@pytest.mark.parametrize("lose", [throttle, expire_in_the_spill])
def test_an_unlikely_frame_counts_by_its_messages_and_not_as_a_frame_of_the_target(lose):
    lose(station := Station())
    assert station.tallied() == (pytest.approx(PACKETS, rel=0.1), [1, 0])


def test_an_overrun_is_shared_among_the_targets_by_their_traffic():
    station = Station()
    times = {"from_ns": 30 * SECOND, "to_ns": 40 * SECOND, "blind_seconds": 10.0}
    station.receive(gaps=[Gap(kind="blind", count=1, policy=OVERRUN, **times)])
    assert station.tallied() == (pytest.approx([100, 20], rel=0.1), [0, 0])


@pytest.mark.parametrize("effort", ["balanced", "auto"])
def test_shed_work_is_tallied_mostly_for_the_target_that_failed_unless_it_is_forgone(effort):
    dispatcher = (station := Station(effort)).dispatcher
    for _ in range(20):
        batch, none = station.batch(), np.zeros(0, np.intp)
        ceiling = dispatcher.governor.ceiling
        dispatcher.job = Job(JobKind.LIVE, batch, 0, 0, ceiling, none, batch.frames[:0])
        station.finish(dispatcher.job, [10, 0])
    (strong, weak), _ = station.tallied()
    assert strong + weak == pytest.approx(dispatcher.totals().estimated_messages_lost, abs=0.05)
    assert weak > strong if effort == "balanced" else weak == 0
