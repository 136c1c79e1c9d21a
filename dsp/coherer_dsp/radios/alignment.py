"""Keep the boundaries of samples in a stream that arrives as datagrams or messages.

Most senders put whole samples in each packet, and some cut their stream anywhere. A packet that
ends inside a sample is therefore a stray or a split, and only the later packets can tell which.

    960  960  5  955  960 ...    a split: another odd packet follows
    960  960  5  960  960 ...    a stray: only regular packets follow

The odd packet and its successors are held until that is known, so neither case loses a sample.
"""

from collections import Counter

# So many regular packets in a row do not happen by chance, even with samples of two bytes.
REGULAR_RUN = 32
MAX_HOLD_S = 0.5  # a longer hold sees more packets of a slow sender, and delays its messages
MAX_HELD_BYTES = 8 << 20
SPLITTER_SHARE = 0.25  # a sender with this share of odd packets cuts its stream anywhere
COMPARED_BYTES = 2048  # enough for steady histograms, and a multiple of every sample's size


class SampleAligner:
    """Turns one sender's packets into whole samples. `now_s` is on any steady clock."""

    def __init__(self, sample_bytes: int) -> None:
        self._size = sample_bytes
        self._rest = b""  # the start of a sample that the next packet completes
        self._recent = b""  # the latest whole samples that were not in doubt
        self._odd = b""  # the held packet that may be a stray
        self._held: list[bytes] = []  # the regular packets after it
        self._held_bytes, self._held_since_s = 0, 0.0
        self._packets = self._odd_packets = 0
        self._run = 0  # the regular packets since the last odd one
        self._last_length = self._repeats = 0
        self._odd_length = 0  # the length of the sender's packets, if that is constant and odd
        self._splits = False  # whether the samples' values have proved a split
        self._in_doubt = False

    def add(self, packet: bytes, now_s: float) -> bytes:
        """Take a packet, which may be empty, and return the samples that are now certain."""
        samples = self._add(packet, now_s) if packet else b""
        is_overdue = now_s - self._held_since_s > MAX_HOLD_S or self._held_bytes > MAX_HELD_BYTES
        if self._in_doubt and (is_overdue or self._run >= REGULAR_RUN):
            samples += self.flush()
        return samples

    def flush(self) -> bytes:
        """Judge the held packets on the evidence so far, and return their samples."""
        seldom_odd = self._odd_length or self._odd_packets < SPLITTER_SHARE * self._packets
        if self._held and (seldom_odd or self._run >= REGULAR_RUN):
            self._in_doubt, after = False, b"".join(self._held)[: 2 * COMPARED_BYTES]
            rest = self._rest if self._odd_length else b""
            as_split = self._misfit(after[-len(self._rest + self._odd) % self._size :])
            as_stray = self._misfit(after[-len(rest) % self._size :])
            self._splits |= 2 * as_split < as_stray
            if not self._splits or 2 * as_stray < as_split:
                self._odd, self._rest = b"", rest
        return self._release()

    def skip(self, lost_bytes: float) -> int:
        """Step over lost bytes after a `flush`, and return how many samples they held."""
        if not self._odd_length:
            return round(lost_bytes / self._size)
        packets = round(lost_bytes / self._odd_length)
        lost, begun = divmod(len(self._rest) + packets * self._odd_length, self._size)
        self._rest = bytes(begun)
        return lost

    def _add(self, packet: bytes, now_s: float) -> bytes:
        length, self._packets = len(packet), self._packets + 1
        self._repeats = self._repeats + 1 if length == self._last_length else 1
        self._last_length = length
        if self._repeats == REGULAR_RUN:
            self._odd_length = length if length % self._size else 0
        if length % self._size and length != self._odd_length:
            samples = self._release()
            self._odd, self._held_since_s, self._run = packet, now_s, 0
            self._odd_packets += 1
            self._in_doubt = bool(self._odd_length or (len(self._rest) + length) % self._size)
            return samples if self._in_doubt else samples + self._release()
        if self._repeats == REGULAR_RUN and self._odd_length:
            self._in_doubt &= self._run > 0  # The held packet was of this same length.
        if not (self._odd or self._held):
            self._held_since_s = now_s
        self._held.append(packet)
        self._held_bytes, self._run = self._held_bytes + length, self._run + 1
        return b"" if self._in_doubt else self._release()

    def _release(self) -> bytes:
        """Return the whole samples of all held packets."""
        data = b"".join(filter(None, (self._rest, self._odd, *self._held)))
        whole = len(data) - len(data) % self._size
        samples, self._rest = data[:whole], data[whole:]
        if not (self._in_doubt and self._held):
            self._recent = (self._recent + samples[-COMPARED_BYTES:])[-COMPARED_BYTES:]
        self._odd, self._held, self._held_bytes = b"", [], 0
        return samples

    def _misfit(self, samples: bytes) -> float:
        """Return how much the bytes at each place in a sample differ from the latest samples'.

        A number's high and low bytes have different histograms, so a shift raises this distance.
        """
        distance = 1.0  # Chance alone gives about this much, so smaller distances prove nothing.
        for place in range(self._size):
            old, new = (
                Counter(byte >> 4 for byte in data[place :: self._size])
                for data in (self._recent, samples)
            )
            if new and len(self._recent) == COMPARED_BYTES:
                shares = (old[n] / old.total() - new[n] / new.total() for n in range(16))
                distance += 8 / self._size * sum(map(abs, shares))
        return distance
