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

A changed item is due again within a second, since readsb accepts a new squawk only the second time.
"""

import time
from collections.abc import Callable

import numpy as np

from coherer_core.kernels import Array, Record, kernel, warm_up
from coherer_decoder.modes.bits import read_field
from coherer_dsp.modes.address import COARSE_TISB
from coherer_dsp.modes.crc import crc24_syndrome
from coherer_dsp.modes.formats import (
    ADVISORY_REGISTER,
    IDENTIFICATION_REGISTER,
    LONG_BITS,
    SHORT_BITS,
    SHORT_BYTES,
)
from coherer_node.modes.associative_cache import new_cache, row_for

MAX_AIRCRAFT = 2048  # An aircraft that is evicted has more of its messages forwarded, never fewer.
SLOW_S = 15.0  # A consumer's request for fewer messages doubles the interval for this long.
PAIR_NS = 7 * 10**9  # A receiver pairs an even and an odd position only within 10 s.
CONFIRM_NS = 10**9  # A changed item is due again after this long.
ADSB_FRESH_NS = 15 * 10**9  # For this long, readsb prefers an ADS-B altitude to a reply's.
NEVER_NS = 1 << 62  # the period of an item that is forwarded only when it changes
# Data is taken for register 5,0 only if its airspeed is above MIN_AIRSPEED_KT, and is within
# MAX_WIND_KT of its ground speed.
MIN_AIRSPEED_KT, MAX_WIND_KT = 60, 200
SURFACE_STATUS = 4  # This differs from every surveillance status of an airborne position.
DATA = 32  # the bit at which a long message's 56 bits of data start
ITEMS = 17
(
    EVEN, ODD, VELOCITY, IDENTITY, EMERGENCY, INTENT, OPERATIONAL, OTHER, ADVISORY, ALL_CALL,
    ALTITUDE, FLIGHT_STATUS, SQUAWK, REPLY_IDENTITY, REPLY_INTENT, REPLY_TRACK, REPLY_OTHER,
) = range(ITEMS)  # fmt: skip


@kernel
def _is_due(aircraft: Record, item: int, value: int, period_ns: int) -> bool:
    """Return whether the item is due, and if so record it as sent.

    A change of `value` makes the item due, and so does a clock that has been set back.
    """
    changed = aircraft.value[item] != value
    if aircraft.changed[item] and period_ns != NEVER_NS:
        period_ns = min(period_ns, CONFIRM_NS)
    if not changed and abs(aircraft.received_ns - aircraft.sent_ns[item]) < period_ns:
        return False
    aircraft.value[item], aircraft.changed[item] = value, changed
    aircraft.sent_ns[item] = aircraft.received_ns
    return True


@kernel
def _advisory_is_due(aircraft: Record, data: Array, short_ns: int) -> bool:
    active = read_field(data, 8, 20) != 0
    return _is_due(aircraft, ADVISORY, read_field(data, 8, 48), short_ns if active else NEVER_NS)


@kernel
def _squitter_is_due(aircraft: Record, data: Array, short_ns: int, long_ns: int) -> bool:
    type_code, subtype = read_field(data, 0, 5), read_field(data, 5, 3)
    if 1 <= type_code <= 4:
        return _is_due(aircraft, IDENTITY, read_field(data, 0, 56), long_ns)
    if type_code == 19:
        return _is_due(aircraft, VELOCITY, 0, short_ns)
    if 5 <= type_code <= 22:
        if type_code <= 8 or (type_code <= 18 and read_field(data, 8, 12)):
            aircraft.adsb_until_ns = aircraft.received_ns + ADSB_FRESH_NS
        status = SURFACE_STATUS if type_code <= 8 else read_field(data, 5, 2)
        return _is_due(aircraft, ODD if data[21] else EVEN, status, min(short_ns, PAIR_NS))
    if type_code == 0:  # an altitude with no position
        return _is_due(aircraft, ALTITUDE, 0, short_ns)
    if type_code == 28 and subtype == 2:
        return _advisory_is_due(aircraft, data, short_ns)
    if type_code == 28 and subtype == 1:
        return _is_due(aircraft, EMERGENCY, read_field(data, 8, 16), long_ns)
    item = INTENT if type_code == 29 else OPERATIONAL if type_code == 31 else OTHER
    return _is_due(aircraft, item, 0, long_ns)


@kernel
def _comm_b_is_due(aircraft: Record, data: Array, short_ns: int, long_ns: int) -> bool:
    """Guess the register, and test its item. A wrong guess only makes two share an interval."""
    first_byte = read_field(data, 0, 8)
    if first_byte == ADVISORY_REGISTER:
        return _advisory_is_due(aircraft, data, short_ns)
    if first_byte == IDENTIFICATION_REGISTER:
        return _is_due(aircraft, REPLY_IDENTITY, read_field(data, 0, 56), long_ns)
    if first_byte == 0x10 or read_field(data, 24, 32) == 0:  # capabilities, or no data
        return False
    if read_field(data, 39, 8) == 0 and read_field(data, 51, 2) == 0:  # 4,0 reserves these.
        return _is_due(aircraft, REPLY_INTENT, 0, long_ns)
    ground_kt, air_kt = 2 * read_field(data, 24, 10), 2 * read_field(data, 46, 10)
    level = data[1] == data[2]  # a roll of under 45 degrees
    plausible = air_kt > MIN_AIRSPEED_KT and abs(ground_kt - air_kt) < MAX_WIND_KT
    is_track = data[11] == 1 and level and plausible
    return _is_due(aircraft, REPLY_TRACK if is_track else REPLY_OTHER, 0, short_ns)


@kernel
def _reply_is_due(aircraft: Record, bits: Array, short_ns: int, long_ns: int) -> bool:
    df, status, data = read_field(bits, 0, 5), read_field(bits, 5, 3), bits[DATA:]
    has_adsb = 0 < aircraft.adsb_until_ns - aircraft.received_ns <= 2 * ADSB_FRESH_NS
    air_to_air, forward = df == 0 or df == 16, False
    if not air_to_air:
        forward |= _is_due(aircraft, FLIGHT_STATUS, status, NEVER_NS if has_adsb else long_ns)
    if df == 5 or df == 21:
        forward |= _is_due(aircraft, SQUAWK, read_field(bits, 19, 13), long_ns)
    elif not has_adsb:
        on_ground = status >> 2 if air_to_air else int(status == 1 or status == 3)
        forward |= _is_due(aircraft, ALTITUDE, on_ground, short_ns)
    if df == 16 and read_field(data, 0, 8) == ADVISORY_REGISTER:
        forward |= _advisory_is_due(aircraft, data, short_ns)
    elif df == 20 or df == 21:
        forward |= _comm_b_is_due(aircraft, data, short_ns, long_ns)
    return forward


@kernel
def _mark_due(
    table: Array, bits: Array, targets: Array, captured_ns: Array, interval_ns: int, forward: Array
) -> None:
    """Clear `forward` for each message that has no item due."""
    short_ns, long_ns = interval_ns * 3 // 4, interval_ns * 4
    for n in range(len(bits)):
        if not forward[n]:
            continue
        message = bits[n]
        df, status = read_field(message, 0, 5), read_field(message, 5, 3)
        # A ground station's report must not displace the aircraft's own.
        key = targets[n] << 4 | (8 + status if df == 18 else 1)
        aircraft = table[row_for(table, key)]
        if aircraft.key != key:
            aircraft.key, aircraft.adsb_until_ns = key, 0
            aircraft.value[:] = -1
        aircraft.received_ns = captured_ns[n]
        if df == 11:
            # readsb learns an address only from a reply with no interrogator code.
            item = OTHER if crc24_syndrome(message[:SHORT_BITS]) else ALL_CALL
            forward[n] = _is_due(aircraft, item, int(item == ALL_CALL and status == 4), long_ns)
        elif df == 18 and status == COARSE_TISB:
            item = ODD if message[DATA + 31] else EVEN
            forward[n] = _is_due(aircraft, item, 0, min(short_ns, PAIR_NS))
        elif df == 17 or df == 18:
            forward[n] = _squitter_is_due(aircraft, message[DATA:], short_ns, long_ns)
        else:
            forward[n] = _reply_is_due(aircraft, message, short_ns, long_ns)


class Reducer:
    """The filter of one reduced feed. It remembers when it forwarded each aircraft's items."""

    def __init__(self, interval_s: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._interval_ns, self._clock = round(interval_s * 1e9), clock
        self._slow_until_s = clock()
        self._table = new_cache(
            MAX_AIRCRAFT, ("adsb_until_ns", "i8"), ("sent_ns", "i8", ITEMS),
            ("value", "i8", ITEMS), ("changed", "u1", ITEMS),
        )  # fmt: skip
        bits, numbers = np.zeros((0, LONG_BITS), np.uint8), np.zeros(0, np.int64)
        warm_up(lambda: _mark_due(self._table, bits, numbers, numbers, 0, np.zeros(0, bool)))

    def slow_down(self) -> None:
        """Double the interval for a while, because the consumer asks for fewer messages."""
        self._slow_until_s = self._clock() + SLOW_S

    def select(self, messages: Array) -> Array:
        """Return the messages to forward."""
        interval_ns = self._interval_ns * (2 if self._clock() < self._slow_until_s else 1)
        forward = messages["length"] >= SHORT_BYTES  # This leaves out Mode A/C.
        bits = np.unpackbits(messages["payload"], axis=1)
        targets, captured_ns = (messages[n].astype(np.int64) for n in ("target", "captured_ns"))
        _mark_due(self._table, bits, targets, captured_ns, interval_ns, forward)
        return messages.compress(forward)
