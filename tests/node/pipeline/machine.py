"""Streams with the real queue, throttle, blocks and effort rule, on made-up cores and time."""

from typing import NamedTuple

import numpy as np

from coherer_node.pipeline.auto_effort import EFFORTS, AutoEffort, LoadMeter
from coherer_node.pipeline.block_length import BlockLength
from coherer_queues.queue.dispatcher import Dispatcher
from coherer_queues.queue.rules import Classes, QueueRules
from coherer_queues.queue.throttle import Throttle
from coherer_queues.wire import Header
from tests.support.frames import SIGNAL, make_batch

STEP_S = 0.005
NONE = np.zeros(0, np.int64)


class Costs(NamedTuple):
    """For each effort, in a second of usual traffic."""

    frames: tuple[float, ...]
    dsp_s: tuple[float, ...]
    decoder_s: tuple[float, ...]


MODE_S = Costs((1700, 3300, 5000), (0.02, 0.04, 0.06), (0.01, 0.08, 0.44))


class Stream:
    def __init__(self, costs=MODE_S, block_s=None, cap=None, job_frames=1024, seed=1, **rules):
        self.dispatcher = Dispatcher(
            QueueRules(**rules), Classes(), max_frames_per_s=cap, job_frames=job_frames
        )
        self.auto, self.changes = AutoEffort(self.dispatcher, block_s, 0), []
        self.dsp_s = self.decoder_s = 0.0  # of work in hand
        self.lag_s = self.longest_lag_s = self._read_s = self._block_s = 0.0
        self.spilled = self._produced = 0
        self._costs, self._random = costs, np.random.default_rng(seed)
        self._length, self._meter = BlockLength(block_s), LoadMeter(0)
        self._throttle, self._frames = Throttle("run", seed), None
        self._plan_block()

    @property
    def lost(self):
        return sum(self.dispatcher.totals().dropped.values()) + self.spilled

    def _plan_block(self):
        self._level, dispatcher = EFFORTS.index(self.auto.effort), self.dispatcher
        throttled = dispatcher.allowance() is not None
        self._block_s = self._length.next_s(
            self.auto.effort, dispatcher.rules.max_frames, throttled
        )

    def _send(self, now_s, now_ns):
        count, first = self._frames, self._produced
        self._frames, self._produced = None, first + count
        self._length.note(count)
        batch = make_batch(first, count + 1, snr_db=self._random.uniform(0, 20, count + 1))
        batch, gaps = self._throttle.apply(
            batch.select(slice(count)), self.dispatcher.allowance(), now_ns
        )
        header = Header(
            signal=SIGNAL, run="run", first_seq=first, produced=first + count, gaps=gaps
        )
        self.dispatcher.receive(header, batch, now_ns)
        self.lag_s = now_s - self._read_s
        self.longest_lag_s = max(self.longest_lag_s, self.lag_s)
        self._plan_block()

    def _attend(self, now_s):
        """What the decoder stage does after each event."""
        dispatcher, costs, now_ns = self.dispatcher, self._costs, round(now_s * 1e9)
        dispatcher.tick(now_ns)
        if job := dispatcher.next_job(now_ns):
            level = EFFORTS.index(self.auto.effort)
            self.decoder_s = len(job.batch) * costs.decoder_s[level] / costs.frames[level]
        self.spilled = max(self.spilled, dispatcher.spill.frames)
        if self.auto.update(self._meter.load, self.lag_s, now_ns):
            self.changes.append((round(now_s, 2), self.auto.effort))

    def step(self, now_s, speed, traffic):
        """Each stage that has work does `speed` times as much as on a core of its own."""
        dispatcher, costs, left_s = self.dispatcher, self._costs, STEP_S
        while dispatcher.job and (left_s := left_s - self.decoder_s / speed) >= 0:
            self.decoder_s = 0.0
            dispatcher.finish(NONE, NONE, 0, round((now_s - left_s) * 1e9))
            self._attend(now_s - left_s)
        self.decoder_s = max(-left_s * speed, 0.0)
        self._meter.add(min(self.dsp_s / speed, STEP_S), now_s)
        self.dsp_s = max(self.dsp_s - speed * STEP_S, 0)
        if sent := self._frames is not None and not self.dsp_s:
            self._send(now_s, round(now_s * 1e9))
        if self._frames is None and now_s >= self._read_s + self._block_s:
            self._read_s += self._block_s
            self._frames = self._random.poisson(costs.frames[self._level] * traffic * self._block_s)
            self.dsp_s = costs.dsp_s[self._level] * self._block_s
        if sent or (dispatcher.depth and not dispatcher.job):
            self._attend(now_s)


class Machine:
    def __init__(self, *streams):
        self.streams, self.now_s = streams, 0.0

    def run(self, seconds, cores=2.0, speed=1.0, traffic=1.0):
        """Returns each stream's effort at the end."""
        for _ in range(round(seconds / STEP_S)):
            self.now_s += STEP_S
            working = sum(bool(each.dsp_s) + bool(each.decoder_s) for each in self.streams)
            for stream in self.streams:
                stream.step(self.now_s, speed * min(cores / max(working, 1), 1), traffic)
        return [stream.auto.effort for stream in self.streams]
