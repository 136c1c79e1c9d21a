"""Play one shape of load through a real node, and take readings of the node meanwhile."""

import contextlib
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import httpx
import msgspec
import numpy as np
import psutil
from prometheus_client.parser import text_string_to_metric_families

from coherer_bench.inspection import (
    CpuUse,
    competing_cores,
    cpu_s,
    folder_bytes,
    free_port,
    memory_bytes,
    node_processes,
)
from coherer_bench.loadtest import node, sinks
from coherer_bench.loadtest.results import Reading
from coherer_bench.loadtest.shapes import steps_of
from coherer_bench.loadtest.testbed import READING_INTERVAL_S, Trial
from coherer_node.config.plan import LoadSchedule, Plan, with_settings
from coherer_node.protocols.declaration import url_format


class RealTrial(Trial):
    """A trial of a node's real processes. Its state goes in a temporary folder of the testbed's."""

    _start_ns: float | None = None  # when the first sample was due, on the wall clock
    _last_cpu: tuple[float, list[float]] = 0.0, [0.0, 0.0]  # a time, and each stage's CPU by then

    def _read_messages(self, lines: IO[bytes]) -> None:
        """Count the messages in the node's output, which has a line for each batch."""
        for line in lines:
            now_ns = time.time_ns()
            late, due_ns, clocks, targets = msgspec.json.decode(line)
            if self._start_ns is None:
                first = int(self.reference.to_samples(np.array(clocks))[0])
                self._start_ns = due_ns[0] - self.schedule.due(first)[0]
            self.count(np.array(clocks), np.array(targets), now_ns - np.array(due_ns), late)

    def _take_reading(
        self, client: httpx.Client, running: dict[str, psutil.Process], state: Path
    ) -> Reading:
        metrics: dict[str, float] = defaultdict(float)
        for family in text_string_to_metric_families(client.get("/metrics").text):
            metrics[family.name.removeprefix("coherer_")] = sum(s.value for s in family.samples)
        at_ns, now_s = time.time_ns() - (self._start_ns or 0), time.monotonic()
        stages_s = [cpu_s(running[n]) if n in running else 0 for n in ("dsp", "decoder")]
        (last_s, last_cpu_s), self._last_cpu = self._last_cpu, (now_s, stages_s)
        used_s = np.subtract(stages_s, last_cpu_s).clip(min=0) * self.testbed.slower
        dsp_cores, decoder_cores = (used_s / (now_s - last_s)).round(4).tolist()
        return self.reading(
            at_ns,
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
            dsp_cores=dsp_cores,
            decoder_cores=decoder_cores,
        )

    def _node_plan(self, folder: Path, sink_port: int) -> Plan:
        output, testbed = self.plan.settings.output, self.testbed
        connect = tuple(f"{url_format(url)}://127.0.0.1:{sink_port}" for url in output.connect)
        plan = with_settings(
            self.plan, "output", connect=connect, map=output.map and str(folder / "map")
        )
        steps = steps_of(self.shape, plan.signal.rate_hz)
        return msgspec.structs.replace(
            plan, replay=True, load=LoadSchedule(steps, testbed.loop_samples, testbed.slower),
            state=str(folder / "state"), metrics_port=free_port(),
        )  # fmt: skip

    def _watch(self, child: "subprocess.Popen[bytes]", plan: Plan) -> Iterator[Reading]:
        """Yield readings from the node's first message until its end."""
        running: dict[str, psutil.Process] = {}
        first_use = None
        with httpx.Client(base_url=f"http://127.0.0.1:{plan.metrics_port}", trust_env=False) as web:
            while child.poll() is None:
                if self.stopping:
                    child.terminate()  # A second signal makes the node skip draining its queue.
                elif self._start_ns is not None:
                    if not (running and all(process.is_running() for process in running.values())):
                        running = node_processes(child.pid)  # This reads all the processes.
                    with contextlib.suppress(httpx.HTTPError, psutil.Error):  # The node is ending.
                        reading = self._take_reading(web, running, Path(plan.state or ""))
                        if len(running) == len(("supervisor", "dsp", "decoder")):
                            use = CpuUse.now([psutil.Process(), *running.values()])
                            self.other_cores = competing_cores(first_use := first_use or use, use)
                        yield reading
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(self.interval_s if self._start_ns else READING_INTERVAL_S)

    def play(self) -> Iterator[Reading]:
        with contextlib.ExitStack() as stack:
            scratch = tempfile.TemporaryDirectory(prefix=".", dir=self.testbed.folder)
            folder = Path(stack.enter_context(scratch))
            plan = self._node_plan(folder, stack.enter_context(sinks.sink()))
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
            yield from self._watch(child, plan)
            if not (folder / node.SUMMARY).exists() or child.returncode > 0:
                raise OSError(f"the node failed: {(folder / 'log').read_text()[-500:]}")
            self.summary = msgspec.json.decode((folder / node.SUMMARY).read_bytes())
