"""An rtl_tcp server whose every burst carries its own number, and is counted as it goes."""

import contextlib
import socket
import threading
import time

import numpy as np

from coherer_bench.modes import encoding
from coherer_dsp.radios.rtl import GREETING
from coherer_queues.kernels import Array

RATE_HZ = 2e6  # a sample for each half bit
BURSTS_PER_S = 400
BURSTS_PER_BLOCK = 8
BLOCK_S = BURSTS_PER_BLOCK / BURSTS_PER_S
SPACING = int(RATE_HZ / BURSTS_PER_S)
PREAMBLE = [1, 0, 1, 0, 0, 0, 0, 1, 0, 1, 0, 0, 0, 0, 0, 0]
MOST_LATE_S = 0.1  # that a starved thread makes up for: the air has no backlog
BUFFER_BYTES = 1 << 20  # beyond which samples are lost, as in a driver
AIRCRAFT = 0x3C0000
# A weak tone: unlike noise it gives no false frame, and unlike a constant it looks alive.
BACKGROUND = np.tile(np.array([130, 128, 127, 130, 125, 127, 128, 125], np.uint8), SPACING // 4)


def number_of(message_hex: str) -> int:
    return int(message_hex[10:22], 16)


def burst(number: int, on_air: bool = True) -> Array:
    """Its share of the samples, as cu8. Levels differ, so that a policy has a choice."""
    samples = BACKGROUND.copy()
    if on_air:
        message = encoding.squitter(AIRCRAFT + number % 7, f"{23:05b}000{number:048b}")
        bits = np.unpackbits(np.frombuffer(message, np.uint8))
        chips = np.concatenate([PREAMBLE, np.column_stack([bits, 1 - bits]).ravel()])
        samples[2000 : 2000 + 2 * len(chips) : 2] += (chips * (30 + number * 37 % 80)).astype(
            np.uint8
        )
    return samples


class Radio:
    """Bursts are on the air whether or not anyone listens."""

    def __init__(self) -> None:
        self.sending, self.plugged = False, True
        self.sent_at: list[float] = []  # by number, on the monotonic clock
        self.waited_s = 0.0  # for its reader, at the longest
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setblocking(False)
        self.port = self._listener.getsockname()[1]
        self._reader: socket.socket | None = None
        self._unsent = b""
        threading.Thread(target=self._run, daemon=True).start()

    def _hang_up(self) -> None:
        if self._reader:
            self._reader.close()
        self._reader, self._unsent = None, b""

    def _run(self) -> None:
        due = taken_at = time.monotonic()
        while True:
            due = max(due + BLOCK_S, time.monotonic() - MOST_LATE_S)
            time.sleep(max(due - time.monotonic(), 0))
            first, sending = len(self.sent_at), self.sending
            block = b"".join(burst(first + n, sending).tobytes() for n in range(BURSTS_PER_BLOCK))
            self.sent_at += [time.monotonic()] * BURSTS_PER_BLOCK * sending
            with contextlib.suppress(BlockingIOError):
                reader = self._listener.accept()[0]
                self._hang_up()
                self._reader = reader
                block = GREETING.pack(b"RTL0", 5, 29) + block
                reader.setblocking(False)
            if not (self.plugged and self._reader):
                self._hang_up()
                taken_at = due
                continue
            try:
                self._unsent += block * (len(self._unsent) < BUFFER_BYTES)
                self._unsent = self._unsent[self._reader.send(self._unsent) :]
            except BlockingIOError:
                pass
            except OSError:
                self._hang_up()
            taken_at = taken_at if self._unsent else due
            self.waited_s = max(self.waited_s, due - taken_at)
