"""Play one shape of load through a real node, and take readings of the node meanwhile."""

import contextlib
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import httpx
import msgspec
import numpy as np
import psutil
from prometheus_client.parser import text_string_to_metric_families

from coherer_bench.inspection import folder_bytes, free_port, memory_bytes, node_processes
from coherer_bench.loadtest import node, sinks
from coherer_bench.loadtest.reference import Reference, clocks_to_samples
from coherer_bench.loadtest.results import KeptMessages, Reading
from coherer_bench.loadtest.shapes import Shape
from coherer_core.kernels import Array
from coherer_dsp.schedule import Schedule, Step
from coherer_node.config.plan import LoadSchedule, Plan
from coherer_node.config.settings import Output
from coherer_node.protocols.declaration import url_format

READING_INTERVAL_S = 0.2
PERCENTILES = (50, 90, 99)
# Latencies are counted in bins 2% wide, so that a long run needs no more memory.
EDGES_MS = np.geomspace(0.1, 1e6, 815)


def latency_percentiles_ms(counts: Array) -> list[float] | None:
    """Return the PERCENTILES of a histogram over EDGES_MS, or None if the histogram is empty."""
    bins = np.searchsorted(np.cumsum(counts), np.array(PERCENTILES) / 100 * counts.sum())
    return EDGES_MS[bins].round(1).tolist() if counts.any() else None


class Trial:
    """One run of a node under a shape of load.

    Iterate over `play` to run the node. `summary`, `latencies` and `kept` are complete after that.
    """

    def __init__(self, plan: Plan, reference: Reference, shape: Shape) -> None:
        rate_hz = plan.signal.rate_hz
        self.steps = tuple(Step(round(seconds * load * rate_hz), load) for seconds, load in shape)
        self.schedule = Schedule(self.steps, rate_hz)
        self.summary: dict[str, Any] = {}
        self.latencies = np.zeros(len(EDGES_MS), np.int64)
        self.plan, self.reference = plan, reference
        # Each target's count of messages, by the load and by whether they came from the spill.
        self._decoded: dict[tuple[float, bool], Counter[int]] = defaultdict(Counter)
        self._start_ns: float | None = None  # when the first sample was due, on the wall clock
        # The values at the last reading.
        self._last_latencies, self._last_s, self._last_cpu_s = self.latencies, 0.0, np.zeros(2)
        self._running: dict[str, psutil.Process] = {}
        self._stopping = False

    def stop(self) -> None:
        self._stopping = True

    def _read_messages(self, lines: IO[bytes]) -> None:
        """Count the messages and their latencies from the node's output, a line for each batch."""
        for line in lines:
            now_ns = time.time_ns()
            late, due_ns, clocks, targets = msgspec.json.decode(line)
            samples = clocks_to_samples(self.plan, np.array(clocks))
            if self._start_ns is None:
                self._start_ns = due_ns[0] - self.schedule.due(int(samples[0]))[0]
            steps = np.searchsorted(self.schedule.first_samples, samples, "right") - 1
            for step in range(steps.min(), min(steps.max() + 1, len(self.steps) - 1)):
                decoded = self._decoded[self.steps[step].speed, late]
                decoded.update(np.array(targets)[steps == step].tolist())
            if not late:
                bins = np.searchsorted(EDGES_MS[:-1], (now_ns - np.array(due_ns)) * 1e-6)
                # Make a new array, since the other thread holds the old one for comparison.
                self.latencies = self.latencies + np.bincount(bins, minlength=len(EDGES_MS))

    def _take_reading(self, client: httpx.Client, pid: int, state: Path) -> Reading:
        metrics: dict[str, float] = defaultdict(float)
        for family in text_string_to_metric_families(client.get("/metrics").text):
            metrics[family.name.removeprefix("coherer_")] = sum(s.value for s in family.samples)
        if not (self._running and all(process.is_running() for process in self._running.values())):
            self._running = node_processes(
                pid
            )  # This is slow, as it reads all the machine's processes.
        at_ns, running = time.time_ns() - (self._start_ns or 0), self._running
        now_s = time.monotonic()
        cpu_s = [sum(running[n].cpu_times()[:2]) if n in running else 0 for n in ("dsp", "decoder")]
        dsp_cores, decoder_cores = np.maximum(cpu_s - self._last_cpu_s, 0) / (now_s - self._last_s)
        self._last_s, self._last_cpu_s = now_s, np.array(cpu_s)
        earlier_latencies, self._last_latencies = self._last_latencies, self.latencies
        playing = at_ns < self.schedule.length_ns
        return Reading(
            at_s=round(at_ns * 1e-9, 2),
            load=self.steps[self.schedule.step_at(at_ns)].speed * playing,
            depth_frames=int(metrics["queue_depth_frames"]),
            pressure=bool(metrics["queue_pressure"]),
            spill_frames=int(metrics["spill_frames"]),
            dropped_frames=int(metrics["frames_dropped"]),
            blind_s=metrics["blind_seconds"],
            messages_lost=round(metrics["estimated_messages_lost"], 2),
            unwritten_messages=int(metrics["feed_lost_messages"]),
            memory_bytes=memory_bytes(running.values()),
            open_files=sum(process.num_fds() for process in running.values()),
            disk_bytes=folder_bytes(state),
            dsp_cores=round(float(dsp_cores), 2),
            decoder_cores=round(float(decoder_cores), 2),
            latency_ms=latency_percentiles_ms(self._last_latencies - earlier_latencies),
        )

    def play(self, parent: Path) -> Iterator[Reading]:
        """Run the node and yield readings. Its state goes in a temporary folder under `parent`."""
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".", dir=parent)))
            port, output = stack.enter_context(sinks.sink()), self.plan.settings.output
            output = Output(
                connect=tuple(f"{url_format(url)}://127.0.0.1:{port}" for url in output.connect),
                map=output.map and str(folder / "map"),
            )
            plan = msgspec.structs.replace(
                self.plan, settings=msgspec.structs.replace(self.plan.settings, output=output),
                replay=True, load=LoadSchedule(self.steps, self.reference.samples),
                state=str(folder / "state"), metrics_port=free_port(),
            )  # fmt: skip
            (folder / node.PLAN).write_bytes(msgspec.json.encode(plan))
            log = stack.enter_context((folder / "log").open("w"))
            command = [sys.executable, "-P", "-m", node.__name__, str(folder)]
            child = stack.enter_context(
                subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log)
            )
            listener = threading.Thread(target=self._read_messages, args=(child.stdout,))
            listener.start()
            stack.callback(listener.join)
            stack.callback(child.terminate)
            address = f"http://127.0.0.1:{plan.metrics_port}"
            client = stack.enter_context(httpx.Client(base_url=address, trust_env=False))
            while child.poll() is None:
                if self._stopping:
                    child.terminate()  # A second signal makes the node skip draining its queue.
                elif self._start_ns is not None:
                    with contextlib.suppress(httpx.HTTPError, psutil.Error):  # The node is ending.
                        yield self._take_reading(client, child.pid, folder / "state")
                time.sleep(READING_INTERVAL_S)
            if not (folder / node.SUMMARY).exists() or child.returncode > 0:
                raise OSError(f"the node failed: {(folder / 'log').read_text()[-500:]}")
            self.summary = msgspec.json.decode((folder / node.SUMMARY).read_bytes())

    def kept(self) -> list[KeptMessages]:
        """Return the messages offered and kept at each load, leaving out the final rest."""
        offered: dict[float, Counter[int]] = defaultdict(Counter)
        for first, step in zip(self.schedule.first_samples, self.steps[:-1], strict=False):
            offered[step.speed] += self.reference.offered(first, first + step.samples)
        kept, names = [], self.reference.names
        for load, counts in sorted(offered.items()):
            live, late = self._decoded[load, False], self._decoded[load, True]
            by_target = {names[t]: (n, live[t] + late[t]) for t, n in counts.most_common()}
            kept.append(
                KeptMessages(
                    load=load,
                    offered=counts.total(),
                    live=live.total(),
                    late=late.total(),
                    by_target=by_target,
                )
            )
        return kept
