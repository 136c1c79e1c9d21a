"""Give Mode S messages their fields."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from coherer_core.kernels import Array, Record, kernel
from coherer_decoder.messages import Observation, common_fields
from coherer_decoder.modes import codes, comm_b, field_list, squitter, status, tracker
from coherer_decoder.modes import legend as f
from coherer_decoder.modes.blocks import ALTITUDES_FT, advisory, bit_field, block_at
from coherer_decoder.modes.codes import EMERGENCY_SQUAWKS, Fields
from coherer_decoder.modes.cpr import Point
from coherer_decoder.modes.decoder import MESSAGE
from coherer_decoder.modes.field_list import get, put
from coherer_decoder.modes.legend import LEGEND
from coherer_decoder.modes.table import find
from coherer_dsp.modes import address as modes_address
from coherer_dsp.modes.address import COARSE_TISB, NON_ICAO
from coherer_dsp.modes.crc import CRC24_GENERATOR

# `trusted` marks a position of a track that two pairs with no message in common agree on.
ANNOTATIONS = [("trusted", "?"), *field_list.columns(f.MOST_FIELDS)]
# By a DF18's control field: the type of an ICAO address, and of any other.
_ADDRESS_TYPES = (
    ("adsb_icao_nt", ""), ("", "adsb_other"), ("tisb_icao", "tisb_trackfile"),
    ("tisb_icao", "tisb_trackfile"), ("", ""), ("", "tisb_other"), ("adsr_icao", "adsr_other"),
    ("", ""),
)  # fmt: skip
ADDRESS_TYPES = np.array([[codes.TYPES.index(t) if t else -1 for t in c] for c in _ADDRESS_TYPES])
LINK_KEY = NON_ICAO << 1  # so that a ground station's reports stay out of the aircraft's own track
MODE_AC_BYTES, LONG_BYTES = 2, 14
MODE_AC_IDENT, MODE_AC_D1 = 0x0080, 0x0001
SQUAWK_ORDER = np.array(codes.SQUAWK_ORDER)
OBSERVED = np.isin(
    np.arange(len(LEGEND.keys)), (f.LAT, f.CALLSIGN, f.EMERGENCY, f.SQUAWK, f.ACAS_ACTIVE)
)

_is_icao = kernel(modes_address.is_icao)


@kernel
def _mode_ac(out: Record, digits: int) -> None:
    """The reply does not say whether its code is a squawk (Mode A) or an altitude (Mode C)."""
    code = 0
    for n in range(12):
        code |= (digits >> 14 - n - n // 3 & 1) << SQUAWK_ORDER[n]
    put(out, f.MODE_AC, 1)
    put(out, f.SQUAWK, code)
    put(out, f.IDENT, digits & MODE_AC_IDENT)
    if not digits & (MODE_AC_IDENT | MODE_AC_D1):  # which Mode C never has
        put(out, f.ALTITUDE, ALTITUDES_FT[code])


@kernel
def _reply(out: Record, head: int, on_surface: bool) -> None:
    df, state, code = bit_field(head, 1, 5), bit_field(head, 6, 3), bit_field(head, 20, 13)
    if df in (5, 21):
        put(out, f.SQUAWK, code)
    else:
        put(out, f.ALTITUDE, ALTITUDES_FT[code])
    air_to_air = df in (0, 16)
    on_ground = state >> 2 if air_to_air else state & 1
    # A transponder with no means to tell always replies that it is airborne.
    if (air_to_air or state <= 3) and (on_ground or not on_surface):
        put(out, f.ON_GROUND, on_ground)
    if air_to_air:
        put(out, f.ACAS_SENSITIVITY, bit_field(head, 9, 3))
    elif state <= 5:  # the other two are not assigned
        put(out, f.ALERT, int(2 <= state <= 4))
        put(out, f.IDENT, int(state >= 4))


@kernel
def _annotate(
    messages: Array, registers: Array, index: Array, tracks: Array, receiver: Point
) -> None:
    for n in range(len(messages)):
        out = messages[n]
        head, block, now_s = block_at(out, 0), block_at(out, 4), out.captured_ns * 1e-9
        if out.length == MODE_AC_BYTES:
            _mode_ac(out, bit_field(head, 1, 16))
            continue
        # After the format come a capability or, in a DF18, a control field.
        df, control, key = bit_field(head, 1, 5), bit_field(head, 6, 3), out.target % NON_ICAO
        put(out, f.DF, df)
        put(out, f.ADDRESS, key)
        if df not in (11, 17, 18):
            _reply(out, head, abs(now_s - tracks[find(index, key)].surface_s) < tracker.SURFACE_S)
            if df == 16 and bit_field(block, 1, 8) == 0x30:
                advisory(out, block)
            elif registers[n]:
                comm_b.read_register(out, block, registers[n])
            continue
        on_ground = 5.0 - control if df != 18 and control in (4, 5) else math.nan
        if df == 11:
            put(out, f.ON_GROUND, on_ground)
            for shift in range(31, -1, -1):
                head ^= (head >> shift + 24 & 1) * CRC24_GENERATOR << shift
            put(out, f.INTERROGATOR_CODE, head)
            continue

        link = squitter.ADSB
        if df == 18:
            anonymous = int(not _is_icao(control, block))
            put(out, f.ANONYMOUS, 1 if anonymous else math.nan)
            kind = ADDRESS_TYPES[control, anonymous]
            if kind < 0:
                continue
            put(out, f.ADDRESS_TYPE, kind)
            link = squitter.LINKS[kind]
            key += NON_ICAO * anonymous + LINK_KEY * link
        type_code = bit_field(block, 1, 5)
        if df == 18 and control == COARSE_TISB:
            code = squitter.coarse(out, block)
        else:
            put(out, f.TYPE_CODE, type_code)
            sender = tracks[find(index, key)].sender
            if not 5 <= type_code <= 22 or type_code == 19:
                if type_code == 31 and bit_field(block, 6, 3) <= 1:
                    sender = tracks[tracker.track_row(index, tracks, key)].sender
                    status.operational_status(out, block, sender)
                else:
                    squitter.other(out, block, sender, link)
                put(out, f.ON_GROUND, on_ground)
                continue
            code = squitter.position(out, block, sender, link)
        if math.isnan(code.lat):
            put(out, f.ON_GROUND, on_ground)
            continue
        put(out, f.ON_GROUND, int(code.surface or on_ground == 1))
        track = tracks[tracker.track_row(index, tracks, key)]
        point = tracker.locate(track, code, get(out, f.ALTITUDE), now_s, receiver)
        put(out, f.LAT, point.lat)
        put(out, f.LON, point.lon)
        out.trusted = track.pairs >= tracker.TRUSTED_PAIRS and not math.isnan(point.lat)


@functools.cache
def _layouts(given: np.dtype[Any]) -> tuple[np.dtype[Any], np.dtype[Any], np.dtype[Any]]:
    """Its aligned form, that with the annotations, and the bytes at their start that they share."""
    columns = [(name, given[name]) for name in given.names or ()]
    plain = given if given == np.dtype(columns, align=True) else np.dtype(columns, align=True)
    annotated: Any = np.dtype([*columns, *ANNOTATIONS], align=True)
    return plain, annotated, np.dtype(f"V{annotated.fields['trusted'][1]}")


def _with_annotations(messages: Array) -> Array:
    """Blank ones. It all goes as bytes, since NumPy would clear and copy a column at a time."""
    count, (plain, layout, shared) = len(messages), _layouts(messages.dtype)
    old, new = np.ascontiguousarray(messages, plain), bytearray(count * layout.itemsize)
    starts = np.ndarray(count, shared, new, 0, layout.itemsize)
    starts[:] = np.ndarray(count, shared, old, 0, plain.itemsize)
    return np.ndarray(count, layout, new)


def messages_of(heard: Sequence[tuple[bytes, int]], now_s: float) -> Array:
    """From each message's bytes and target."""
    messages = np.zeros(len(heard), MESSAGE)
    messages["captured_ns"] = round(now_s * 1e9)
    padded = b"".join(data.ljust(LONG_BYTES, b"\0") for data, _ in heard)
    messages["payload"] = np.frombuffer(padded, np.uint8).reshape(-1, LONG_BYTES)
    messages["length"] = [len(data) for data, _ in heard]
    messages["target"] = [target for _, target in heard]
    return messages


def target_name(fields: Fields) -> str:
    return f"~{fields['address']}" if "anonymous" in fields else fields["address"]


def _event(fields: Fields) -> str:
    if fields.get("emergency", "none") != "none":
        return f"emergency: {fields['emergency'].replace('_', ' ')}"
    if fields.get("squawk") in EMERGENCY_SQUAWKS:
        return f"squawk {fields['squawk']}"
    ended = fields.get("acas_terminated") and fields["acas_advisory"]
    return "collision advisory" if fields.get("acas_active") or ended else ""


class FieldParser:
    def __init__(
        self, receiver: tuple[float, float] | None = None, settings: object = None
    ) -> None:
        self._tracker = tracker.Tracker(receiver)

    def annotate(self, messages: Array) -> Array:
        """The messages, each with its list of fields. Only this step changes the tracks."""
        if "field_count" in (messages.dtype.names or ()):
            return messages
        annotated = _with_annotations(messages)
        _annotate(annotated, comm_b.infer_registers(annotated), *self._tracker.state)
        return annotated

    def parse(self, messages: Array) -> list[Fields]:
        parsed = [common for _, common in common_fields(messages)]
        for fields, items in zip(parsed, LEGEND.items(self.annotate(messages)), strict=True):
            fields.update(items)
        return parsed

    def observations(self, messages: Array) -> list[Observation]:
        messages = self.annotate(messages)
        head, block_start = messages["payload"][:, 0], messages["payload"][:, 4]
        wanted = OBSERVED.take(messages["fields"]).any(axis=1)
        wanted &= messages["length"] != MODE_AC_BYTES
        wanted &= (head >> 3 != 20) | (block_start == 0x30)  # of a DF20, only an advisory
        wanted &= (messages["fields"] != f.NAC_P).all(axis=1)  # nor a target state
        messages, found = messages.compress(wanted), []
        rows = zip(map(dict, LEGEND.items(messages)), messages["captured_ns"].tolist(), strict=True)
        for fields, captured_ns in rows:
            place = (
                (fields["lat"], fields["lon"], fields.get("altitude_ft"))
                if "lat" in fields
                else None
            )
            values = place, fields.get("callsign", ""), _event(fields)
            if any(values):
                found.append(Observation(target_name(fields), captured_ns, *values))
        return found

    def fields(self, data: bytes, target: int, now_s: float) -> Fields:
        """Of one message, without those that all protocols have."""
        message = messages_of([(data, target)], now_s)
        return dict(next(LEGEND.items(self.annotate(message))))
