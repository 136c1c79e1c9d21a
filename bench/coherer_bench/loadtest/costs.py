"""Measure the CPU that a node's work takes on this machine, for a simulation of the node.

The traces give the cost of searching and decoding. A live node spends about as much again on its
blocks, its link, its queue and its outputs, so two short runs of a real node measure that part.
"""

import itertools
import math
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from scipy.optimize import nnls

from coherer_bench.loadtest.campaign import SEARCH_QUEUE_FRAMES
from coherer_bench.loadtest.shapes import WARM_UP_S, Part
from coherer_bench.loadtest.testbed import Testbed
from coherer_bench.loadtest.trial import RealTrial
from coherer_core.efforts import EFFORTS
from coherer_core.kernels import Array
from coherer_node.config.plan import changed
from coherer_node.pipeline.block_planning import BLOCK_S, THRIFTY_BLOCK_S
from coherer_node.pipeline.dsp_stage import MAX_BLOCK_SAMPLES
from coherer_node.pipeline.simulation import Machine
from coherer_node.pipeline.trace import FrameResults

RUN_S, READING_S = 3.6, 0.9  # for each load. Each reading costs the node some CPU too.
HIGH_LOAD_CORES = 0.15  # The higher load needs this much for its traces, so that the node keeps up.
LOW_LOAD_SHARE = 0.2
# The runs cannot tell these parts from the rest, so their shares were measured once, by thread.
BATCH_SHARE = 0.5  # of the decoder stage's cost for a block, that is its batch's and not its job's
QUEUE_SHARE = 0.35  # of that stage's cost for a frame, that comes before the frame is decoded
THREAD_S = 0.01  # At a high effort, the decoders wake another thread for about this much work.

Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
ByEffort = Annotated[list[Seconds], msgspec.Meta(min_length=len(EFFORTS), max_length=len(EFFORTS))]


class Costs(msgspec.Struct, kw_only=True):
    """Seconds of CPU. These are the entries of costs.json."""

    version: int = 1
    search_s: ByEffort  # This and the next two are for a second of the recording.
    successes_s: ByEffort  # to decode the frames that give a message
    failures_s: ByEffort
    block_s: Seconds  # This and the rest come on top, in a live node.
    job_s: Seconds
    frames_s: Seconds  # to queue a second's frames at the lowest effort, and deliver their messages
    idle_cores: Seconds
    other_cores: Seconds  # used by other programs meanwhile, as in `Outcome`

    def cores(self, effort: str) -> float:
        """Return the cores that searching and decoding need at real time."""
        n = EFFORTS.index(effort)
        return max(self.search_s[n] + self.successes_s[n] + self.failures_s[n], 1e-9)


class _Point(NamedTuple):
    """The work that a real node did in a second, and the cores that it used."""

    load: float
    blocks: float
    jobs: float
    dsp_cores: float
    decoder_cores: float
    other_cores: float


def _measure(testbed: Testbed, block_s: float, loads: list[float]) -> list[_Point]:
    """Run a real node at the lowest effort, and return a point for each load."""
    settings = changed(
        testbed.plan.settings, "decoder",
        effort=EFFORTS[0], block_s=block_s, max_cpu=None, max_frames_per_s=None,
    )  # fmt: skip
    settings = changed(settings, "queue", max_frames=SEARCH_QUEUE_FRAMES)
    shape = [Part(WARM_UP_S, loads[0]), *(Part(RUN_S, load) for load in loads)]
    trial, points = RealTrial(testbed, settings, shape), []
    trial.interval_s = READING_S
    readings = list(trial.play())
    for load in loads:
        pairs = itertools.pairwise(readings)
        if own := [now for before, now in pairs if before.load == now.load == load]:
            blocks = max(1 / block_s, load * trial.reference.rate_hz / MAX_BLOCK_SAMPLES)
            jobs = blocks * -math.expm1(-load * trial.reference.frames_per_s / blocks)
            cores = np.mean([(each.dsp_cores, each.decoder_cores) for each in own], axis=0)
            points.append(_Point(load, blocks, jobs, cores[0], cores[1], trial.other_cores))
    return points


def measure_costs(testbed: Testbed, results: FrameResults) -> Costs:
    seconds = testbed.loop_samples / testbed.plan.signal.rate_hz
    dsp_s, decoder_s, successes_s = np.array([t.cpu for t in results.traces.values()]).T / seconds
    dsp_s = dsp_s.clip(min=1e-9)
    high = float(f"{HIGH_LOAD_CORES / (dsp_s[0] + decoder_s[0]):.3g}")
    low = float(f"{min(LOW_LOAD_SHARE * high, 1):.3g}")
    unslowed = Testbed(testbed.plan, testbed.folder, 1, testbed.cores)
    points = _measure(unslowed, THRIFTY_BLOCK_S, [low, high]) + _measure(unslowed, BLOCK_S, [low])
    if not points:
        raise OSError("the node that measures the costs gave no readings; stop other programs")
    load, blocks, jobs, dsp_cores, decoder_cores, other_cores = np.array(points).T
    block_s, live_search_s = nnls(np.column_stack([blocks, load]), dsp_cores)[0]
    idle_cores, job_s, frames_s = nnls(
        np.column_stack([np.ones(len(points)), jobs, load]), decoder_cores - load * decoder_s[0]
    )[0]
    return Costs(
        search_s=(dsp_s - dsp_s[0] + live_search_s).clip(min=live_search_s).tolist(),
        successes_s=successes_s.tolist(),
        failures_s=(decoder_s - successes_s).tolist(),
        block_s=float(block_s),
        job_s=float(job_s),
        frames_s=float(frames_s),
        idle_cores=float(idle_cores),
        other_cores=float(other_cores.max()),
    )


def _frame_costs_s(costs: Costs, results: FrameResults, effort: int, seconds: float) -> Array:
    """Share an effort's time among the frames with a message, and the others, by their samples."""
    weights, trace = 1.0 + results.frames["span_count"], results.traces[effort]
    own = slice(results.first_rows[effort], results.first_rows[effort] + len(trace.frames))
    succeeds = results.counts[effort] > 0
    success_s, failure_s = (
        per_s * seconds / max(weights[own][chosen[own]].sum(), 1)
        for per_s, chosen in (
            (costs.successes_s[effort], succeeds),
            (costs.failures_s[effort], ~succeeds),
        )
    )
    if succeeds[own].all():
        failure_s = success_s
    return np.asarray(weights * np.where(succeeds, success_s, failure_s))


def make_machine(costs: Costs, results: FrameResults, testbed: Testbed) -> Machine:
    """Return the testbed's machine, on which all work takes `slower` times its cost."""
    slower, rate_hz, lowest = testbed.slower, testbed.plan.signal.rate_hz, results.traces[0]
    seconds = testbed.loop_samples / rate_hz
    frames_s = slower * costs.frames_s * seconds
    return Machine(
        frame_s={n: slower * _frame_costs_s(costs, results, n, seconds) for n in results.traces},
        sample_s={n: slower * costs.search_s[n] / rate_hz for n in results.traces},
        block_s=slower * costs.block_s,
        batch_s=slower * costs.job_s * BATCH_SHARE,
        job_s=slower * costs.job_s * (1 - BATCH_SHARE),
        queued_s=frames_s * QUEUE_SHARE / max(len(lowest.frames), 1),
        message_s=frames_s * (1 - QUEUE_SHARE) / max(len(lowest.messages), 1),
        idle_cores=slower * costs.idle_cores,
        cores=testbed.cores,
        thread_s=slower * THREAD_S,
    )
