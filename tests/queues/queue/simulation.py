"""A DSP stage, a decoder and a disk around the real dispatcher, on a simulated clock."""

import numpy as np

from coherer_core.records.reasons import Policy
from coherer_core.wire import Header
from coherer_queues.queue import spill as spill_format
from coherer_queues.queue.dispatcher import Dispatcher
from coherer_queues.queue.jobs import JobKind
from coherer_queues.queue.rules import Classes, QueueRules, SpillRules
from coherer_queues.queue.spill import Spill
from coherer_queues.queue.throttle import Throttle
from tests.support.frames import SIGNAL, make_batch

STEP_NS = 20_000_000
SERVICE = 600  # the decoder's rate, in frames a second


class Simulation:
    """A frame holds a message if its level is 1. That is 1.4 times as likely as its chance says."""

    def __init__(self, policy, classes=None, spill=None, watched=(), **rules):
        self.dispatcher = Dispatcher(
            QueueRules(policy=Policy(policy), **rules), classes or Classes(),
            watched=watched, max_frames_per_s=SERVICE, spill=Spill(spill or SpillRules()),
        )  # fmt: skip
        self.random, self.throttle = np.random.default_rng(1), Throttle("run")
        self.now_ns = self.produced = self.sent_messages = self.watched_sent = 0
        self.live, self.late, self.gaps, self.files = [], [], [], {}

    def run(self, seconds, frames_per_s):
        for _ in range(round(seconds * 1e9 / STEP_NS)):
            self.now_ns += STEP_NS
            self.arrive(self.random.poisson(frames_per_s * STEP_NS / 1e9))
            self.dispatcher.tick(self.now_ns)
            self.decode()
            if self.now_ns % (25 * STEP_NS) == 0:
                self.commit()
            assert self.dispatcher.depth <= self.dispatcher.rules.max_frames
            assert self.dispatcher.spill.nbytes <= self.dispatcher.spill.rules.max_bytes
        self.commit()
        return self.dispatcher.totals()

    def arrive(self, count, is_probe_block=False):
        if not is_probe_block and (request := self.dispatcher.losses.sampler.request):
            self.arrive(min(request.frames, count), True)
            count = max(count - request.frames, 0)
        snr_db = 3 + self.random.exponential(4, count)
        chance = 0.7 / (1 + np.exp(10 - snr_db))
        holds = self.random.random(count) < 1.4 * chance
        targets = np.where(self.random.random(count) < 0.01, 42, 1 << 24)
        batch = make_batch(
            self.produced, count, snr_db=snr_db, chance=chance, level=holds, target=targets
        )
        self.sent_messages += holds.sum()
        self.watched_sent += (targets == 42).sum()
        allowance = None if is_probe_block else self.dispatcher.allowance()
        batch, gaps = self.throttle.apply(batch, allowance, self.now_ns)
        header = Header(
            signal=SIGNAL,
            dsp_id="run",
            first_seq=self.produced,
            produced=self.produced + count,
            gaps=gaps,
            is_sample=is_probe_block,
        )
        self.produced += count
        self.dispatcher.receive(header, batch, self.now_ns)

    def decode(self):
        while job := self.dispatcher.next_job(self.now_ns):
            message_frames = np.flatnonzero(job.batch.frames["level"])
            (self.late if job.kind is JobKind.LATE else self.live).append(job.batch.frames)
            self.dispatcher.finish_job(message_frames, np.zeros(0), self.now_ns)

    def commit(self):
        spill = self.dispatcher.spill
        self.dispatcher.expire_spill(self.now_ns)
        for segment, batch in spill.seal(self.now_ns):
            self.files[segment.number] = spill_format.to_bytes(segment, batch)
        if wanted := spill.segment_to_load():
            spill.load(
                wanted.number, spill_format.from_bytes(wanted, self.files.pop(wanted.number))
            )
        self.gaps += self.dispatcher.ledger.cut_gaps()
        totals = self.dispatcher.totals()
        assert totals.balances
        assert sum(gap.count for gap in self.gaps) == sum(totals.dropped.values())
