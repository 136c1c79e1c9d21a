"""The kernels that keep each aircraft's state for the map, and list it for aircraft.json.

An aircraft has a slot for each of tar1090's keys, which holds a value, its time and its source.
"""

import math
from typing import Any

import numpy as np

from coherer_core.kernels import Array, Record, kernel, record
from coherer_decoder.modes import codes, field_list
from coherer_decoder.modes import field_numbers as f
from coherer_decoder.modes.cpr import Point, bearing_deg, distance_nm
from coherer_decoder.modes.field_list import Converter, Schema, cached, get, one_of, put, rounded
from coherer_decoder.modes.lru_table import claim
from coherer_decoder.modes.squitter import LINKS
from coherer_decoder.modes.status import ACAS
from coherer_dsp.modes.address import NON_ICAO
from coherer_node.modes import outline

OWN, REMOTE, MLAT = range(3)  # A message's origin: this node, another, or multilateration.
# The sources of a value, from the least trusted to the most. A reply's address is in its parity,
# so an error can give the reply to another aircraft.
BY_MLAT, BY_REPLY, BY_ALL_CALL, BY_TISB, BY_ADSR, BY_ADSB = range(6)
STALE_S = 60.0  # A value, or an aircraft, is shown for this long after it was received.
PREFER_S = 15.0  # For this long, a value is not replaced from a less trusted source.
PREFER_LONGER_S = {"lat": 30.0, "lon": 30.0, "flight": STALE_S, "type": STALE_S}
MIN_MESSAGES = 2  # One message may have a wrong address, so it does not put an aircraft on the map.
LEVEL_MESSAGES = 8  # As in readsb, an aircraft's level is the mean power of this many messages.
NO_INTEGRITY = (18, 22)  # the type codes of positions whose integrity is unknown

TAR1090_KEYS = {
    f.CALLSIGN: "flight", f.ALTITUDE: "alt_baro", f.GNSS_ALTITUDE: "alt_geom",
    f.GROUND_SPEED: "gs", f.WHOLE_GROUND_SPEED: "gs", f.INDICATED_AIRSPEED: "ias",
    f.TRUE_AIRSPEED: "tas", f.MACH: "mach", f.TRACK: "track", f.TRACK_RATE: "track_rate",
    f.ROLL: "roll", f.MAGNETIC_HEADING: "mag_heading", f.TRUE_HEADING: "true_heading",
    f.BARO_RATE: "baro_rate", f.GNSS_RATE: "geom_rate", f.INERTIAL_RATE: "geom_rate",
    f.SQUAWK: "squawk", f.EMERGENCY: "emergency", f.CATEGORY: "category",
    f.BARO_SETTING: "nav_qnh", f.SELECTED_ALTITUDE: "nav_altitude_mcp",
    f.FMS_ALTITUDE: "nav_altitude_fms", f.SELECTED_HEADING: "nav_heading",
    f.WHOLE_SELECTED_HEADING: "nav_heading", f.SELECTED_TRACK: "nav_heading",
    f.MODES: "nav_modes", f.LAT: "lat", f.LON: "lon", f.NIC: "nic", f.RADIUS: "rc",
    f.ADSB_VERSION: "version", f.NIC_BARO: "nic_baro", f.NAC_P: "nac_p", f.NAC_V: "nac_v",
    f.SIL: "sil", f.SIL_TYPE: "sil_type", f.GVA: "gva", f.SDA: "sda", f.ALERT: "alert",
    f.IDENT: "spi", f.GNSS_MINUS_BARO: "geom_delta",
}  # fmt: skip
# The named values that tar1090 spells differently.
TAR1090_VALUES = {
    "medical": "lifeguard", "minimum_fuel": "minfuel", "no_communication": "nordo",
    "unlawful_interference": "unlawful", "altitude_hold": "althold", "per_hour": "perhour",
    "per_sample": "persample",
}  # fmt: skip


def _tar1090_values(words: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(TAR1090_VALUES.get(word, word) for word in words)


def _modes(flags: int) -> list[str]:
    return codes.set_flags(_tar1090_values(codes.MODES), flags) + (["tcas"] if flags & ACAS else [])


# The fields whose form in aircraft.json differs from their form in a message.
CONVERTERS: dict[int, Converter] = {
    f.CALLSIGN: cached(lambda characters: codes.callsign(characters).ljust(8)),
    f.EMERGENCY: one_of(_tar1090_values(codes.EMERGENCIES)),
    f.SIL_TYPE: one_of(_tar1090_values(codes.SIL_TYPES)),
    f.MODES: cached(_modes),
    f.RADIUS: math.ceil,
    f.ALERT: int,
    f.IDENT: int,
}

# The key of each slot. The slots before FIRST_SHOWN are only used to derive other values.
KEYS = tuple(dict.fromkeys(("type", "on_ground", "geom_delta", *TAR1090_KEYS.values(), "rssi")))
TYPE, ON_GROUND, GEOM_DELTA, FIRST_SHOWN = range(4)
ALT_BARO, ALT_GEOM, LAT, LON, RSSI = map(KEYS.index, ("alt_baro", "alt_geom", "lat", "lon", "rssi"))
AIRBORNE_ONLY = (ALT_BARO, ALT_GEOM, GEOM_DELTA, KEYS.index("baro_rate"), KEYS.index("geom_rate"))
# The slot of each of a message's fields, or -1.
SLOTS = np.array(
    [KEYS.index(TAR1090_KEYS[n]) if n in TAR1090_KEYS else -1 for n in range(len(f.SCHEMA.keys))]
)
SLOT_COUNT = len(KEYS)
PREFERRED_S = np.array([PREFER_LONGER_S.get(key, PREFER_S) for key in KEYS])
ADSB_ICAO, ADSB_OTHER, MODE_S, MLAT_TYPE = map(
    codes.ADDRESS_TYPES.index, ("adsb_icao", "adsb_other", "mode_s", "mlat")
)

# The fields of an entry of aircraft.json. A message's fields keep their numbers, and more follow.
ENTRY_SCHEMA = Schema()
for _field, _converter in enumerate(f.SCHEMA.converters):
    ENTRY_SCHEMA.add(TAR1090_KEYS.get(_field, ""), CONVERTERS.get(_field, _converter))
_keys = cached(lambda slots: [key for slot, key in enumerate(KEYS) if slots >> slot & 1])
HEX = ENTRY_SCHEMA.add("hex", cached(lambda key: f"{'~' * (key >= NON_ICAO)}{key % NON_ICAO:06x}"))
TYPE_FIELD = ENTRY_SCHEMA.add("type", one_of(codes.ADDRESS_TYPES))
GROUND = ENTRY_SCHEMA.add("alt_baro", lambda _: "ground")
LEVEL, SEEN, SEEN_POS, DISTANCE, DIRECTION = (
    ENTRY_SCHEMA.add(key, float) for key in ("rssi", "seen", "seen_pos", "r_dst", "r_dir")
)
MLAT_KEYS, TISB_KEYS = ENTRY_SCHEMA.add("mlat", _keys), ENTRY_SCHEMA.add("tisb", _keys)
MESSAGES = ENTRY_SCHEMA.add("messages", int)
ENTRY = np.dtype(field_list.columns(len(set(ENTRY_SCHEMA.keys))), align=True)


def blank_aircraft() -> Array:
    """Return the record of a new aircraft. Each of its slots is empty, and so infinitely old."""
    slots = {"value": "f8", "at_s": "f8", "source": "i1", "field": "i1"}
    columns: list[Any] = [(name, kind, SLOT_COUNT) for name, kind in slots.items()]
    columns += [("target", "i8"), ("received_s", "f8"), ("messages", "i8")]
    columns += [("powers", "f8", LEVEL_MESSAGES), ("power_count", "i8")]
    aircraft = np.zeros(1, np.dtype(columns, align=True))
    aircraft["value"], aircraft["at_s"] = math.nan, -math.inf
    return aircraft


def new_totals() -> Record:
    return record(
        by_df=("i8", (3, 32)), tracks="i8", single_message_tracks="i8",
        airborne_positions="i8", surface_positions="i8", range_nm="f8",
    )  # fmt: skip


@kernel
def _update_slot(
    aircraft: Record, slot: int, field: int, value: float, now_s: float, source: int
) -> None:
    """Store a value, unless the slot holds a recent value from a more trusted source."""
    if source >= aircraft.source[slot] or now_s - aircraft.at_s[slot] >= PREFERRED_S[slot]:
        aircraft.value[slot], aircraft.field[slot] = value, field
        aircraft.at_s[slot], aircraft.source[slot] = now_s, source


@kernel
def _update_level(aircraft: Record, level: float, now_s: float, origin: int) -> None:
    """Add a message to the mean power. This node's messages are preferred to other receivers'."""
    source = BY_ALL_CALL if origin == OWN else BY_REPLY
    is_recent = now_s - aircraft.at_s[RSSI] < PREFER_S
    if is_recent and source < aircraft.source[RSSI]:
        return
    if not is_recent or source != aircraft.source[RSSI]:
        aircraft.power_count = 0
    aircraft.powers[aircraft.power_count % LEVEL_MESSAGES] = level * level
    aircraft.power_count += 1
    count, total = min(aircraft.power_count, LEVEL_MESSAGES), 1e-24
    for n in range(count):
        total += aircraft.powers[n]
    _update_slot(aircraft, RSSI, LEVEL, rounded(10 * math.log10(total / count), 10), now_s, source)


@kernel
def apply_messages(
    messages: Array, now_s: float, origin: int, index: Array, rows: Array, totals: Record,
    receiver: Point, farthest: Array,
) -> None:  # fmt: skip
    """Apply annotated messages to the table of aircraft, the totals and the range outline."""
    for n in range(len(messages)):
        message = messages[n]
        if message.fields[0] != f.DF:  # A Mode A/C reply names no aircraft.
            continue
        df, anonymous = int(message.values[0]), get(message, f.ANONYMOUS) == 1
        totals.by_df[origin, df] += 1
        address_type = (
            get(message, f.ADDRESS_TYPE) if df == 18 else ADSB_ICAO if df == 17 else MODE_S
        )
        if math.isnan(address_type):  # This DF18 is a management message, or is reserved.
            continue
        if origin == MLAT:
            source, address_type = BY_MLAT, ADSB_OTHER if anonymous else MODE_S
        elif address_type == MODE_S:
            source = BY_ALL_CALL if df == 11 else BY_REPLY
        else:
            source = BY_ADSB - LINKS[int(address_type)]

        target = message.target % NON_ICAO + NON_ICAO * anonymous
        row, new = claim(index, target)
        if new:
            rows[row] = rows[0]
            totals.tracks += 1
        aircraft = rows[row]
        aircraft.target, aircraft.received_s = target, now_s
        aircraft.messages += 1
        _update_slot(aircraft, TYPE, TYPE_FIELD, address_type, now_s, source)
        if origin != MLAT and message.level > 0:
            _update_level(aircraft, message.level, now_s, origin)

        on_ground, type_code = get(message, f.ON_GROUND), get(message, f.TYPE_CODE)
        if not math.isnan(on_ground):
            # Some transponders' capability says "airborne" while they send surface positions.
            sure = on_ground == 1 or 5 <= type_code <= 22  # positions and velocities
            was, trust = aircraft.value[ON_GROUND], source if sure else min(source, BY_ALL_CALL)
            _update_slot(aircraft, ON_GROUND, GROUND, on_ground, now_s, trust)
            if aircraft.value[ON_GROUND] > was:  # The aircraft has landed.
                for slot in AIRBORNE_ONLY:
                    aircraft.at_s[slot] = -math.inf
        for k in range(message.field_count):
            field = message.fields[k]
            if SLOTS[field] >= 0:
                _update_slot(aircraft, SLOTS[field], field, message.values[k], now_s, source)

        point = Point(get(message, f.LAT), get(message, f.LON))
        if origin != MLAT and not math.isnan(point.lat):
            surface = 5 <= type_code <= 8
            totals.surface_positions += surface
            totals.airborne_positions += not surface
            direct = origin == OWN and source == BY_ADSB and not math.isnan(receiver.lat)
            if direct and message.trusted and type_code not in NO_INTEGRITY:
                feet = get(message, f.GNSS_ALTITUDE if type_code >= 20 else f.ALTITUDE)
                range_nm = outline.extend(farthest, receiver, point, feet)
                totals.range_nm = max(totals.range_nm, range_nm)


@kernel
def fill_entries(rows: Array, chosen: Array, now_s: float, receiver: Point, entries: Array) -> None:
    """Fill an ENTRY of aircraft.json for each of the `chosen` rows."""
    for n in range(len(chosen)):
        aircraft, entry = rows[chosen[n]], entries[n]
        value, at_s = aircraft.value, aircraft.at_s
        on_ground = now_s - at_s[ON_GROUND] < STALE_S and value[ON_GROUND] == 1
        has_position = now_s - at_s[LAT] < STALE_S
        derive_geom = (
            not on_ground
            and now_s - min(at_s[ALT_BARO], at_s[GEOM_DELTA]) < STALE_S
            and (now_s - at_s[ALT_GEOM] >= STALE_S or at_s[ALT_BARO] - at_s[ALT_GEOM] > PREFER_S)
        )
        put(entry, HEX, float(aircraft.target))
        put(
            entry,
            TYPE_FIELD,
            MLAT_TYPE if has_position and aircraft.source[LAT] == BY_MLAT else value[TYPE],
        )
        by_mlat = by_tisb = 0
        for slot in range(FIRST_SHOWN, SLOT_COUNT):
            from_slot = ON_GROUND if slot == ALT_BARO and on_ground else slot
            if slot == ALT_GEOM and derive_geom:
                from_slot = ALT_BARO
                put(entry, f.GNSS_ALTITUDE, value[ALT_BARO] + value[GEOM_DELTA])
            elif now_s - at_s[from_slot] < STALE_S:
                put(entry, aircraft.field[from_slot], value[from_slot])
            else:
                continue
            by_mlat |= (aircraft.source[from_slot] == BY_MLAT) << slot
            by_tisb |= (aircraft.source[from_slot] == BY_TISB) << slot
        if has_position:
            point = Point(value[LAT], value[LON])
            put(entry, SEEN_POS, rounded(now_s - at_s[LAT], 10))
            put(entry, DISTANCE, rounded(distance_nm(receiver, point), 1000))
            put(entry, DIRECTION, rounded(bearing_deg(receiver, point), 10))
        put(entry, MLAT_KEYS, float(by_mlat))
        put(entry, TISB_KEYS, float(by_tisb))
        put(entry, MESSAGES, float(aircraft.messages))
        put(entry, SEEN, rounded(now_s - aircraft.received_s, 10))
