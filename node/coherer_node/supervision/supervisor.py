"""Start a stream's two stages, restart one that dies or hangs, and stop them in order."""

import contextlib
import logging
import math
import os
import select
import socket
import sqlite3
import struct
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from coherer_core.errors import in_words
from coherer_core.records.totals import Totals
from coherer_node.config.plan import Plan
from coherer_node.state import folder, liveness, store
from coherer_node.supervision.channel import Channel, Kind
from coherer_node.supervision.process import StageProcess, no_copying
from coherer_node.supervision.restarts import Restarts
from coherer_node.supervision.stage_config import POSITION, POSITION_FILE, StageConfig
from coherer_node.system.clocks import Clocks

log = logging.getLogger(__name__)

TICK_S = 0.05  # the longest sleep while a stage starts or stops
STEADY_TICK_S = 2.0  # the longest sleep while both stages are running
STARTING_HANG_S = 30.0  # On a small machine, a stage's imports can delay heartbeats this long.
STOP_GRACE_S = 15.0  # the time allowed after the drain, for the last writes and the uplink


class Stage:
    """The supervisor's record of one stage, and of its current process."""

    def __init__(self, name: str, title: str) -> None:
        self.name, self.title = name, title
        self.process: StageProcess | None = None
        self.channel: Channel | None = None
        self.ready = self.ended = self.spoke = False
        self.silent_s = self.started_s = self.ready_at_s = 0.0
        self.restarts = Restarts()
        self.restarted_after_compiling = False

    @property
    def down(self) -> bool:
        """Whether the stage has failed too often, and no retry is under way."""
        return self.restarts.failed and self.process is None

    def start(self, config: StageConfig, lock_descriptors: list[int]) -> None:
        """Start the stage's process, which inherits the lock on the state folder."""
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = StageProcess(self.name, config, theirs, lock_descriptors)
        ours.settimeout(STARTING_HANG_S)
        self.channel = Channel(ours)
        self.ready, self.silent_s, self.started_s = False, 0.0, time.monotonic()

    def send(self, kind: Kind, value: Any = None) -> None:
        if self.channel:
            self.channel.send(kind, value)

    def kill(self) -> int:
        """Kill the process, and return its exit status. A process that had exited keeps its own."""
        status = 0
        if self.process and self.channel:
            status = self.process.kill()
            self.channel.socket.close()
        self.process = self.channel = None
        return status


class Supervisor:
    """Runs one stream's stages, and holds its state folder and its ports across their restarts."""

    def __init__(
        self, plan: Plan, scratch: Path, listeners: list[tuple[str, socket.socket]]
    ) -> None:
        self._plan, self._scratch, self._listeners = plan, scratch, listeners
        suffix = f" of {plan.stream}" if plan.stream else ""
        self._dsp = Stage("dsp", f"DSP stage{suffix}")
        self._decoder = Stage("decoder", f"decoder{suffix}")
        # A stage that runs on another machine counts as ended here.
        link = plan.settings.link
        self._dsp.ended, self._decoder.ended = link.listen is not None, link.connect is not None
        self._final_stage = self._dsp if link.connect else self._decoder
        self._dsp_over, self._id = False, os.urandom(8).hex()
        self._launched_ns = Clocks().uptime_ns()
        self._dsp_starting = not self._dsp.ended
        self.last_tick_s = time.monotonic()
        self._state = scratch / "state"
        self._lock_descriptors: list[int] = []
        self._deadline = math.inf
        self._stops_asked = self._stops_done = 0
        self._over = False
        self._wake_sender, self._wake_receiver = socket.socketpair()
        self._wake_sender.setblocking(False)
        self.totals: Totals | None = None
        self.samples = 0  # the stream's position at its end
        self._state.mkdir(parents=True)
        if plan.state is not None:
            try:
                self._lock_descriptors = [folder.lock(Path(plan.state))]
                self._state = Path(plan.state).absolute()
                liveness.note_holder(self._state, self._id, has_decoder=link.connect is None)
            except OSError as error:
                self._go_on_without_state(error)
        self._prepare_state()

    def _go_on_without_state(self, error: Exception) -> None:
        log.warning(
            "cannot write to %s: %s; decoding goes on, but the ledger will not be kept",
            self._plan.state,
            in_words(error),
        )
        self._state = self._scratch / "state"

    def _prepare_state(self) -> None:
        with no_copying:
            try:
                store.prepare_ledger(self._state)
            except (OSError, sqlite3.Error) as error:
                self._go_on_without_state(error)
                store.prepare_ledger(self._state)

    def successor(self, plan: Plan) -> "Supervisor":
        """Return a supervisor that takes over this one's ports, once this one has ended."""
        return Supervisor(plan, self._scratch.with_suffix(".next"), self._listeners)

    def ask_to_stop(self, *_: object) -> None:
        """Request a stop. This is safe to call from a signal handler or another thread."""
        self._stops_asked += 1
        with contextlib.suppress(OSError):
            self._wake_sender.send(b"!")

    @property
    def running(self) -> bool:
        return not (self._over or self._dsp.down or self._decoder.down)

    def run(self, node_runs: Callable[[], bool]) -> int:
        """Supervise the stages until the stream ends, and return the exit status.

        A stage that has failed too often is still retried while `node_runs` says that any stream is
        running.
        """
        try:
            return self._supervise(node_runs)
        finally:  # Other streams may go on, and the lock would show this stream as running.
            while self._lock_descriptors:
                os.close(self._lock_descriptors.pop())

    def _supervise(self, node_runs: Callable[[], bool]) -> int:
        stages, now_s = (self._decoder, self._dsp), time.monotonic()
        longest_s = min(self._plan.settings.node.hang_s / 3, STEADY_TICK_S)
        try:
            while not self._final_stage.ended and now_s < self._deadline + STOP_GRACE_S:
                self._pass_on_stops()
                for stage in stages:
                    if not (stage.process or stage.ended):
                        self._start_or_give_up(stage, now_s, node_runs())
                by_socket = {stage.channel.socket: stage for stage in stages if stage.channel}
                steady = all(stage.ready for stage in stages if not stage.ended)
                tick_s = longest_s if steady else TICK_S
                for sock in select.select([*by_socket, self._wake_receiver], [], [], tick_s)[0]:
                    if sock in by_socket:
                        self._receive(by_socket[sock])
                    else:
                        sock.recv(64)
                # Time for which this process was itself paused does not count towards a hang.
                elapsed_s, now_s = min(time.monotonic() - now_s, longest_s), time.monotonic()
                self.last_tick_s = now_s
                for stage in stages:
                    self._check_for_hang(stage, elapsed_s)
        finally:
            self._over = True
            for stage in stages:
                stage.kill()
        with contextlib.suppress(OSError, struct.error):
            *_, self.samples = POSITION.unpack((self._scratch / POSITION_FILE).read_bytes())
        if self.totals is None:
            with no_copying, contextlib.closing(store.Store(self._state)) as ledger_store:
                self.totals = ledger_store.checkpoint().status.totals
        return int(any(stage.restarts.failed for stage in stages) or not self._final_stage.ended)

    def _start_or_give_up(self, stage: Stage, now_s: float, node_runs: bool) -> None:
        if stage.down and (self._stops_done or not node_runs):
            deaths = stage.restarts.deaths
            log.error("the %s has failed %d times in a row; giving up", stage.title, deaths)
            self._end(stage)
        elif now_s >= stage.restarts.due_s and not self._final_stage.ended:
            try:
                self._start(stage)
            except (OSError, sqlite3.Error) as error:
                self._after_death(stage, 1, f"could not start ({in_words(error)})")

    def _start(self, stage: Stage) -> None:
        if stage.started_s and stage is self._decoder:
            before = self._state
            self._prepare_state()
            if self._state != before:  # The DSP stage's counts are in the previous ledger.
                self._dsp.kill()
        ports = [(name, sock.fileno()) for name, sock in self._listeners if stage is self._decoder]
        config = StageConfig(
            self._plan, str(self._state), str(self._scratch), ports, self._id, self._launched_ns
        )
        stage.start(config, self._lock_descriptors)
        if self._deadline < math.inf:
            stage.send("stop", self._deadline - time.monotonic())
        if self._dsp_over:
            stage.send("finish", self._dsp.restarts.failed)
        if self._dsp.restarts.deaths and not self._dsp.ready:
            stage.send("down", True)
        if self._dsp_starting:
            stage.send("starting", True)

    def _end_dsp_start(self, stage: Stage) -> None:
        """Tell the decoder that the DSP stage's first start is over, so that it expects samples."""
        if stage is self._dsp and self._dsp_starting:
            self._dsp_starting = False
            self._decoder.send("starting", False)

    def _note_dsp_state(self, stage: Stage) -> None:
        """Tell the decoder that the DSP stage has become ready, or has died."""
        if stage is self._dsp:
            self._decoder.send("down", not stage.ready)
        self._end_dsp_start(stage)

    def _pass_on_stops(self) -> None:
        """Tell the stages to stop. The first request drains the queue, and a second abandons it."""
        if self._stops_asked == self._stops_done:
            return
        drain_s = self._plan.settings.node.drain_s if self._stops_asked == 1 else 0.0
        self._stops_done = self._stops_asked
        self._deadline = min(self._deadline, time.monotonic() + drain_s)
        for stage in (self._dsp, self._decoder):
            stage.send("stop", drain_s)
        self._decoder.restarts.due_s = 0.0  # The decoder's backoff could outlast the drain.
        if not self._dsp.ready:
            self._end_dsp()
            position = self._scratch / POSITION_FILE  # It is empty until samples have been read.
            has_read = position.exists() and position.stat().st_size > 0
            self._decoder.ended |= not (self._decoder.ready or has_read)

    def _end_dsp(self) -> None:
        self._dsp.kill()
        self._end_dsp_start(self._dsp)
        self._dsp.ended = self._dsp_over = True
        self._decoder.send("finish", self._dsp.restarts.failed)

    def _receive(self, stage: Stage) -> None:
        """Read and act on a stage's messages, or on its exit."""
        messages = stage.channel.receive() if stage.channel else []
        if messages is None:
            self._after_exit(stage, stage.kill())
            return
        stage.spoke = True
        if stage.ready:
            stage.restarts.worked(time.monotonic() - stage.ready_at_s)
        for kind, value in messages:
            if kind == "ready":
                stage.ready, stage.ready_at_s = True, time.monotonic()
                self._note_dsp_state(stage)
            elif kind == "compiled":
                self._restart_after_compiling(stage)
            elif kind == "closed":
                self._stops_asked = 2
            elif kind == "done":
                self.totals = msgspec.convert(value, Totals)

    def _restart_after_compiling(self, stage: Stage) -> None:
        """Restart a stage that has compiled kernels, but only once.

        Compiling takes memory that a process never gives back. The new process loads the kernels
        from the cache.
        """
        if stage.restarted_after_compiling:
            stage.send("proceed")
        else:
            stage.restarted_after_compiling = True
            stage.kill()

    def _check_for_hang(self, stage: Stage, elapsed_s: float) -> None:
        """Kill a stage that has sent no heartbeat for too long."""
        if stage.process:
            stage.silent_s = 0.0 if stage.spoke else stage.silent_s + elapsed_s
            stage.spoke = False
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

    def _after_death(self, stage: Stage, status: int, event: str) -> None:
        self._note_dsp_state(stage)
        stage.restarts.died(status, now_s := time.monotonic())
        delay_s = stage.restarts.due_s - now_s
        when = f" in {delay_s:.3g} s" if delay_s else ""
        condition = " if another stream still runs" if stage.restarts.failed else ""
        if stage.restarts.failed and self._plan.stream is None:
            log.warning("the %s %s", stage.title, event)
        else:
            log.warning("the %s %s; restarting it%s%s", stage.title, event, when, condition)

    def _end(self, stage: Stage) -> None:
        stage.ended = True
        if stage is self._dsp:
            self._end_dsp()
