"""Parse a batch of messages in one kernel, which writes each message's list of fields beside it.

A message's `head` is its first 56 bits, and its `data` is a long message's 56-bit data field.
"""

import functools
import math
from typing import Any

import numpy as np

from coherer_core.kernels import Array, Record, kernel
from coherer_decoder.modes import codes, comm_b, field_list, squitter, status, tracker
from coherer_decoder.modes import field_numbers as f
from coherer_decoder.modes.cpr import Point
from coherer_decoder.modes.data_field import ALTITUDES_FT, bit_field, read_advisory, word_at
from coherer_decoder.modes.field_list import get, put
from coherer_decoder.modes.lru_table import find
from coherer_decoder.modes.notable import is_notable
from coherer_dsp.modes.address import COARSE_TISB, NON_ICAO, is_icao
from coherer_dsp.modes.crc import CRC24_GENERATOR
from coherer_dsp.modes.formats import ADVISORY_REGISTER, MODE_AC_BYTES

# The columns that are added to a message. `trusted` marks a position on a track that is confirmed
# by two CPR pairs with no message in common. `notable` marks a message that may be an observation.
ANNOTATIONS = [("trusted", "?"), ("notable", "?"), *field_list.columns(f.MAX_FIELDS)]
# For each control field of a DF18: the type of an ICAO address, and the type of any other address.
_DF18_TYPES = (
    ("adsb_icao_nt", ""), ("", "adsb_other"), ("tisb_icao", "tisb_trackfile"),
    ("tisb_icao", "tisb_trackfile"), ("", ""), ("", "tisb_other"), ("adsr_icao", "adsr_other"),
    ("", ""),
)  # fmt: skip
DF18_TYPES = np.array(
    [[codes.ADDRESS_TYPES.index(t) if t else -1 for t in pair] for pair in _DF18_TYPES]
)
# A track's key includes its link, so a ground station's reports stay out of the aircraft's track.
LINK_KEY = NON_ICAO << 1
MODE_AC_IDENT, MODE_AC_D1 = 0x0080, 0x0001
SQUAWK_ORDER = np.array(codes.SQUAWK_ORDER)


@kernel
def _read_mode_ac(out: Record, digits: int) -> None:
    """Read a reply both as a squawk (Mode A) and as an altitude (Mode C): it does not say which."""
    code = 0
    for n in range(12):
        code |= (digits >> 14 - n - n // 3 & 1) << SQUAWK_ORDER[n]
    put(out, f.MODE_AC, 1)
    put(out, f.SQUAWK, code)
    put(out, f.IDENT, digits & MODE_AC_IDENT)
    if not digits & (MODE_AC_IDENT | MODE_AC_D1):  # Mode C never has these pulses.
        put(out, f.ALTITUDE, ALTITUDES_FT[code])


@kernel
def _read_reply(out: Record, head: int, sends_surface_positions: bool) -> None:
    """Read the status and the altitude or squawk of a DF0, 4, 5, 16, 20 or 21."""
    df, flight_status, code = bit_field(head, 1, 5), bit_field(head, 6, 3), bit_field(head, 20, 13)
    if df in (5, 21):
        put(out, f.SQUAWK, code)
    else:
        put(out, f.ALTITUDE, ALTITUDES_FT[code])
    air_to_air = df in (0, 16)
    on_ground = flight_status >> 2 if air_to_air else flight_status & 1
    # A transponder with no means to tell always replies that it is airborne.
    if (air_to_air or flight_status <= 3) and (on_ground or not sends_surface_positions):
        put(out, f.ON_GROUND, on_ground)
    if air_to_air:
        put(out, f.ACAS_SENSITIVITY, bit_field(head, 9, 3))
    elif flight_status <= 5:  # The values 6 and 7 are not assigned.
        put(out, f.ALERT, int(2 <= flight_status <= 4))
        put(out, f.IDENT, int(flight_status >= 4))


@kernel
def _on_ground(capability: int) -> float:
    """Return 1 or 0 if a DF11's or DF17's capability says ground or air, or else NaN."""
    return 5.0 - capability if capability in (4, 5) else math.nan


@kernel
def _read_all_call(out: Record, head: int) -> None:
    """Read a DF11, whose interrogator code is the remainder of its CRC."""
    put(out, f.ON_GROUND, _on_ground(bit_field(head, 6, 3)))
    for shift in range(31, -1, -1):
        head ^= (head >> shift + 24 & 1) * CRC24_GENERATOR << shift
    put(out, f.INTERROGATOR_CODE, head)


@kernel
def _read_squitter(
    out: Record, head: int, data: int, index: Array, tracks: Array, receiver: Point
) -> None:
    """Read a DF17 or DF18, and update its sender's track."""
    # After the format comes a DF17's capability, or a DF18's control field.
    df, control, key = bit_field(head, 1, 5), bit_field(head, 6, 3), out.target % NON_ICAO
    on_ground, link = _on_ground(control) if df == 17 else math.nan, squitter.ADSB
    if df == 18:
        anonymous = int(not is_icao(control, data))
        put(out, f.ANONYMOUS, 1 if anonymous else math.nan)
        address_type = DF18_TYPES[control, anonymous]
        if address_type < 0:
            return
        put(out, f.ADDRESS_TYPE, address_type)
        link = squitter.LINKS[address_type]
        key += NON_ICAO * anonymous + LINK_KEY * link
    type_code = bit_field(data, 1, 5)
    if df == 18 and control == COARSE_TISB:
        code = squitter.read_coarse_tisb(out, data)
    else:
        put(out, f.TYPE_CODE, type_code)
        sender = tracks[find(index, key)].sender
        if not 5 <= type_code <= 22 or type_code == 19:
            if type_code == 31 and bit_field(data, 6, 3) <= 1:
                sender = tracks[tracker.claim_track(index, tracks, key)].sender
                status.read_operational_status(out, data, sender)
            else:
                squitter.read_other(out, data, sender, link)
            put(out, f.ON_GROUND, on_ground)
            return
        code = squitter.read_position(out, data, sender, link)
    if math.isnan(code.lat):
        put(out, f.ON_GROUND, on_ground)
        return
    put(out, f.ON_GROUND, int(code.surface or on_ground == 1))
    track = tracks[tracker.claim_track(index, tracks, key)]
    point = tracker.locate(track, code, get(out, f.ALTITUDE), out.captured_ns * 1e-9, receiver)
    put(out, f.LAT, point.lat)
    put(out, f.LON, point.lon)
    out.trusted = track.pairs >= tracker.TRUSTED_PAIRS and not math.isnan(point.lat)


@kernel
def annotate(
    messages: Array, registers: Array, index: Array, tracks: Array, receiver: Point,
    last_squawks: Array,
) -> None:  # fmt: skip
    """Fill in each message's blank annotations, given its Comm-B register and the tracks' table."""
    for n in range(len(messages)):
        out = messages[n]
        head, data = word_at(out, 0), word_at(out, 4)
        if out.length == MODE_AC_BYTES:
            _read_mode_ac(out, bit_field(head, 1, 16))
            continue
        df, address = bit_field(head, 1, 5), out.target % NON_ICAO
        put(out, f.DF, df)
        put(out, f.ADDRESS, address)
        if df == 11:
            _read_all_call(out, head)
        elif df in (17, 18):
            _read_squitter(out, head, data, index, tracks, receiver)
        else:
            since_surface_s = out.captured_ns * 1e-9 - tracks[find(index, address)].surface_s
            _read_reply(out, head, abs(since_surface_s) < tracker.SURFACE_S)
            if df == 16 and bit_field(data, 1, 8) == ADVISORY_REGISTER:
                read_advisory(out, data)
            elif registers[n]:
                comm_b.read_register(out, data, registers[n])
        out.notable = is_notable(out, last_squawks)


@functools.cache
def _layouts(given: np.dtype[Any]) -> tuple[np.dtype[Any], np.dtype[Any], np.dtype[Any]]:
    """Return a message type's aligned form, its annotated form, and their common leading bytes."""
    columns = [(name, given[name]) for name in given.names or ()]
    plain = given if given == np.dtype(columns, align=True) else np.dtype(columns, align=True)
    annotated: Any = np.dtype([*columns, *ANNOTATIONS], align=True)
    return plain, annotated, np.dtype(f"V{annotated.fields['trusted'][1]}")


def with_blank_annotations(messages: Array) -> Array:
    """Return a copy of the messages that has the columns of ANNOTATIONS too.

    The copy is made as bytes, since NumPy would clear and copy one column at a time.
    """
    count, (plain, annotated, common) = len(messages), _layouts(messages.dtype)
    old, new = np.ascontiguousarray(messages, plain), bytearray(count * annotated.itemsize)
    starts = np.ndarray(count, common, new, 0, annotated.itemsize)
    starts[:] = np.ndarray(count, common, old, 0, plain.itemsize)
    return np.ndarray(count, annotated, new)
