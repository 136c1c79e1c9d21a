"""Read samples from UDP datagrams with no header, as GQRX and GNU Radio send them.

Linux counts the datagrams that it drops from a full socket buffer. Nothing marks a datagram that
the network has lost, so only the samples' arrival times can show one.
"""

import contextlib
import logging
import math
import select
import socket
import sys
import time
from collections import Counter, deque
from collections.abc import Callable
from urllib.parse import urlsplit

from coherer_core.errors import in_words
from coherer_dsp.radios.alignment import SampleAligner
from coherer_dsp.radios.tuning import RadioError, Tuning
from coherer_dsp.recordings import mono

log = logging.getLogger(__name__)

BUFFER_BYTES = 8 << 20  # the socket buffer to ask for; Linux gives at most net.core.rmem_max
DATAGRAM_BYTES = 1 << 16
MAX_DATAGRAMS = 256  # ends a read even while a fast sender keeps the socket full
SO_RXQ_OVFL = 40  # Linux's option that adds the count of drops to a datagram, as 32 bits
RECENT_DATAGRAMS = 64  # a dropped datagram is taken to be like the mean of this many
CONTEST_S = 0.5  # a longer contest outlasts longer pauses of a sender, and delays its successor
MAX_WAITING = 8192  # this many datagrams, or BUFFER_BYTES, end a contest early
KNOWN_SENDERS = 8  # a sender that returns goes on in mid-sample, if it is among the last so many

Address = tuple[str, int]


class OneSender:
    """Picks one sender's samples from the datagrams of all. `now_s` is on any steady clock.

    Other senders' datagrams wait for CONTEST_S. They are then discarded, unless the followed sender
    has given under half of the stream's rate, and another sender has given more.
    """

    def __init__(self, sample_bytes: int, rate_hz: float) -> None:
        self._sample_bytes, self._bytes_per_s = sample_bytes, sample_bytes * rate_hz
        self._sender: Address = ("", 0)
        self._aligner = SampleAligner(sample_bytes)
        self._aligners: dict[Address, SampleAligner] = {}
        self._heard_s, self._contest_began_s = -math.inf, 0.0
        self._waiting: list[tuple[Address, bytes]] = []
        self._waiting_bytes = self._followed_bytes = 0  # since the contest began
        self._recent_bytes = deque[int](maxlen=RECENT_DATAGRAMS)  # 0 for another sender's
        self._has_warned = False

    def add(self, sender: Address, datagram: bytes, now_s: float) -> bytes:
        """Take a datagram, and return any samples that are ready."""
        samples = b""
        if datagram and not self._waiting and now_s - self._heard_s > CONTEST_S:
            samples = self._follow(sender)
        self._recent_bytes.append(len(datagram) if sender == self._sender else 0)
        if datagram and sender == self._sender:
            self._heard_s, self._followed_bytes = now_s, self._followed_bytes + len(datagram)
            samples += self._aligner.add(datagram, now_s)
        elif datagram:
            if not self._waiting:
                self._contest_began_s, self._waiting_bytes, self._followed_bytes = now_s, 0, 0
            self._waiting.append((sender, datagram))
            self._waiting_bytes += len(datagram)
        return samples

    def poll(self, now_s: float) -> bytes:
        """Return the samples that have waited long enough."""
        samples = self._aligner.add(b"", now_s)
        is_full = len(self._waiting) > MAX_WAITING or self._waiting_bytes > BUFFER_BYTES
        if self._waiting and (is_full or now_s - self._contest_began_s > CONTEST_S):
            samples += self._end_contest(now_s)
        return samples

    def skip(self, dropped: int) -> tuple[bytes, int]:
        """Return the held samples, and the number of samples in the datagrams dropped next."""
        mean_bytes = sum(self._recent_bytes) / max(len(self._recent_bytes), 1)
        return self._aligner.flush(), self._aligner.skip(dropped * mean_bytes)

    def _follow(self, sender: Address) -> bytes:
        """Change to a sender, and return the previous sender's last samples."""
        samples = self._aligner.flush()
        self._aligner = self._aligners.pop(sender, SampleAligner(self._sample_bytes))
        self._sender, self._aligners[sender] = sender, self._aligner
        if len(self._aligners) > KNOWN_SENDERS:
            del self._aligners[next(iter(self._aligners))]
        return samples

    def _end_contest(self, now_s: float) -> bytes:
        waiting, self._waiting, sent = self._waiting, [], Counter[Address]()
        for sender, datagram in waiting:
            sent[sender] += len(datagram)
        [(rival, rival_bytes)] = sent.most_common(1)
        due_bytes = self._bytes_per_s * (now_s - self._contest_began_s)
        if self._followed_bytes >= min(rival_bytes, due_bytes / 2):
            if not self._has_warned:
                log.warning(
                    "ignoring datagrams from %s port %d, since the samples come from %s port %d",
                    *rival, *self._sender,
                )  # fmt: skip
            self._has_warned = True
            return b""
        # A sender that opens a socket for each datagram has a new port nearly every time.
        changes_port = 2 * len(sent) > len(waiting) > 2
        parts, self._heard_s = [self._follow(rival)], now_s
        for sender, datagram in waiting:
            if sender == rival or (changes_port and sender[0] == rival[0]):
                parts.append(self._aligner.add(datagram, now_s))
        return b"".join(parts)


class UdpStream:
    """Listens at the input's address. Senders come and go, so silence is no reason to reopen."""

    overruns = 0
    listens = True

    def __init__(self, tuning: Tuning, clock: Callable[[], float] = time.monotonic) -> None:
        url = urlsplit(tuning.address)
        family = socket.AF_INET6 if ":" in (url.hostname or "") else socket.AF_INET
        self._socket, self._clock = socket.socket(family, socket.SOCK_DGRAM), clock
        self._mono_to_iq = mono.MonoToIq() if tuning.audio else None
        sample_bytes = mono.SAMPLE_BYTES if tuning.audio else tuning.sample_format.sample_bytes
        self._sender = OneSender(sample_bytes, tuning.rate_hz)
        self.lost_samples = self._drops = 0
        self._after_drop: tuple[int, bytes] | None = None  # the samples lost, and the next samples
        if sys.platform == "linux":
            with contextlib.suppress(OSError):  # An emulator or a sandbox may lack the option.
                self._socket.setsockopt(socket.SOL_SOCKET, SO_RXQ_OVFL, 1)
        try:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER_BYTES)
            self._socket.bind((url.hostname, url.port))
        except (OSError, UnicodeError) as error:
            self.close()
            raise RadioError(
                f"cannot listen on the input's address ({in_words(error)}); "
                "give an address of this machine, and a free port"
            ) from None
        self._socket.setblocking(False)

    def read(self, timeout_s: float) -> bytes:
        """Return the samples that have arrived, up to the next datagram that was dropped."""
        if not self._after_drop:
            select.select([self._socket], [], [], timeout_s)
        (self.lost_samples, first), self._after_drop = self._after_drop or (0, b""), None
        parts, now_s = [first], self._clock()
        with contextlib.suppress(BlockingIOError):
            while len(parts) <= MAX_DATAGRAMS and not self._after_drop:
                parts.append(self._receive(now_s))
        if not self._after_drop:
            parts.append(self._sender.poll(now_s))
        data = b"".join(parts)
        return bytes(self._mono_to_iq.convert(data)) if self._mono_to_iq else data

    def _receive(self, now_s: float) -> bytes:
        """Receive one datagram, and return the samples that come before any drop."""
        datagram, notes, _, address = self._socket.recvmsg(DATAGRAM_BYTES, socket.CMSG_SPACE(4))
        drops = int.from_bytes(notes[0][2], sys.byteorder) if notes else self._drops
        dropped, self._drops = (drops - self._drops) % (1 << 32), drops
        if not dropped:
            return self._sender.add(address[:2], datagram, now_s)
        before, lost = self._sender.skip(dropped)
        self._after_drop = lost, self._sender.add(address[:2], datagram, now_s)
        return before

    def close(self) -> None:
        self._socket.close()
