"""A reader of a node's JSON lines, which notes what it is given and can be stalled."""

import contextlib
import socket
import threading
import time
from collections.abc import Iterable

import msgspec

from coherer_bench.faults.radio import Radio, number_of


class Line(msgspec.Struct):
    type: str
    hex: str = ""
    late: bool = False


class Consumer:
    def __init__(self, radio: Radio) -> None:
        self.numbers: set[int] = set()
        self.live = self.repeats = self.out_of_order = 0
        self.oldest_s = 0.0  # of a live message, since its burst was sent
        self.reading = threading.Event()
        self.reading.set()
        self._radio, self.last = radio, -1

    def read(self, lines: Iterable[bytes]) -> None:
        for text in lines:
            self.reading.wait()
            line = msgspec.json.decode(text, type=Line) if text.endswith(b"\n") else Line("cut")
            if line.type == "message":
                number = number_of(line.hex)
                self.repeats += number in self.numbers
                self.numbers.add(number)
                if not line.late:
                    self.oldest_s = max(
                        self.oldest_s, time.monotonic() - self._radio.sent_at[number]
                    )
                    self.out_of_order += number <= self.last
                    self.live, self.last = self.live + 1, number

    def follow(self, port: int) -> None:
        """Read a port, and connect again whenever the node goes."""
        while True:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as end:
                self.read(end.makefile("rb"))
            time.sleep(0.2)
