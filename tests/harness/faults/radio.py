"""An rtl_tcp server that sends numbered bursts, and records when it sent each."""

import bisect
import contextlib
import socket
import threading
import time
from collections.abc import Callable

from coherer_dsp.radios.rtl import GREETING
from tests.harness.faults.bursts import Bursts

BLOCK_S = 0.02
MOST_LATE_S = 0.1  # A starved thread catches up no further, since the air has no backlog.
BUFFER_S = 0.25  # beyond which samples are lost, as in a driver
NOTICED_S = 5.0  # by when a node has noticed samples that never came
SLEW = 1 / 12  # the most by which chrony hurries a clock


class Radio:
    """Sends bursts in real time, whether or not a node is connected.

    While `slewing`, the radio falls behind the ordinary clocks, and `hold_raw_clock` slows the
    node's raw clock to match. The node sees NTP hurrying its clocks, with no change to its sleeps.
    """

    def __init__(self, bursts: Bursts, hold_raw_clock: Callable[[float], None]) -> None:
        self.bursts, self._air = bursts, b""  # the samples that are made and not yet due
        self.sending, self.plugged, self.slewing = False, True, False
        self.running, self._hold_raw_clock = True, hold_raw_clock
        self._skips: list[tuple[float, float]] = []  # when it was starved, and for how long
        self.sent_at: list[float] = []  # by number, on the monotonic clock
        self.waited_s = 0.0  # the longest wait for the node to read
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setblocking(False)
        self.port = self._listener.getsockname()[1]
        self._reader: socket.socket | None = None
        self._unsent = b""
        threading.Thread(target=self._run, daemon=True).start()

    def skips_s(self, since: float) -> list[float]:
        """Return the length of each pause in the samples that a node could notice after `since`."""
        return [seconds for at, seconds in self._skips if at > since - NOTICED_S]

    def sent_within(self, spans: list[tuple[float, float]]) -> int:
        """Return the number of bursts that began in any of these spans."""
        edges = ([bisect.bisect(self.sent_at, at) for at in span] for span in spans)
        return len({number for first, end in edges for number in range(first, end)})

    def _next_block(self) -> bytes:
        bursts, size = self.bursts, 2 * round(BLOCK_S * self.bursts.rate_hz)
        while len(self._air) < size:
            if self.sending:
                self._air += bursts.samples(len(self.sent_at)).tobytes()
                self.sent_at.append(time.monotonic())
            else:
                self._air += bursts.background.tobytes()
        block, self._air = self._air[:size], self._air[size:]
        return block

    def _hang_up(self) -> None:
        if self._reader:
            self._reader.close()
        self._reader, self._unsent = None, b""

    def _run(self) -> None:
        due = taken_at = time.monotonic()
        while self.running:
            self._hold_raw_clock(held_s := BLOCK_S * SLEW * self.slewing)
            due += BLOCK_S + held_s
            if (skipped_s := time.monotonic() - MOST_LATE_S - due) > 0:
                self._skips.append((due := due + skipped_s, skipped_s))
            time.sleep(max(due - time.monotonic(), 0))
            block = self._next_block()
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
                self._unsent += block * (len(self._unsent) < 2 * BUFFER_S * self.bursts.rate_hz)
                self._unsent = self._unsent[self._reader.send(self._unsent) :]
            except BlockingIOError:
                pass
            except OSError:
                self._hang_up()
            taken_at = taken_at if self._unsent else due
            self.waited_s = max(self.waited_s, due - taken_at)
