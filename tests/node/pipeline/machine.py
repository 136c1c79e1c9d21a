"""A node's two stages on a simulated clock and simulated cores.

The DSP stage, the link, the queue and the decoder are the product's own, and work on real samples.
Only the CPU time that they take is modelled, so a run gives the same result on any machine.
"""

import contextlib
import math
import sys
import tempfile
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import msgspec
import numpy as np
import pytest
import zmq

from coherer_core.efforts import EFFORTS
from coherer_node.config import loading
from coherer_node.config.plan import make_plan, with_auto_effort
from coherer_node.link.sockets import ReceivingEnd
from coherer_node.pipeline import dsp_stage
from coherer_node.pipeline.decoding import DecodingLoop, live_dispatcher
from coherer_node.pipeline.dispatching import set_work_limits
from coherer_node.pipeline.worker import Worker
from coherer_node.system.cpu_limit import CpuLimit, create_cpu_clocks

CLOCKED = (
    "coherer_dsp.sources", "coherer_node.link.sockets", "coherer_node.pipeline.decoding",
    "coherer_node.pipeline.dsp_stage", "coherer_node.pipeline.worker",
    "coherer_node.system.cpu_limit",
)  # fmt: skip
EPOCH_NS, ADDRESS = 1_800_000_000 * 10**9, "inproc://frames"
BLOCK_S, JOB_S = 300e-6, 200e-6  # the fixed CPU cost of a block, and of a job
TICK_S, COMMIT_S = 0.01, 0.7


class Costs(NamedTuple):
    """Seconds of CPU at each effort, as measured on busy scenes."""

    sample_s: tuple[float, ...]  # in the DSP stage
    frame_s: tuple[float, ...]
    failure_s: tuple[float, ...] = (0, 0, 0)  # more, for a frame that gives no message
    span_sample_s: tuple[float, ...] = (0, 0, 0)


COSTS = {
    "modes": Costs((1.6e-9, 5.2e-9, 6.4e-9), (2.5e-6, 2.8e-6, 3.2e-6), (10e-6, 15e-6, 27e-6)),
    "ais": Costs((4.2e-9,) * 3, (28e-6, 90e-6, 380e-6)),
    "satellite": Costs((20e-9,) * 3, (0, 0, 0), span_sample_s=(90e-9, 100e-9, 350e-9)),
}


class Outcome(NamedTuple):
    summary: dict
    messages: np.ndarray
    cores: float  # the CPU that both stages used, until the samples ended


class Machine:
    """A machine on which work takes `slowness` times its cost, and busy stages share `cores`."""

    def __init__(self, plan, slowness, cores):
        self.plan, self.costs = plan, COSTS[plan.protocol.name]
        self.slowness, self.cores = slowness, cores
        self.now_s, self.stage = 1000.0, "dsp"
        self.cpu_s = {"dsp": 1.0, "decoder": 1.0}
        self.left_s = {"dsp": 0.0, "decoder": 0.0}  # the CPU that the current work still needs
        self.heard, self.disk, self.committed_s, self.job = [], {}, 0.0, None

    def clock(self):
        return SimpleNamespace(
            monotonic=lambda: self.now_s,
            monotonic_ns=lambda: round(self.now_s * 1e9),
            time_ns=lambda: EPOCH_NS + round(self.now_s * 1e9),
            thread_time_ns=lambda: 0,
            process_time=lambda: self.cpu_s[self.stage],
            process_time_ns=lambda: round(self.cpu_s[self.stage] * 1e9),
        )

    def charge(self, seconds):
        self.cpu_s[self.stage] += seconds * self.slowness
        self.left_s[self.stage] += seconds * self.slowness

    def attend(self):
        """Let the decoder stage act on all that has happened."""
        self.stage, spill = "decoder", self.loop.dispatcher.spill
        if self.job and not self.left_s["decoder"]:
            self.job, (future, work) = None, self.job
            future.set_result(work)
        while output := self.loop.step(0):
            self.heard.append(output.messages)
        if spill.worth_sealing or self.now_s - self.committed_s > COMMIT_S:
            self.committed_s = self.now_s
            self.disk |= {segment.number: batch for segment, batch in spill.seal(0)}
        if wanted := spill.segment_to_load():
            spill.load(wanted.number, self.disk.pop(wanted.number))
        self.stage = "dsp"

    def advance(self, longest_s):
        """Advance the clock to the next event, but by no more than `longest_s`."""
        busy = [stage for stage, left_s in self.left_s.items() if left_s]
        speed = min(self.cores / max(len(busy), 1), 1)
        resting_s = self.loop.dispatcher.service_rate.resting_until_ns * 1e-9 - self.now_s
        ends_s = [self.left_s[stage] / speed for stage in busy] + [resting_s] * (resting_s > 0)
        step_s = max(min(longest_s, TICK_S, *ends_s), 1e-6)
        self.now_s += step_s
        for stage in busy:
            self.left_s[stage] = max(round(self.left_s[stage] - step_s * speed, 12), 0)
        self.attend()

    def costed_demodulator(self, demodulator):
        demodulate = demodulator.demodulate

        def costed(block):
            self.charge(
                BLOCK_S + block.count * self.costs.sample_s[EFFORTS.index(demodulator.effort)]
            )
            while self.left_s["dsp"]:
                self.advance(math.inf)
            return demodulate(block)

        demodulator.demodulate = costed

    def costed_worker(self):
        worker, costs = Worker(self.plan), self.costs
        decoder = worker._decoder(self.plan.frame_signal)
        decode = decoder.decode

        def costed(batch):
            decoded, effort = decode(batch), EFFORTS.index(decoder.effort)
            failures = len(batch) - len(set(decoded.messages["frame"].tolist()))
            self.charge(
                JOB_S + len(batch) * costs.frame_s[effort] + failures * costs.failure_s[effort]
                + int(batch.frames["span_count"].sum()) * costs.span_sample_s[effort]
            )  # fmt: skip
            return decoded

        def submit(work, *arguments):
            self.job = Future(), work(*arguments)
            return self.job[0]

        decoder.decode, worker._lead.submit = costed, submit
        return worker

    def pump_of(self, link):
        exchange = link.pump

        def pump(wait_s=0.0):
            until_s, grant = self.now_s + wait_s, link.sender.grant
            while True:
                exchange()
                self.attend()
                exchange()
                if link.sender.grant is not grant or self.now_s >= until_s:
                    return
                self.advance(until_s - self.now_s)

        return pump

    def run(self, folder, context):
        plan, scratch = self.plan, folder / "stream"
        scratch.mkdir()
        create_cpu_clocks(folder)
        dispatcher = live_dispatcher(plan, threads=1)
        link = ReceivingEnd(context, ADDRESS, plan.protocol.can_decode, dispatcher)
        self.loop = loop = DecodingLoop(
            link, dispatcher, self.costed_worker(), CpuLimit(folder, False)
        )
        set_work_limits(
            loop.dispatcher,
            loop.link.receiver,
            "auto" if plan.auto_effort else plan.settings.decoder.effort,
            plan.settings.decoder.max_cpu,
        )
        poll = loop._poller.poll
        loop._poller.poll = lambda _: poll(0)
        config = SimpleNamespace(plan=plan, state=scratch, scratch=scratch, address=ADDRESS)
        supervision = SimpleNamespace(heartbeat=lambda: None, ready=lambda *_: None, stopping=False)
        dsp = dsp_stage.DspStage(config, supervision)
        with (
            contextlib.closing(loop),
            contextlib.closing(dsp._link),
            contextlib.closing(dsp._tally),
        ):
            self.costed_demodulator(dsp._demodulator)
            dsp._link.pump, began_s = self.pump_of(dsp._link), self.now_s
            dsp.run()
            cores = (sum(self.cpu_s.values()) - 2) / (self.now_s - began_s)
            while not loop.idle or dispatcher.spill.frames:
                self.advance(math.inf)
        dispatcher.shut_down(round(self.now_s * 1e9))
        return Outcome(dispatcher.totals().summary(), np.concatenate(self.heard), cores)


def replay(recording, settings, *, slowness=1.0, cores=1.0, speed=1.0, loops=1):
    """Play a recording as `coherer replay` does. `settings` is keyed by dotted names."""
    given = loading.load(None, settings | {"decoder.threads": 1})
    plan = with_auto_effort(make_plan(given, str(recording)), given)
    machine = Machine(
        msgspec.structs.replace(plan, replay=True, speed=speed, loops=loops), slowness, cores
    )
    with (
        pytest.MonkeyPatch.context() as patch,
        tempfile.TemporaryDirectory() as folder,
        zmq.Context(io_threads=0) as context,
    ):
        for name in CLOCKED:
            patch.setattr(sys.modules[name], "time", machine.clock())
        patch.setattr(dsp_stage, "zmq", SimpleNamespace(Context=lambda: context))
        return machine.run(Path(folder), context)
