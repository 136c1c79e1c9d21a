"""Find which of the stations' receptions are copies of one transmission. This module does no I/O.

Copies have the same bytes, but their times differ by the stations' clock errors. A beacon also
repeats its bytes, so the time between two receptions does not tell a copy from a repeat. Each
station's clock is therefore aligned first with those of the stations before it:

    the stations so far   a   b     x   x   x       c
    the next station          ·  b      ·   x   x       c
                              └──┘ the offset on which most packets agree

Receptions with the same bytes at the same aligned time are then one packet.
"""

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from coherer_core.buckets import SECOND_NS, ceiling

MAX_SKEW_NS = 600 * SECOND_NS  # Two clocks that are further apart than this are not aligned.
# The limits within which a single packet, or a beacon that always sends the same bytes, can show a
# clock's offset. Wider limits allow for worse clocks, and take more repeats for copies. An error
# that central has measured is wrong only by an upload's delay.
UNMEASURED_REACH_NS, MEASURED_REACH_NS = 15 * SECOND_NS, 2 * SECOND_NS
AGREEMENT_NS = SECOND_NS // 4  # Differences of time that lie within this agree on an offset.
# After alignment, copies lie within this time of each other. The second limit is for bytes that
# no station received twice, and that are therefore unlikely to be repeats.
REPEATED_WITHIN_NS, UNIQUE_WITHIN_NS = 9 * SECOND_NS // 10, 5 * SECOND_NS
MAX_CLOCK_STEPS = 4  # the offsets that one station can have in one block
# For bytes that repeat, this many receptions are each compared with this many of the nearest
# packets. That keeps the work linear in the receptions.
SAMPLED_REPEATS, NEAREST_VOTES, NEAREST_MATCHES = 24, 32, 4
# Under different names, downlinks that are further apart than this belong to different satellites.
# A station with no list may be wrong by the Doppler shift and by its tuning error.
SAME_DOWNLINK_HZ = 30e3
# Receptions are merged in blocks of this time, or of this many. Larger blocks take more memory.
BLOCK_S, MAX_BLOCK_HEARINGS = 3600, 100_000

Clocks = Mapping[str, int]  # by station: the measured nanoseconds by which its clock is ahead


class Hearing(NamedTuple):
    """One station's reception of a packet."""

    node: str
    at_ns: int
    snr_db: float | None
    offset_hz: float | None
    frequency_hz: float | None
    late: bool
    satellite: str  # as the station names it


class Copy(NamedTuple):
    """A stored reception."""

    id: int
    hex: str
    hearing: Hearing


class Packet(NamedTuple):
    """A packet that a satellite sent once, with every station that received it."""

    hex: str
    heard_by: list[Hearing]  # the earliest first, but those with a clock known to be wrong last

    @property
    def at_ns(self) -> int:
        return self.heard_by[0].at_ns


class _Transmission(NamedTuple):
    aligned_ns: int
    copies: list[Copy]


class _Offset(NamedTuple):
    """A clock's offset, with the distinct packets and the pairs of receptions that agree on it."""

    packets: int
    pairs: int
    ahead_ns: int


def _time(transmission: _Transmission) -> int:
    return transmission.aligned_ns


def _nearest(
    known: Sequence[_Transmission], copy: Copy, ahead_ns: int, count: int
) -> Iterator[tuple[int, _Transmission]]:
    """Yield the nearest transmissions that a reception may be of, each with the time since it."""
    own = copy.hearing
    place = bisect.bisect(known, own.at_ns - ahead_ns, key=_time)
    for sent in known[max(place - count // 2, 0) : place + count // 2]:
        other = sent.copies[0].hearing
        apart_hz = own.frequency_hz and other.frequency_hz and own.frequency_hz - other.frequency_hz
        if own.satellite == other.satellite or abs(apart_hz or 0) <= SAME_DOWNLINK_HZ:
            yield own.at_ns - sent.aligned_ns, sent


def _most_agreed(votes: Sequence[tuple[int, str]], expected_ns: int) -> _Offset | None:
    """Return the offset on which most of some sorted votes agree, each a time and its bytes."""
    agreeing, first, found = Counter[str](), 0, []
    for last, (ahead_ns, text) in enumerate(votes):
        agreeing[text] += 1
        while ahead_ns - votes[first][0] > AGREEMENT_NS:
            agreeing[leaving := votes[first][1]] -= 1
            if not agreeing[leaving]:
                del agreeing[leaving]
            first += 1
        found.append(_Offset(len(agreeing), last + 1 - first, votes[(first + last) // 2][0]))
    return max(found, key=lambda each: (*each[:2], -abs(each.ahead_ns - expected_ns)), default=None)


class _Block:
    """The transmissions in a block of time, to which the stations are added one by one."""

    def __init__(self) -> None:
        self.by_bytes: dict[str, list[_Transmission]] = defaultdict(list)  # each in time order

    def _offset(self, own: Mapping[str, list[Copy]], expected_ns: int, reach_ns: int) -> int | None:
        """Return the time by which a station's clock is ahead, or None if no packet shows it.

        An offset further from the expected one needs twice as many distinct packets as a nearer.
        """
        votes = sorted(
            (ahead_ns, text)
            for text, copies in own.items()
            if text in self.by_bytes
            for copy in (*copies[: -1 : len(copies) // SAMPLED_REPEATS + 1], copies[-1])
            for ahead_ns, _ in _nearest(self.by_bytes[text], copy, expected_ns, NEAREST_VOTES)
        )
        best = None
        for within_ns, least in ((2 * AGREEMENT_NS, 1), (reach_ns, 1), (MAX_SKEW_NS, 2)):
            near = [vote for vote in votes if abs(vote[0] - expected_ns) <= within_ns]
            found = _most_agreed(near, expected_ns)
            if found and found.packets >= (2 * best.packets if best else least):
                best = found
        return best.ahead_ns if best else None

    def _join(self, copies: list[Copy], ahead_ns: int, taken: set[int]) -> Iterator[Copy]:
        """Join receptions of the same bytes to the nearest transmissions, and yield those joined.

        `taken` holds the identities of the transmissions that have a copy from this station.
        """
        known = self.by_bytes.get(copies[0].hex, [])
        within_ns = UNIQUE_WITHIN_NS if len(copies) == len(known) == 1 else REPEATED_WITHIN_NS
        pairs = [
            (copy.hearing.satellite != sent.copies[0].hearing.satellite, error_ns, copy, sent)
            for copy in copies
            for since_ns, sent in _nearest(known, copy, ahead_ns, NEAREST_MATCHES)
            if (error_ns := abs(since_ns - ahead_ns)) <= within_ns
        ]
        joined = set[int]()
        for _, _, copy, sent in sorted(pairs, key=lambda pair: pair[:2]):
            if copy.id not in joined and id(sent) not in taken:
                joined.add(copy.id)
                taken.add(id(sent))
                sent.copies.append(copy)
                yield copy

    def add_station(self, copies: list[Copy], error_ns: int | None) -> None:
        """Add one station's receptions, which are in time order. `error_ns` is the measured one.

        A clock can be set within a block, so the receptions before and after those that one offset
        explains get an offset of their own.
        """
        expected_ns, joined, taken = error_ns or 0, set[int](), set[int]()
        reach_ns = UNMEASURED_REACH_NS if error_ns is None else MEASURED_REACH_NS
        rest, offsets = copies, dict[int, int]()
        for step in range(MAX_CLOCK_STEPS):
            own = _by_bytes(rest)
            ahead_ns = self._offset(own, expected_ns, reach_ns)
            if ahead_ns is None and step:
                break
            ahead_ns = expected_ns if ahead_ns is None else ahead_ns
            new = [copy for alike in own.values() for copy in self._join(alike, ahead_ns, taken)]
            offsets |= {copy.id: ahead_ns for copy in rest}
            if not new:
                break
            joined |= {copy.id for copy in new}
            times_ns = [copy.hearing.at_ns for copy in new]
            first_ns, last_ns = min(times_ns), max(times_ns)
            rest = [copy for copy in rest if not first_ns <= copy.hearing.at_ns <= last_ns]
            # The rest may be repeats that only this station heard, so one packet proves nothing.
            expected_ns, reach_ns = ahead_ns, 0
        for text, alike in _by_bytes(copy for copy in copies if copy.id not in joined).items():
            known = self.by_bytes[text]
            known += (
                _Transmission(each.hearing.at_ns - offsets[each.id], [each]) for each in alike
            )
            known.sort(key=_time)


def _by_bytes(copies: Iterable[Copy]) -> dict[str, list[Copy]]:
    found = defaultdict(list)
    for copy in copies:
        found[copy.hex].append(copy)
    return found


def _transmissions(copies: Sequence[Copy], clocks: Clocks) -> list[list[Copy]]:
    """Group receptions by transmission, both in the order of `Packet.heard_by`."""
    by_station: dict[str, list[Copy]] = defaultdict(list)
    for copy in copies:
        by_station[copy.hearing.node].append(copy)
    block = _Block()
    for name in sorted(by_station, key=lambda n: (n not in clocks, -len(by_station[n]), n)):
        block.add_station(by_station[name], clocks.get(name))
    wrong = {name for name in by_station if abs(clocks.get(name, 0)) > MEASURED_REACH_NS}
    groups = [
        sorted(sent.copies, key=lambda copy: (copy.hearing.node in wrong, copy.hearing.at_ns))
        for known in block.by_bytes.values()
        for sent in known
    ]
    return sorted(groups, key=lambda group: (group[0].hearing.at_ns, group[0].id))


def merged_blocks(copies: Iterable[Copy], clocks: Clocks) -> Iterator[list[Packet]]:
    """Yield the packets in receptions that are in time order, a block at a time.

    Each reception is in exactly one packet, and no packet has two receptions of one station.
    """
    held: list[Copy] = []  # the block, with the receptions within MAX_SKEW_NS of its ends
    yielded, end_ns, most = set[int](), None, MAX_BLOCK_HEARINGS
    for copy in itertools.chain(copies, [None]):
        if end_ns is not None:
            is_due = copy is None or copy.hearing.at_ns > end_ns + MAX_SKEW_NS
            if is_due or len(held) >= most:
                until_ns = end_ns if is_due else held[len(held) * 3 // 4].hearing.at_ns
                is_last = copy is None or copy.hearing.at_ns > held[-1].hearing.at_ns + MAX_SKEW_NS
                packets = []
                for group in _transmissions(held, clocks):
                    new = [each for each in group if each.id not in yielded]
                    if new and (is_last or new[0].hearing.at_ns <= until_ns):
                        yielded.update(each.id for each in new)
                        packets.append(Packet(new[0].hex, [each.hearing for each in new]))
                yield packets
                from_ns = until_ns - MAX_SKEW_NS * is_due
                held = [c for c in held if c.id not in yielded or c.hearing.at_ns > from_ns]
                yielded &= {each.id for each in held}
                end_ns, most = None, len(held) + MAX_BLOCK_HEARINGS
        if copy:
            held.append(copy)
            if end_ns is None:
                end_ns = ceiling(copy.hearing.at_ns, BLOCK_S)
