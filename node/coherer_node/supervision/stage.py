"""A stage's process: `python -m coherer_node.supervision.stage dsp|decoder DESCRIPTOR STREAM`."""

import contextlib
import math
import os
import pkgutil
import queue
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from coherer_node.supervision.channel import Channel
from coherer_node.system.logs import log_in_background
from coherer_node.system.memory import settle_memory

HEARTBEAT_S = 0.25  # while it starts
HEARTBEATS = 4  # in the time after which it counts as hung
SWITCH_S = 0.001  # for the GIL, so that the receiving thread seldom waits for the output's
LAST_WORDS_S = 2.0  # for a traceback, as standard error may be a pipe that no one reads

_exiting = threading.Lock()  # held by the thread that decides the exit status


class Supervision:
    """A stage's view of its supervisor. The process ends at once if the supervisor does."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.deadline = math.inf  # on the monotonic clock, once told to stop
        self.finished = False  # the DSP stage has ended
        self.dsp_starting = False
        self.on_news: Callable[[], object] = lambda: None  # called on another thread
        self._proceed = threading.Event()
        self._heartbeat_s = HEARTBEAT_S
        self._config: queue.Queue[Any] = queue.Queue()
        self._ready = threading.Event()
        self._starting = threading.Thread(target=self._heartbeat_while_starting, daemon=True)
        self._beaten = 0.0
        threading.Thread(target=self._listen, name="lifeline", daemon=True).start()
        self._starting.start()

    @property
    def stopping(self) -> bool:
        return self.deadline < math.inf

    def config(self) -> Any:
        return self._config.get()

    def compiled(self) -> None:
        """Let the supervisor start this stage again, with its kernels in the cache."""
        self.channel.send("compiled")
        self._proceed.wait()

    def ready(self, hang_s: float) -> None:
        """From now on, only `heartbeat` shows that the stage is alive."""
        self._ready.set()
        self._starting.join()
        self._heartbeat_s = hang_s / HEARTBEATS
        settle_memory()
        self.channel.send("ready")

    def heartbeat(self) -> None:
        if time.monotonic() - self._beaten >= self._heartbeat_s:
            self._beaten = time.monotonic()
            self.channel.send("heartbeat")

    def _heartbeat_while_starting(self) -> None:
        while not self._ready.wait(HEARTBEAT_S):
            self.heartbeat()

    def _listen(self) -> None:
        while (messages := self.channel.receive()) is not None:
            for kind, value in messages:
                if kind == "plan":
                    self._config.put(value)
                elif kind == "proceed":
                    self._proceed.set()
                elif kind == "stop":
                    self.deadline = min(self.deadline, time.monotonic() + value)
                elif kind == "finish":
                    self.finished = True
                elif kind == "starting":
                    self.dsp_starting = value
            self.on_news()
        os._exit(1)


def _fail(error: BaseException | None, thread: threading.Thread | None) -> NoReturn:
    """An exception that no one catches, on any thread, ends the stage."""
    _exiting.acquire()
    try:
        with contextlib.suppress(RuntimeError):  # there is no room for another thread
            threading.Timer(LAST_WORDS_S, os._exit, [1]).start()
        where = f"coherer: the thread {thread.name if thread else '?'} failed\n"
        print(
            where, *traceback.format_exception(error), sep="", end="", file=sys.stderr, flush=True
        )
    finally:
        os._exit(1)


def main(name: str, descriptor: str, stream: str) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # a terminal and systemd signal the whole group
        signal.signal(number, signal.SIG_IGN)
    sys.setswitchinterval(SWITCH_S)
    threading.excepthook = lambda failure: _fail(failure.exc_value, failure.thread)
    supervision = Supervision(Channel(socket.socket(fileno=int(descriptor))))
    try:
        with log_in_background(stream or None):
            pkgutil.resolve_name(f"coherer_node.pipeline.{name}_stage:run")(supervision)
    except Exception as error:
        _fail(error, threading.current_thread())
    _exiting.acquire()
    os._exit(0)  # without waiting for a thread that is stuck on a disk or a pipe


if __name__ == "__main__":
    main(*sys.argv[1:])
