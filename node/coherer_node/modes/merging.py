"""Read other receivers' Beast, check it, and keep the messages that no one has just given.

Those lose their clock. A multilateration client takes every clock on a feed for ours, except 0.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from coherer_core.hashing import scrambled
from coherer_core.kernels import Array, kernel, warm_up
from coherer_decoder.modes.bits import LONG_BITS, SHORT_BITS, read_field
from coherer_decoder.modes.decoder import MESSAGE
from coherer_dsp.modes.address import announced_target
from coherer_dsp.modes.crc import crc24_syndrome
from coherer_node.modes import beast
from coherer_node.modes.aircraft import MLAT_CLOCK
from coherer_node.modes.recent import new_table, row_for

NO_FORWARD_CLOCK = int.from_bytes(
    b"\xff\x00MLA\x60"
)  # readsb's mark for "show, but send no further"
MAX_AIRCRAFT = 4096
MAX_MESSAGES = 1 << 16
KNOWN_NS = 60 * 10**9  # for which a message that checks itself vouches for its address
# Equal bytes from two receivers within this time are one transmission.
SAME_NS = 2 * 10**9
# Without a clock, a repeat looks like our own output come back. A loop that is quicker dies out.
ECHO_NS = 10 * 10**9
OURSELVES = 0  # as a source
INTERROGATOR_CODES = 128


class Verdict(IntEnum):
    NEW = 0
    DUPLICATE = 1
    REJECTED = 2


class Read(NamedTuple):
    messages: Array  # Mode S, not yet checked
    results: bytes  # of multilateration, in Beast
    frames: int  # of any type
    rest: bytes  # the start of a frame


class Merged(NamedTuple):
    shown: Array  # for the map
    forwarded: Array  # those of them for the feeds
    duplicates: int
    rejected: int


@kernel
def _checked_target(aircraft: Array, bits: Array, now_ns: int) -> int:
    """-1 if the parity is wrong, or if it holds an address that is not known."""
    df, syndrome = read_field(bits, 0, 5), crc24_syndrome(bits)
    if len(bits) != (LONG_BITS if df >= 16 else SHORT_BITS):
        return -1
    if df == 18:
        return -1 if syndrome else announced_target(bits)
    if (df == 17 and syndrome == 0) or (df == 11 and syndrome < INTERROGATOR_CODES):
        address, checks_itself = announced_target(bits), syndrome == 0
    elif df in (0, 4, 5, 16, 20, 21):
        address, checks_itself = syndrome, False
    else:
        return -1
    known = aircraft[row_for(aircraft, address + 1)]
    if checks_itself:
        known.key, known.heard_ns = address + 1, now_ns
    return address if known.key == address + 1 and now_ns - known.heard_ns < KNOWN_NS else -1


@kernel
def _is_new(recent: Array, bits: Array, source: int, clock: int, now_ns: int) -> bool:
    # The parity depends on all the bits before it, so a long message's two halves hash it well.
    tail = read_field(bits, SHORT_BITS, SHORT_BITS) if len(bits) == LONG_BITS else 0
    key = (scrambled(read_field(bits, 0, SHORT_BITS)) ^ tail) << 1 | 1
    last = recent[row_for(recent, key)]
    if last.key == key and source != OURSELVES:
        age_ns = now_ns - last.heard_ns
        if age_ns < ECHO_NS and (clock == 0 or clock == last.clock):
            return False
        if age_ns < SAME_NS and source != last.source:
            return False
    last.key, last.heard_ns, last.source, last.clock = key, now_ns, source, clock
    return True


@kernel
def _judge(
    aircraft: Array, recent: Array, bits: Array, lengths: Array, clocks: Array, source: int,
    now_ns: int, targets: Array, verdicts: Array,
) -> None:  # fmt: skip
    for n in range(len(bits)):
        message = bits[n, : 8 * lengths[n]]
        targets[n] = _checked_target(aircraft, message, now_ns)
        if targets[n] < 0 and source != OURSELVES:
            verdicts[n] = Verdict.REJECTED.value
        elif not _is_new(recent, message, source, clocks[n], now_ns):
            verdicts[n] = Verdict.DUPLICATE.value


class Merger:
    """`now_ns` is on any steady clock. Each other receiver is a `source`, numbered from 1."""

    def __init__(self) -> None:
        self._aircraft = new_table(MAX_AIRCRAFT)
        self._recent = new_table(MAX_MESSAGES, ("source", "i8"), ("clock", "i8"))
        warm_up(lambda: self.merge(self.read(b"", 0).messages, 1, 0))

    def read(self, data: bytes, captured_ns: int) -> Read:
        """Mode A/C replies are left out, as nothing can check them."""
        most = len(data) // beast.SHORTEST_FRAME + 1
        bodies = np.empty((most, beast.HEAD_BYTES + LONG_BITS // 8), np.uint8)
        lengths = np.empty(most, np.uint8)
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
        """Our own messages. They always go out, as only they have a clock."""
        self._judge(messages.compress(messages["length"] >= SHORT_BITS // 8), OURSELVES, now_ns)

    def merge(self, messages: Array, source: int, now_ns: int) -> Merged:
        targets, verdicts = self._judge(messages, source, now_ns)
        is_new = verdicts == Verdict.NEW
        shown = messages.compress(is_new)
        may_go_on = shown["clock"] != NO_FORWARD_CLOCK
        shown["target"], shown["clock"] = targets[is_new], 0
        _, duplicates, rejected = np.bincount(verdicts, minlength=len(Verdict)).tolist()
        forwarded = shown if may_go_on.all() else shown.compress(may_go_on)
        return Merged(shown, forwarded, duplicates, rejected)

    def _judge(self, messages: Array, source: int, now_ns: int) -> tuple[Array, Array]:
        targets, verdicts = np.zeros((2, len(messages)), np.int64)
        bits = np.unpackbits(messages["payload"], axis=1)
        lengths, clocks = (messages[name].astype(np.int64) for name in ("length", "clock"))
        _judge(
            self._aircraft, self._recent, bits, lengths, clocks, source, now_ns, targets, verdicts
        )
        return targets, verdicts
