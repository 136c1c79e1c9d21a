"""Start a stream's two stages, restart one that dies or hangs, and stop them in order."""

import contextlib
import logging
import math
import os
import select
import socket
import sqlite3
import struct
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from coherer_core.records.totals import Totals
from coherer_node.config.plan import Plan
from coherer_node.state import folder, store
from coherer_node.supervision.channel import Channel, Kind
from coherer_node.supervision.restarts import Restarts
from coherer_node.supervision.stage_config import POSITION, POSITION_FILE, StageConfig
from coherer_node.system.clocks import Clocks

log = logging.getLogger(__name__)

TICK_S = 0.05  # while a stage starts or stops
STEADY_TICK_S = 2.0
STARTING_HANG_S = 30.0  # a small machine can be this silent while it imports
# Each would otherwise keep megabytes that are seldom used.
STAGE_ENVIRONMENT = {"MALLOC_ARENA_MAX": "1", "NUMPY_MADVISE_HUGEPAGE": "0"}
STOP_GRACE_S = 15.0  # beyond the drain, for the last writes and the uplink


class Stage:
    def __init__(self, name: str, title: str) -> None:
        self.name, self.title = name, title
        self.process: subprocess.Popen[bytes] | None = None
        self.channel: Channel | None = None
        self.ready = self.ended = self.heard = False
        self.silent_s = self.started = self.ready_at = 0.0
        self.restarts = Restarts()
        self.renewed = False  # it was started again after it had compiled its kernels

    @property
    def down(self) -> bool:
        """It has failed too often, and no retry is under way."""
        return self.restarts.failed and self.process is None

    def start(self, config: StageConfig, held: list[int]) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "coherer_node.supervision.stage",
                    self.name,
                    str(theirs.fileno()),
                    config.plan.stream or "",
                ],
                stdin=None if self.name == "dsp" else subprocess.DEVNULL,
                stdout=None if self.name == "decoder" else subprocess.DEVNULL,
                env=STAGE_ENVIRONMENT | os.environ,
                pass_fds=(theirs.fileno(), *held, *(number for _, number in config.listeners)),
            )
        ours.settimeout(STARTING_HANG_S)
        self.channel = Channel(ours)
        self.ready, self.silent_s, self.started = False, 0.0, time.monotonic()
        self.send("plan", config)

    def send(self, kind: Kind, value: Any = None) -> None:
        if self.channel:
            self.channel.send(kind, value)

    def kill(self) -> int:
        """Returns its exit status, which is its own if it has just ended."""
        status = 0
        if self.process and self.channel:
            self.process.kill()
            status = self.process.wait()
            self.channel.socket.close()
        self.process = self.channel = None
        return status


class Supervisor:
    def __init__(
        self, plan: Plan, scratch: Path, listeners: list[tuple[str, socket.socket]]
    ) -> None:
        self._plan, self._scratch, self._listeners = plan, scratch, listeners
        of = f" of {plan.stream}" if plan.stream else ""
        self._dsp, self._decoder = Stage("dsp", f"DSP stage{of}"), Stage("decoder", f"decoder{of}")
        # A stage that is on another machine has ended, as far as we are concerned.
        link = plan.settings.link
        self._dsp.ended, self._decoder.ended = link.listen is not None, link.connect is not None
        self._last = self._dsp if link.connect else self._decoder
        self._dsp_over, self._id = False, os.urandom(8).hex()
        self._launched_ns = Clocks().uptime_ns()
        self._dsp_starting = not self._dsp.ended
        self.ticked = time.monotonic()
        self._state = scratch / "state"
        self._held: list[int] = []
        self._deadline = math.inf
        self._stops_asked = self._stops_done = 0
        self._over = False
        self._wake_sender, self._wake_receiver = socket.socketpair()
        self._wake_sender.setblocking(False)
        self.totals: Totals | None = None
        self.samples = 0  # that the stream had reached at its end
        self._state.mkdir(parents=True)
        if plan.state is not None:
            try:
                self._held = [folder.lock(Path(plan.state))]
                self._state = Path(plan.state).absolute()
            except OSError as error:
                self._go_on_without_state(error)
        self._prepare_state()

    def _go_on_without_state(self, error: Exception) -> None:
        log.warning(
            "cannot write to %s: %s; decoding goes on, but the ledger will not be kept",
            self._plan.state,
            error,
        )
        self._state = self._scratch / "state"

    def _prepare_state(self) -> None:
        try:
            store.prepare(self._state)
        except (OSError, sqlite3.Error) as error:
            self._go_on_without_state(error)
            store.prepare(self._state)

    def ask_to_stop(self, *_: object) -> None:
        self._stops_asked += 1
        with contextlib.suppress(OSError):
            self._wake_sender.send(b"!")

    @property
    def running(self) -> bool:
        return not (self._over or self._dsp.down or self._decoder.down)

    def run(self, node_runs: Callable[[], bool]) -> int:
        """A stage that has failed too often is retried for as long as any stream is running."""
        stages, last = (self._decoder, self._dsp), time.monotonic()
        longest_s = min(self._plan.settings.node.hang_s / 3, STEADY_TICK_S)
        try:
            while not self._last.ended and last < self._deadline + STOP_GRACE_S:
                self._pass_on_stops()
                for stage in stages:
                    if not (stage.process or stage.ended):
                        self._start_or_give_up(stage, last, node_runs())
                talking = {stage.channel.socket: stage for stage in stages if stage.channel}
                steady = all(stage.ready for stage in stages if not stage.ended)
                tick_s = longest_s if steady else TICK_S
                for end in select.select([*talking, self._wake_receiver], [], [], tick_s)[0]:
                    if end in talking:
                        self._hear(talking[end])
                    else:
                        end.recv(64)
                # Time for which we were frozen ourselves is not held against a stage.
                elapsed_s, last = min(time.monotonic() - last, longest_s), time.monotonic()
                self.ticked = last
                for stage in stages:
                    self._watch(stage, elapsed_s)
        finally:
            self._over = True
            for stage in stages:
                stage.kill()
        with contextlib.suppress(OSError, struct.error):
            *_, self.samples = POSITION.unpack((self._scratch / POSITION_FILE).read_bytes())
        if self.totals is None:
            with contextlib.closing(store.Store(self._state)) as kept:
                self.totals = kept.checkpoint().status.totals
        return int(any(stage.restarts.failed for stage in stages) or not self._last.ended)

    def _start_or_give_up(self, stage: Stage, now_s: float, node_runs: bool) -> None:
        if stage.down and (self._stops_done or not node_runs):
            deaths = stage.restarts.deaths
            log.error("the %s has failed %d times in a row; giving up", stage.title, deaths)
            self._end(stage)
        elif now_s >= stage.restarts.due_s and not self._last.ended:
            try:
                self._start(stage)
            except (OSError, sqlite3.Error) as error:
                self._after_death(stage, 1, f"could not start ({error})")

    def _start(self, stage: Stage) -> None:
        if stage.started and stage is self._decoder:
            before = self._state
            self._prepare_state()
            if self._state != before:  # its run is in the other ledger
                self._dsp.kill()
        ports = [(name, end.fileno()) for name, end in self._listeners if stage is self._decoder]
        config = StageConfig(
            self._plan, str(self._state), str(self._scratch), ports, self._id, self._launched_ns
        )
        stage.start(config, self._held)
        if self._deadline < math.inf:
            stage.send("stop", self._deadline - time.monotonic())
        if self._dsp_over:
            stage.send("finish")
        if self._dsp_starting:
            stage.send("starting", True)

    def _end_dsp_start(self, stage: Stage) -> None:
        """Once the DSP stage has been ready or has died, a lack of samples is a fault."""
        if stage is self._dsp and self._dsp_starting:
            self._dsp_starting = False
            self._decoder.send("starting", False)

    def _pass_on_stops(self) -> None:
        """The first request drains the queue. A second gives up on it."""
        if self._stops_asked == self._stops_done:
            return
        drain_s = self._plan.settings.node.drain_s if self._stops_asked == 1 else 0.0
        self._stops_done = self._stops_asked
        self._deadline = min(self._deadline, time.monotonic() + drain_s)
        for stage in (self._dsp, self._decoder):
            stage.send("stop", drain_s)
        self._decoder.restarts.due_s = 0.0  # its backoff could outlast the drain
        if not self._dsp.ready:
            self._end_dsp()
            self._decoder.ended |= (
                not self._decoder.ready and not (self._scratch / POSITION_FILE).exists()
            )

    def _end_dsp(self) -> None:
        self._dsp.kill()
        self._end_dsp_start(self._dsp)
        self._dsp.ended = self._dsp_over = True
        self._decoder.send("finish")

    def _hear(self, stage: Stage) -> None:
        messages = stage.channel.receive() if stage.channel else []
        if messages is None:
            self._after_exit(stage, stage.kill())
            return
        stage.heard = True
        if stage.ready:
            stage.restarts.worked(time.monotonic() - stage.ready_at)
        for kind, value in messages:
            if kind == "ready":
                stage.ready, stage.ready_at = True, time.monotonic()
                self._end_dsp_start(stage)
            elif kind == "compiled":
                self._renew(stage)
            elif kind == "closed":
                self._stops_asked = 2
            elif kind == "done":
                self.totals = msgspec.convert(value, Totals)

    def _renew(self, stage: Stage) -> None:
        """Compiling takes memory that only a new process gives back."""
        if stage.renewed:
            stage.send("proceed")
        else:
            stage.renewed = True
            stage.kill()

    def _watch(self, stage: Stage, elapsed_s: float) -> None:
        if stage.process:
            stage.silent_s, stage.heard = 0.0 if stage.heard else stage.silent_s + elapsed_s, False
            hang_s = self._plan.settings.node.hang_s
            if stage.silent_s > (hang_s if stage.ready else max(hang_s, STARTING_HANG_S)):
                log.warning("the %s has hung for %.0f s", stage.title, stage.silent_s)
                self._after_exit(stage, stage.kill())

    def _after_exit(self, stage: Stage, status: int) -> None:
        stage.ready = False
        if status == 0:
            stage.restarts.reset()
            self._end(stage)
        elif stage is self._dsp and self._stops_done:
            self._end(stage)
        else:
            cause = f"signal {-status}" if status < 0 else f"exit status {status}"
            self._after_death(stage, status, f"died ({cause})")

    def _after_death(self, stage: Stage, status: int, what: str) -> None:
        self._end_dsp_start(stage)
        stage.restarts.died(status, now_s := time.monotonic())
        delay_s = stage.restarts.due_s - now_s
        when = f" in {delay_s:.3g} s" if delay_s else ""
        proviso = " if another stream still runs" if stage.restarts.failed else ""
        if stage.restarts.failed and self._plan.stream is None:
            log.warning("the %s %s", stage.title, what)
        else:
            log.warning("the %s %s; restarting it%s%s", stage.title, what, when, proviso)

    def _end(self, stage: Stage) -> None:
        stage.ended = True
        if stage is self._dsp:
            self._end_dsp()
