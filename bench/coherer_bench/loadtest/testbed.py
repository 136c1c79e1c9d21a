"""The recording and the machine that all the trials of one load test share."""

import abc
import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from coherer_bench.loadtest.reference import Reference, loop_samples, loops_to_settle
from coherer_bench.loadtest.results import Reading
from coherer_bench.loadtest.shapes import Shape, schedule_of
from coherer_bench.loadtest.tally import Tally
from coherer_core.efforts import EFFORTS
from coherer_core.kernels import Array
from coherer_node.config.plan import Plan, with_auto_effort, with_settings
from coherer_node.config.settings import Settings

log = logging.getLogger(__name__)

# A reading costs the node CPU, which is slowed too, so a slower machine is read less often.
READING_INTERVAL_S, LONGEST_INTERVAL_S = 0.2, 1.0
PERCENTILES = (50, 90, 99)
# Latencies are counted in bins 2% wide, so that a long run needs no more memory.
EDGES_MS = np.geomspace(0.1, 1e6, 815)


def latency_percentiles_ms(counts: Array) -> list[float] | None:
    """Return the PERCENTILES of a histogram over EDGES_MS, or None if the histogram is empty."""
    bins = np.searchsorted(np.cumsum(counts), np.array(PERCENTILES) / 100 * counts.sum())
    return EDGES_MS[bins].round(1).tolist() if counts.any() else None


def ceiling(effort: str) -> str:
    return EFFORTS[-1] if effort == "auto" else effort


class Testbed:
    """`plan` has the recording and the outputs. Each trial brings the rest of the settings."""

    def __init__(self, plan: Plan, folder: Path, slower: float, cores: int) -> None:
        self.plan, self.folder, self.slower, self.cores = plan, folder, slower, cores
        self.loop_samples = loop_samples(plan)
        self._references: dict[str, Reference] = {}

    def plan_for(self, settings: Settings) -> Plan:
        tested = msgspec.structs.replace(settings, output=self.plan.settings.output)
        plan = with_auto_effort(msgspec.structs.replace(self.plan, settings=tested), settings)
        return with_settings(plan, "decoder", effort=ceiling(settings.decoder.effort))

    def reference(self, effort: str, samples: float = math.inf, timed: bool = False) -> Reference:
        """Return an effort's reference, which covers at least the first `samples` of a trial.

        A `timed` reference is for a simulation, in which every loop is the same as the first.
        """
        most = 1 if timed else loops_to_settle(self.loop_samples, self.plan.signal.rate_hz)
        effort, loops = ceiling(effort), min(samples / max(self.loop_samples, 1), most)
        if effort not in self._references or self._references[effort].loops < loops:
            log.info("counting the recording's messages at the effort %s", effort)
            plan = with_settings(self.plan, "decoder", effort=effort)
            self._references[effort] = Reference(plan, loops, timed)
        return self._references[effort]


class Trial(abc.ABC):
    """One run of a node with some settings, under a shape of load.

    Iterate over `play` to run the node. `summary`, `latencies` and `tally` are complete after that.
    """

    def __init__(self, testbed: Testbed, settings: Settings, shape: Shape, timed: bool = False):
        self.testbed, self.settings, self.shape = testbed, settings, shape
        self.plan = testbed.plan_for(settings)
        self.schedule = schedule_of(shape, self.plan.signal.rate_hz)
        self.reference = testbed.reference(settings.decoder.effort, self.schedule.samples, timed)
        self.tally = Tally(self.reference, shape)
        self.summary: dict[str, Any] = {}
        self.latencies = self._read_latencies = np.zeros(len(EDGES_MS), np.int64)
        self.other_cores = 0.0  # the CPU that other programs used, if that left the node short
        self.interval_s = min(READING_INTERVAL_S * testbed.slower, LONGEST_INTERVAL_S)
        self.stopping = False  # The caller sets this to end the trial early.

    @abc.abstractmethod
    def play(self) -> Iterator[Reading]:
        """Run the node, and yield a reading every `interval_s`."""

    def count(self, clocks: Array, targets: Array, latencies_ns: Array, late: bool) -> None:
        """Count some of the node's messages."""
        self.tally.add(self.reference.to_samples(clocks), targets, late)
        if not late:
            bins = np.searchsorted(EDGES_MS[:-1], latencies_ns * 1e-6)
            # Make a new array, since another thread may hold the old one for comparison.
            self.latencies = self.latencies + np.bincount(bins, minlength=len(EDGES_MS))

    def reading(self, at_ns: float, **measured: Any) -> Reading:
        """Return a reading with the load, and with the latencies since the last reading."""
        earlier, self._read_latencies = self._read_latencies, self.latencies
        playing = at_ns < self.schedule.length_ns
        return Reading(
            at_s=round(at_ns * 1e-9, 2),
            load=self.shape[self.schedule.step_at(at_ns)].load * playing,
            latency_ms=latency_percentiles_ms(self._read_latencies - earlier),
            **measured,
        )
