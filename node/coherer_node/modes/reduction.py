"""Choose the messages of a reduced feed, at the rates of readsb's `beast_reduce_out`.

A message carries one to three items. It is forwarded if one of them is due, or has changed.

    item                                              due after, in intervals   a change is of
    even position, odd position                       3/4, and at most 7 s      air or ground, alert
    velocity, Comm-B track, Comm-B heading and speed  3/4
    altitude in a reply, if ADS-B gives none          3/4                       air or ground
    ACAS advisory                                     3/4, while it lasts       any bit
    callsign, squawk, emergency, flight status        4                         any bit
    all-call reply                                    4                         air or ground
    intent, operational status, other squitters       4

A changed item is due again within a second, as readsb believes a squawk only at its second hearing.
"""

import time
from collections.abc import Callable

import numpy as np

from coherer_core.kernels import Array, Record, kernel, warm_up
from coherer_decoder.modes.bits import LONG_BITS, SHORT_BITS, read_field
from coherer_dsp.modes.address import COARSE_TISB
from coherer_dsp.modes.crc import crc24_syndrome
from coherer_node.modes.recent import new_table, row_for

MAX_AIRCRAFT = 2048  # one that is forgotten has more forwarded, and never less
SLOW_S = 15.0  # for which a consumer's request doubles the interval
PAIR_NS = 7 * 10**9  # a receiver pairs an even and an odd position only within 10 s
CONFIRM_NS = 10**9
ADSB_FRESH_NS = 15 * 10**9  # for which readsb prefers an altitude from ADS-B to one from a reply
NEVER_NS = 1 << 62
BLOCK = 32  # the bit at which a long message's 56 bits of data start
ITEMS = 17
(
    EVEN, ODD, VELOCITY, IDENTITY, EMERGENCY, INTENT, OPERATIONAL, OTHER, ADVISORY, ALL_CALL,
    ALTITUDE, FLIGHT_STATUS, SQUAWK, REPLY_IDENTITY, REPLY_INTENT, REPLY_TRACK, REPLY_OTHER,
) = range(ITEMS)  # fmt: skip


@kernel
def _offer(aircraft: Record, item: int, value: int, period_ns: int) -> bool:
    """Whether the item is to be forwarded now. A clock that is set back makes it due."""
    changed = aircraft.value[item] != value
    if aircraft.changed[item] and period_ns != NEVER_NS:
        period_ns = min(period_ns, CONFIRM_NS)
    if not changed and abs(aircraft.heard_ns - aircraft.sent_ns[item]) < period_ns:
        return False
    aircraft.value[item], aircraft.changed[item] = value, changed
    aircraft.sent_ns[item] = aircraft.heard_ns
    return True


@kernel
def _advisory(aircraft: Record, block: Array, often_ns: int) -> bool:
    lasts = read_field(block, 8, 20) != 0
    return _offer(aircraft, ADVISORY, read_field(block, 8, 48), often_ns if lasts else NEVER_NS)


@kernel
def _squitter(aircraft: Record, block: Array, often_ns: int, seldom_ns: int) -> bool:
    type_code, subtype = read_field(block, 0, 5), read_field(block, 5, 3)
    if 1 <= type_code <= 4:
        return _offer(aircraft, IDENTITY, read_field(block, 0, 56), seldom_ns)
    if type_code == 19:
        return _offer(aircraft, VELOCITY, 0, often_ns)
    if 5 <= type_code <= 22:
        if type_code <= 8 or (type_code <= 18 and read_field(block, 8, 12)):
            aircraft.adsb_until_ns = aircraft.heard_ns + ADSB_FRESH_NS
        status = 4 if type_code <= 8 else read_field(block, 5, 2)
        return _offer(aircraft, ODD if block[21] else EVEN, status, min(often_ns, PAIR_NS))
    if type_code == 0:  # an altitude with no position
        return _offer(aircraft, ALTITUDE, 0, often_ns)
    if type_code == 28 and subtype == 2:
        return _advisory(aircraft, block, often_ns)
    if type_code == 28 and subtype == 1:
        return _offer(aircraft, EMERGENCY, read_field(block, 8, 16), seldom_ns)
    item = INTENT if type_code == 29 else OPERATIONAL if type_code == 31 else OTHER
    return _offer(aircraft, item, 0, seldom_ns)


@kernel
def _comm_b(aircraft: Record, block: Array, often_ns: int, seldom_ns: int) -> bool:
    """A reply does not name its register. A wrong guess only makes two share an interval."""
    first_byte = read_field(block, 0, 8)
    if first_byte == 0x30:
        return _advisory(aircraft, block, often_ns)
    if first_byte == 0x20:
        return _offer(aircraft, REPLY_IDENTITY, read_field(block, 0, 56), seldom_ns)
    if first_byte == 0x10 or read_field(block, 24, 32) == 0:  # capabilities, or nothing
        return False
    if read_field(block, 39, 8) == 0 and read_field(block, 51, 2) == 0:  # reserved in 4,0
        return _offer(aircraft, REPLY_INTENT, 0, seldom_ns)
    ground_kt, air_kt = 2 * read_field(block, 24, 10), 2 * read_field(block, 46, 10)
    level = block[1] == block[2]  # a roll of under 45 degrees
    is_track = block[11] == 1 and level and air_kt > 60 and abs(ground_kt - air_kt) < 200
    return _offer(aircraft, REPLY_TRACK if is_track else REPLY_OTHER, 0, often_ns)


@kernel
def _reply(aircraft: Record, bits: Array, often_ns: int, seldom_ns: int) -> bool:
    df, status, block = read_field(bits, 0, 5), read_field(bits, 5, 3), bits[BLOCK:]
    has_adsb = 0 < aircraft.adsb_until_ns - aircraft.heard_ns <= 2 * ADSB_FRESH_NS
    air_to_air, forward = df == 0 or df == 16, False
    if not air_to_air:
        forward |= _offer(aircraft, FLIGHT_STATUS, status, NEVER_NS if has_adsb else seldom_ns)
    if df == 5 or df == 21:
        forward |= _offer(aircraft, SQUAWK, read_field(bits, 19, 13), seldom_ns)
    elif not has_adsb:
        on_ground = status >> 2 if air_to_air else int(status == 1 or status == 3)
        forward |= _offer(aircraft, ALTITUDE, on_ground, often_ns)
    if df == 16 and read_field(block, 0, 8) == 0x30:
        forward |= _advisory(aircraft, block, often_ns)
    elif df == 20 or df == 21:
        forward |= _comm_b(aircraft, block, often_ns, seldom_ns)
    return forward


@kernel
def _choose(
    table: Array, bits: Array, targets: Array, captured_ns: Array, interval_ns: int, chosen: Array
) -> None:
    often_ns, seldom_ns = interval_ns * 3 // 4, interval_ns * 4
    for n in range(len(bits)):
        if not chosen[n]:
            continue
        message = bits[n]
        df, status = read_field(message, 0, 5), read_field(message, 5, 3)
        # A ground station's report must not displace the aircraft's own.
        key = targets[n] << 4 | (8 + status if df == 18 else 1)
        aircraft = table[row_for(table, key)]
        if aircraft.key != key:
            aircraft.key, aircraft.adsb_until_ns = key, 0
            aircraft.value[:] = -1
        aircraft.heard_ns = captured_ns[n]
        if df == 11:
            # readsb learns an address only from a reply with no interrogator code.
            item = OTHER if crc24_syndrome(message[:SHORT_BITS]) else ALL_CALL
            chosen[n] = _offer(aircraft, item, int(item == ALL_CALL and status == 4), seldom_ns)
        elif df == 18 and status == COARSE_TISB:
            item = ODD if message[BLOCK + 31] else EVEN
            chosen[n] = _offer(aircraft, item, 0, min(often_ns, PAIR_NS))
        elif df == 17 or df == 18:
            chosen[n] = _squitter(aircraft, message[BLOCK:], often_ns, seldom_ns)
        else:
            chosen[n] = _reply(aircraft, message, often_ns, seldom_ns)


class Reducer:
    def __init__(self, interval_s: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._interval_ns, self._clock = round(interval_s * 1e9), clock
        self._slow_until_s = clock()
        self._table = new_table(
            MAX_AIRCRAFT, ("adsb_until_ns", "i8"), ("sent_ns", "i8", ITEMS),
            ("value", "i8", ITEMS), ("changed", "u1", ITEMS),
        )  # fmt: skip
        bits, numbers = np.zeros((0, LONG_BITS), np.uint8), np.zeros(0, np.int64)
        warm_up(lambda: _choose(self._table, bits, numbers, numbers, 0, np.zeros(0, bool)))

    def slow_down(self) -> None:
        self._slow_until_s = self._clock() + SLOW_S

    def select(self, messages: Array) -> Array:
        interval_ns = self._interval_ns * (2 if self._clock() < self._slow_until_s else 1)
        chosen = messages["length"] >= SHORT_BITS // 8  # which leaves out Mode A/C
        bits = np.unpackbits(messages["payload"], axis=1)
        targets, captured_ns = (messages[n].astype(np.int64) for n in ("target", "captured_ns"))
        _choose(self._table, bits, targets, captured_ns, interval_ns, chosen)
        return messages.compress(chosen)
