"""Run a trial on a simulated clock, for `coherer loadtest --simulated`."""

import contextlib
import hashlib
import logging
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from coherer_bench.loadtest.costs import Costs, make_machine, measure_costs
from coherer_bench.loadtest.results import Reading
from coherer_bench.loadtest.shapes import Shape
from coherer_bench.loadtest.testbed import READING_INTERVAL_S, Testbed, Trial
from coherer_core.efforts import EFFORTS
from coherer_node.config.settings import Settings
from coherer_node.pipeline.decoding import live_dispatcher
from coherer_node.pipeline.dispatching import JobOutput
from coherer_node.pipeline.simulation import Machine, SimulatedNode
from coherer_node.pipeline.trace import FrameResults

log = logging.getLogger(__name__)

COSTS = "costs.json"


class Simulation:
    """The traces and the machine that a test's simulated trials share.

    The costs are measured once and saved in `out`, so that later tests give the same result.
    """

    def __init__(self, testbed: Testbed, out: Path) -> None:
        traces = {n: testbed.reference(e, timed=True).trace for n, e in enumerate(EFFORTS)}
        self._testbed, self._results = testbed, FrameResults(traces)
        self.costs = self._saved_costs(out / COSTS)
        self._machine = make_machine(self.costs, self._results, testbed)

    def _saved_costs(self, path: Path) -> Costs:
        plan, saved = self._testbed.plan, dict[str, Costs]()
        digest = hashlib.sha256(self._results.frames["sample"].tobytes())
        digest.update(msgspec.json.encode([plan.signal, plan.settings.output]))
        key = f"{plan.protocol.name} {digest.hexdigest()[:16]}"
        with contextlib.suppress(OSError, msgspec.DecodeError):
            saved = msgspec.json.decode(path.read_bytes(), type=dict[str, Costs])
        if key not in saved:
            log.info("measuring the costs of the node's work on this machine")
            saved[key] = measure_costs(self._testbed, self._results)
            path.write_bytes(msgspec.json.encode(saved))
            log.info("saved the costs; remove %s to measure them again", path)
        return saved[key]

    def trial(self, settings: Settings, shape: Shape) -> Trial:
        trial = _SimulatedTrial(self._testbed, settings, shape, self._results, self._machine)
        trial.other_cores = self.costs.other_cores
        return trial


class _SimulatedTrial(Trial):
    def __init__(
        self, testbed: Testbed, settings: Settings, shape: Shape, results: FrameResults,
        machine: Machine,
    ) -> None:  # fmt: skip
        super().__init__(testbed, settings, shape, timed=True)
        self.interval_s = READING_INTERVAL_S
        threads = settings.decoder.threads or machine.cores
        self._node = SimulatedNode(
            self.plan, results, machine._replace(threads=threads),
            live_dispatcher(self.plan, threads), self._deliver,
        )  # fmt: skip

    def _deliver(self, output: JobOutput) -> None:
        messages = output.messages
        latencies_ns = self._node.now_ns - messages["captured_ns"]
        self.count(messages["clock"], messages["target"], latencies_ns, output.late)

    def play(self) -> Iterator[Reading]:
        node, read_ns, read_cpu_s = self._node, 0, np.zeros(2)
        dispatcher = node.dispatcher
        for _ in node.play(self.schedule):
            if (elapsed_s := (node.now_ns - read_ns) * 1e-9) < self.interval_s:
                continue
            totals, cpu_s = dispatcher.ledger.totals, np.array([*node.cpu_s.values()])
            dsp_cores, decoder_cores = ((cpu_s - read_cpu_s) / elapsed_s).round(4).tolist()
            read_ns, read_cpu_s = node.now_ns, cpu_s
            yield self.reading(
                node.now_ns,
                depth_frames=dispatcher.depth,
                pressure=dispatcher.pressure.on,
                spill_frames=dispatcher.spill.frames,
                dropped_frames=sum(totals.dropped.values()),
                blind_s=totals.blind_seconds,
                messages_lost=round(totals.estimated_messages_lost, 2),
                disk_bytes=dispatcher.spill.nbytes,
                dsp_cores=dsp_cores,
                decoder_cores=decoder_cores,
            )
            if self.stopping:
                break
        self.summary = dispatcher.totals().summary()
