"""A stage's process: its connection to the supervisor, and its start and end."""

import contextlib
import math
import os
import pkgutil
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import NoReturn

from coherer_node.supervision.channel import Channel
from coherer_node.supervision.stage_config import StageConfig
from coherer_node.system.logs import log_in_background
from coherer_node.system.memory import settle_memory

HEARTBEAT_S = 0.25  # the interval between heartbeats while the stage starts
HEARTBEATS_PER_HANG = 4  # the number of heartbeats in `node.hang_s`, once the stage is ready
# The GIL's switch interval. It is short, so that the thread that receives frames seldom waits for
# the thread that writes output.
GIL_SWITCH_S = 0.001
# The time allowed for printing a traceback. Standard error may be a full pipe that nothing reads.
TRACEBACK_TIMEOUT_S = 2.0

_exiting = threading.Lock()  # held by the thread that decides the exit status


class Supervision:
    """A stage's connection to its supervisor. The stage exits at once if the supervisor dies."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.deadline = math.inf  # the monotonic time by which the stage must stop
        self.dsp_ended = False  # whether the DSP stage has ended
        self.dsp_starting = self.dsp_down = self.dsp_failed = False
        # Called on another thread after each message.
        self.on_message: Callable[[], object] = lambda: None
        self._proceed = threading.Event()
        self._heartbeat_s = HEARTBEAT_S
        self._ready = threading.Event()
        self._starting = threading.Thread(target=self._heartbeat_while_starting, daemon=True)
        self._last_heartbeat_s = 0.0
        threading.Thread(target=self._listen, name="lifeline", daemon=True).start()
        self._starting.start()

    @property
    def stopping(self) -> bool:
        return self.deadline < math.inf

    def compiled(self) -> None:
        """Report that kernels were compiled, and wait to be restarted or told to proceed."""
        self.channel.send("compiled")
        self._proceed.wait()

    def ready(self, hang_s: float, buffer_bytes: int = 0) -> None:
        """Report that the stage has started. From then on, it must call `heartbeat` itself."""
        self._ready.set()
        self._starting.join()
        self._heartbeat_s = hang_s / HEARTBEATS_PER_HANG
        settle_memory(buffer_bytes)
        self.channel.send("ready")

    def heartbeat(self) -> None:
        if time.monotonic() - self._last_heartbeat_s >= self._heartbeat_s:
            self._last_heartbeat_s = time.monotonic()
            self.channel.send("heartbeat")

    def _heartbeat_while_starting(self) -> None:
        while not self._ready.wait(HEARTBEAT_S):
            self.heartbeat()

    def _listen(self) -> None:
        while (messages := self.channel.receive()) is not None:
            for kind, value in messages:
                if kind == "proceed":
                    self._proceed.set()
                elif kind == "stop":
                    self.deadline = min(self.deadline, time.monotonic() + value)
                elif kind == "finish":
                    self.dsp_failed, self.dsp_ended = value, True
                elif kind == "down":
                    self.dsp_down = value
                elif kind == "starting":
                    self.dsp_starting = value
            self.on_message()
        os._exit(1)


def _fail(error: BaseException | None, thread: threading.Thread | None) -> NoReturn:
    """Print the traceback of an exception that no thread caught, and end the stage."""
    _exiting.acquire()
    try:
        with contextlib.suppress(RuntimeError):  # The system may be unable to start a thread.
            threading.Timer(TRACEBACK_TIMEOUT_S, os._exit, [1]).start()
        where = f"coherer: the thread {thread.name if thread else '?'} failed\n"
        print(
            where, *traceback.format_exception(error), sep="", end="", file=sys.stderr, flush=True
        )
    finally:
        os._exit(1)


def main(name: str, config: StageConfig, channel: socket.socket) -> NoReturn:
    """Run the stage that is named `dsp` or `decoder`, and end the process."""
    # A terminal and systemd signal the whole process group, but the supervisor must stop the stages
    # in order.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    sys.setswitchinterval(GIL_SWITCH_S)
    threading.excepthook = lambda failure: _fail(failure.exc_value, failure.thread)
    supervision = Supervision(Channel(channel))
    try:
        with log_in_background(config.plan.stream):
            pkgutil.resolve_name(f"coherer_node.pipeline.{name}_stage:run")(config, supervision)
    except Exception as error:
        _fail(error, threading.current_thread())
    _exiting.acquire()
    os._exit(0)  # Do not wait for a thread that is stuck on a disk or a pipe.
