"""Play one shape of load through a real node, and watch it."""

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

from coherer_bench.inspection import folder_bytes, free_port, memory_bytes, processes
from coherer_bench.loadtest import node, sinks
from coherer_bench.loadtest.reference import Reference, samples_of
from coherer_bench.loadtest.results import Kept, Moment
from coherer_bench.loadtest.shapes import Shape
from coherer_core.kernels import Array
from coherer_dsp.schedule import Schedule, Step
from coherer_node.config.plan import Load, Plan
from coherer_node.config.settings import Output
from coherer_node.protocols.declaration import url_format

LOOK_S = 0.2
PERCENTILES = (50, 90, 99)
# Latencies are counted in bins 2% wide, so that a long run needs no more memory.
EDGES_MS = np.geomspace(0.1, 1e6, 815)


def percentiles(counts: Array) -> list[float] | None:
    places = np.searchsorted(np.cumsum(counts), np.array(PERCENTILES) / 100 * counts.sum())
    return EDGES_MS[places].round(1).tolist() if counts.any() else None


class Trial:
    """Iterate over `play` for its moments. The rest is known once that has ended."""

    def __init__(self, plan: Plan, reference: Reference, shape: Shape) -> None:
        rate_hz = plan.signal.rate_hz
        self.steps = tuple(Step(round(seconds * load * rate_hz), load) for seconds, load in shape)
        self.schedule = Schedule(self.steps, rate_hz)
        self.summary: dict[str, Any] = {}
        self.latencies = np.zeros(len(EDGES_MS), np.int64)
        self.plan, self.reference = plan, reference
        self._heard: dict[tuple[float, bool], Counter[int]] = defaultdict(Counter)  # by load, late
        self._start_ns: float | None = None  # on the wall clock
        self._seen = self.latencies
        self._cpu = 0.0, np.zeros(2)
        self._running: dict[str, psutil.Process] = {}
        self._stopping = False

    def stop(self) -> None:
        self._stopping = True

    def _listen(self, lines: IO[bytes]) -> None:
        for line in lines:
            now_ns = time.time_ns()
            late, due_ns, clocks, targets = msgspec.json.decode(line)
            samples = samples_of(self.plan, np.array(clocks))
            if self._start_ns is None:
                self._start_ns = due_ns[0] - self.schedule.due(int(samples[0]))[0]
            steps = np.searchsorted(self.schedule.firsts, samples, "right") - 1
            for step in range(steps.min(), min(steps.max() + 1, len(self.steps) - 1)):
                heard = self._heard[self.steps[step].speed, late]
                heard.update(np.array(targets)[steps == step].tolist())
            if not late:
                bins = np.searchsorted(EDGES_MS[:-1], (now_ns - np.array(due_ns)) * 1e-6)
                self.latencies = self.latencies + np.bincount(bins, minlength=len(EDGES_MS))

    def _look(self, client: httpx.Client, pid: int, state: Path) -> Moment:
        metrics: dict[str, float] = defaultdict(float)
        for family in text_string_to_metric_families(client.get("/metrics").text):
            metrics[family.name.removeprefix("coherer_")] = sum(s.value for s in family.samples)
        if not (self._running and all(process.is_running() for process in self._running.values())):
            self._running = processes(pid)  # which reads every process of the machine
        at_ns, running = time.time_ns() - (self._start_ns or 0), self._running
        (then_s, before), now_s = self._cpu, time.monotonic()
        cpu_s = [sum(running[n].cpu_times()[:2]) if n in running else 0 for n in ("dsp", "decoder")]
        self._cpu, cores = (
            (now_s, np.array(cpu_s)),
            np.maximum(cpu_s - before, 0) / (now_s - then_s),
        )
        earlier, self._seen = self._seen, self.latencies
        playing = at_ns < self.schedule.length_ns
        return Moment(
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
            dsp_cores=round(float(cores[0]), 2),
            decoder_cores=round(float(cores[1]), 2),
            latency_ms=percentiles(self._seen - earlier),
        )

    def play(self, parent: Path) -> Iterator[Moment]:
        """The node keeps its state in a folder under `parent`, which is then removed."""
        with contextlib.ExitStack() as held:
            folder = Path(held.enter_context(tempfile.TemporaryDirectory(prefix=".", dir=parent)))
            port, output = held.enter_context(sinks.sink()), self.plan.settings.output
            output = Output(
                connect=tuple(f"{url_format(url)}://127.0.0.1:{port}" for url in output.connect),
                map=output.map and str(folder / "map"),
            )
            plan = msgspec.structs.replace(
                self.plan, settings=msgspec.structs.replace(self.plan.settings, output=output),
                replay=True, load=Load(self.steps, self.reference.samples),
                state=str(folder / "state"), metrics_port=free_port(),
            )  # fmt: skip
            (folder / node.PLAN).write_bytes(msgspec.json.encode(plan))
            said = held.enter_context((folder / "log").open("w"))
            command = [sys.executable, "-P", "-m", node.__name__, str(folder)]
            child = held.enter_context(
                subprocess.Popen(command, stdout=subprocess.PIPE, stderr=said)
            )
            listener = threading.Thread(target=self._listen, args=(child.stdout,))
            listener.start()
            held.callback(listener.join)
            held.callback(child.terminate)
            address = f"http://127.0.0.1:{plan.metrics_port}"
            client = held.enter_context(httpx.Client(base_url=address, trust_env=False))
            while child.poll() is None:
                if self._stopping:
                    child.terminate()  # and again, which skips the drain
                elif self._start_ns is not None:
                    with contextlib.suppress(httpx.HTTPError, psutil.Error):  # it is ending
                        yield self._look(client, child.pid, folder / "state")
                time.sleep(LOOK_S)
            if not (folder / node.SUMMARY).exists() or child.returncode > 0:
                raise OSError(f"the node failed: {(folder / 'log').read_text()[-500:]}")
            self.summary = msgspec.json.decode((folder / node.SUMMARY).read_bytes())

    def kept(self) -> list[Kept]:
        """Of all but the last step, which is the rest."""
        offered: dict[float, Counter[int]] = defaultdict(Counter)
        for first, step in zip(self.schedule.firsts, self.steps[:-1], strict=False):
            offered[step.speed] += self.reference.offered(first, first + step.samples)
        found, names = [], self.reference.names
        for load, counts in sorted(offered.items()):
            live, late = self._heard[load, False], self._heard[load, True]
            each = {names[t]: (n, live[t] + late[t]) for t, n in counts.most_common()}
            found.append(
                Kept(
                    load=load,
                    offered=counts.total(),
                    live=live.total(),
                    late=late.total(),
                    by_target=each,
                )
            )
        return found
