"""Read other receivers' Beast data, check its messages, and remove the duplicates.

The messages that remain get a clock of 0. A multilateration client would take any other clock on a
feed for this receiver's own.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from coherer_core.hashing import fibonacci_hash
from coherer_core.kernels import Array, kernel, warm_up
from coherer_decoder.modes.bits import read_field
from coherer_decoder.modes.decoder import MESSAGE
from coherer_dsp.modes.address import announced_target
from coherer_dsp.modes.crc import crc24_syndrome
from coherer_dsp.modes.formats import LONG_BITS, SHORT_BITS
from coherer_node.modes import beast
from coherer_node.modes.aircraft import MLAT_CLOCK
from coherer_node.modes.associative_cache import new_cache, row_for

# The clock value by which readsb marks a message that may be shown, but not forwarded.
NO_FORWARD_CLOCK = int.from_bytes(b"\xff\x00MLA\x60")
MAX_AIRCRAFT = 4096  # the size of the cache of known addresses
MAX_MESSAGES = 1 << 16  # the size of the cache of recent messages
KNOWN_NS = 60 * 10**9  # how long an address stays known after a message with a checked CRC
# Equal bytes from two receivers within this time are one transmission.
SAME_TRANSMISSION_NS = 2 * 10**9
# For this long, a repeated message with the same clock or none is taken for the node's own output,
# returned by a loop of feeds. Any loop that is faster than this dies out.
ECHO_NS = 10 * 10**9
OWN_SOURCE = 0  # the source number of this node
INTERROGATOR_CODES = 128  # An all-call reply's syndrome is its interrogator code, of 7 bits.


class Verdict(IntEnum):
    NEW = 0
    DUPLICATE = 1
    REJECTED = 2


class Read(NamedTuple):
    messages: Array  # Mode S messages, not yet checked
    results: bytes  # multilateration results, in Beast
    frames: int  # the number of Beast frames of any type
    rest: bytes  # the start of an incomplete Beast frame


class Merged(NamedTuple):
    shown: Array  # the new messages, for the map
    forwarded: Array  # the new messages that may also go to the feeds
    duplicates: int
    rejected: int


@kernel
def _checked_target(aircraft: Array, bits: Array, now_ns: int) -> int:
    """Return a message's target, or -1 if its parity is wrong or its address is not known.

    A message whose CRC can be checked alone adds its address to the known `aircraft`.
    """
    df, syndrome = read_field(bits, 0, 5), crc24_syndrome(bits)
    if len(bits) != (LONG_BITS if df >= 16 else SHORT_BITS):
        return -1
    if df == 18:
        return -1 if syndrome else announced_target(bits)
    if (df == 17 and syndrome == 0) or (df == 11 and syndrome < INTERROGATOR_CODES):
        address, crc_checked = announced_target(bits), syndrome == 0
    elif df in (0, 4, 5, 16, 20, 21):
        address, crc_checked = syndrome, False
    else:
        return -1
    known = aircraft[row_for(aircraft, address + 1)]
    if crc_checked:
        known.key, known.received_ns = address + 1, now_ns
    return address if known.key == address + 1 and now_ns - known.received_ns < KNOWN_NS else -1


@kernel
def _is_new(recent: Array, bits: Array, source: int, clock: int, now_ns: int) -> bool:
    """Return whether a message is a new transmission, and if so, record it in `recent`."""
    # The parity depends on all the bits before it, so a long message's two halves hash it well.
    tail = read_field(bits, SHORT_BITS, SHORT_BITS) if len(bits) == LONG_BITS else 0
    key = (fibonacci_hash(read_field(bits, 0, SHORT_BITS)) ^ tail) << 1 | 1
    last = recent[row_for(recent, key)]
    if last.key == key and source != OWN_SOURCE:
        age_ns = now_ns - last.received_ns
        if age_ns < ECHO_NS and (clock == 0 or clock == last.clock):
            return False
        if age_ns < SAME_TRANSMISSION_NS and source != last.source:
            return False
    last.key, last.received_ns, last.source, last.clock = key, now_ns, source, clock
    return True


@kernel
def _classify(
    aircraft: Array, recent: Array, bits: Array, lengths: Array, clocks: Array, source: int,
    now_ns: int, targets: Array, verdicts: Array,
) -> None:  # fmt: skip
    """Set each message's target, and its verdict if it is rejected or a duplicate."""
    for n in range(len(bits)):
        message = bits[n, : 8 * lengths[n]]
        targets[n] = _checked_target(aircraft, message, now_ns)
        if targets[n] < 0 and source != OWN_SOURCE:
            verdicts[n] = Verdict.REJECTED.value
        elif not _is_new(recent, message, source, clocks[n], now_ns):
            verdicts[n] = Verdict.DUPLICATE.value


class Merger:
    """Merges other receivers' Mode S messages with the node's own.

    `now_ns` is on any monotonic clock. Each other receiver is a `source`, numbered from 1.
    """

    def __init__(self) -> None:
        self._aircraft = new_cache(MAX_AIRCRAFT)
        self._recent = new_cache(MAX_MESSAGES, ("source", "i8"), ("clock", "i8"))
        warm_up(lambda: self.merge(self.read(b"", 0).messages, 1, 0))

    def read(self, data: bytes, captured_ns: int) -> Read:
        """Parse Beast data. Mode A/C replies are left out, since they have no parity to check."""
        max_frames = len(data) // beast.SHORTEST_FRAME + 1
        bodies = np.empty((max_frames, beast.HEAD_BYTES + LONG_BITS // 8), np.uint8)
        lengths = np.empty(max_frames, np.uint8)
        count, used = beast.unescape_frames(np.frombuffer(data, np.uint8), bodies, lengths)
        bodies, messages = bodies[:count], np.zeros(count, MESSAGE)
        messages["clock"] = bodies[:, :8].copy().view(">u8")[:, 0] >> 16
        messages["level"] = bodies[:, beast.HEAD_BYTES - 1] / 255
        messages["length"], messages["payload"] = lengths[:count], bodies[:, beast.HEAD_BYTES :]
        messages["captured_ns"], messages["snr_db"] = captured_ns, np.nan
        is_result = messages["clock"] == MLAT_CLOCK
        results = beast.beast(messages.compress(is_result)) if is_result.any() else b""
        ordinary = messages.compress(~is_result & (lengths[:count] >= SHORT_BITS // 8))
        return Read(ordinary, results, count, data[used:])

    def note(self, messages: Array, now_ns: int) -> None:
        """Record the node's own messages, so that other receivers' copies count as duplicates.

        The node's own messages are always sent, since only they have a usable clock.
        """
        self._classify(messages.compress(messages["length"] >= SHORT_BITS // 8), OWN_SOURCE, now_ns)

    def merge(self, messages: Array, source: int, now_ns: int) -> Merged:
        """Check one source's messages, and return the new messages with their clocks set to 0."""
        targets, verdicts = self._classify(messages, source, now_ns)
        is_new = verdicts == Verdict.NEW
        shown = messages.compress(is_new)
        may_forward = shown["clock"] != NO_FORWARD_CLOCK
        shown["target"], shown["clock"] = targets[is_new], 0
        _, duplicates, rejected = np.bincount(verdicts, minlength=len(Verdict)).tolist()
        forwarded = shown if may_forward.all() else shown.compress(may_forward)
        return Merged(shown, forwarded, duplicates, rejected)

    def _classify(self, messages: Array, source: int, now_ns: int) -> tuple[Array, Array]:
        targets, verdicts = np.zeros((2, len(messages)), np.int64)
        bits = np.unpackbits(messages["payload"], axis=1)
        lengths, clocks = (messages[name].astype(np.int64) for name in ("length", "clock"))
        _classify(
            self._aircraft, self._recent, bits, lengths, clocks, source, now_ns, targets, verdicts
        )
        return targets, verdicts
