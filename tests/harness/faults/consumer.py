"""A reader of a node's JSON lines, which records each message's number and can be stalled."""

import contextlib
import socket
import threading
import time
from collections.abc import Iterable

import msgspec

from tests.harness.faults.audit import FRESH_S
from tests.harness.faults.radio import Radio


class Line(msgspec.Struct):
    type: str
    hex: str = ""
    late: bool = False


class Consumer:
    def __init__(self, radio: Radio) -> None:
        self.numbers: set[int] = set()
        self.live = self.repeats = self.out_of_order = 0
        self.stale: list[tuple[float, float]] = []  # live messages: when sent, and when read
        self.reading = threading.Event()
        self.reading.set()
        self._radio, self.last = radio, -1

    def read(self, lines: Iterable[bytes]) -> None:
        for text in lines:
            self.reading.wait()
            line = msgspec.json.decode(text, type=Line) if text.endswith(b"\n") else Line("cut")
            if line.type == "message":
                number = self._radio.bursts.number_of(line.hex)
                self.repeats += number in self.numbers
                self.numbers.add(number)
                if not line.late:
                    sent_at, now = self._radio.sent_at[number], time.monotonic()
                    if now - sent_at > FRESH_S and (not self.stale or sent_at > self.stale[-1][0]):
                        self.stale.append((sent_at, now))
                    self.out_of_order += number <= self.last
                    self.live, self.last = self.live + 1, number

    def follow(self, port: int) -> None:
        """Read a port, and connect again whenever the node closes it."""
        while self._radio.running:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as end:
                self.read(end.makefile("rb"))
            time.sleep(0.2)
