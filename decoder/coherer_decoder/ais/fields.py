"""Parse AIS messages into fields, and into the positions, names and events that central shows."""

from coherer_core.kernels import Array
from coherer_decoder.ais import layouts
from coherer_decoder.ais.applications import APPLICATIONS, SHIP_WEATHER, UNKNOWN
from coherer_decoder.ais.details import details_of
from coherer_decoder.ais.field_types import Fields, Layout, read_layout, six_bit_text
from coherer_decoder.ais.nmea import CHANNELS, sentences
from coherer_decoder.columns import merged
from coherer_decoder.messages import Observation, common_fields, payloads
from coherer_dsp.ais.message_types import (
    BEACON_ACTIVE,
    BEACON_TEST,
    BEACONS,
    SAFETY_TYPES,
    STATIC_TYPES,
)

# In these types a position may be a sensor's, a berth's or a reference station's, not the sender's.
THIRD_PARTY_POSITION_TYPES = (6, 8, 17)
AUXILIARY_CRAFT = 98  # the first two digits of the MMSI
STATE_BITS, STATE_SPARE_BITS = 20, 4  # the communication state at the end of type 26
# Type 21's name and its extension: the first bit and the greatest width of each.
NAME_AT, NAME_BITS, EXTENSION_AT, EXTENSION_BITS = 43, 120, 272, 84
METRES_PER_FOOT = 0.3048
ALL_LAYOUTS = (
    layouts.HEADER,
    *layouts.LAYOUTS.values(),
    *map(layouts.channel_management, (False, True)),
    *(layouts.static_data(part, auxiliary) for part in (0, 1) for auxiliary in (False, True)),
    layouts.binary_message(addressed=True, structured=True),
    *APPLICATIONS.values(),
)
KINDS = merged(
    {"channel": str, "offset_hz": int, "nmea": list},
    *(field.kinds for layout in ALL_LAYOUTS for field in layout),
    {"full_name": str},
)


def _bits(data: bytes, at: int, count: int) -> int:
    """Return `count` bits from bit `at` as a number. Bits past the message's end are 0."""
    return int.from_bytes(data) << at + count >> 8 * len(data) & (1 << count) - 1


def _layout(data: bytes) -> Layout:
    """Return the layout of the fields after the MMSI, for this message's type and variant."""
    match message_type := data[0] >> 2:
        case 6 if len(data) == 9 and (_bits(data, 40, 10), _bits(data, 50, 6)) == (1, 16):
            return layouts.UNADDRESSED_PERSONS
        case 6 | 8:
            at = 72 if message_type == 6 else 40
            key = message_type, _bits(data, at, 10), _bits(data, at + 10, 6)
            is_wmo = key == SHIP_WEATHER and _bits(data, at + 16, 1)
            return layouts.LAYOUTS[message_type] + (
                UNKNOWN if is_wmo else APPLICATIONS.get(key, UNKNOWN)
            )
        case 22:
            return layouts.channel_management(addressed=bool(_bits(data, 139, 1)))
        case 24:
            auxiliary_craft = _bits(data, 8, 30) // 10**7 == AUXILIARY_CRAFT
            return layouts.static_data(_bits(data, 38, 2), auxiliary_craft)
        case 25 | 26:
            return layouts.binary_message(bool(_bits(data, 38, 1)), bool(_bits(data, 39, 1)))
    return layouts.LAYOUTS.get(message_type, ())


def read_fields(data: bytes) -> Fields:
    """Return a message's fields, without those that are "not available" or cut off."""
    layout, message, bits = layouts.HEADER + _layout(data), int.from_bytes(data), 8 * len(data)
    if data[0] >> 2 == 26 and bits >= 40 + (end := STATE_SPARE_BITS + STATE_BITS):
        state = message & (1 << STATE_BITS) - 1
        return read_layout(layout, message >> end, bits - end) | {"radio": state}
    fields = read_layout(layout, message, bits)
    if fields["msg_type"] == 21 and "name" in fields:  # spaces before the extension are kept
        name = min(bits - NAME_AT, NAME_BITS) // 6 * 6
        extension = min(max(bits - EXTENSION_AT, 0), EXTENSION_BITS) // 6 * 6
        code = _bits(data, NAME_AT, name) << extension | _bits(data, EXTENSION_AT, extension)
        fields["full_name"] = six_bit_text(code, name + extension)
    return fields


def event_of(fields: Fields) -> str:
    """Describe the distress or safety event that a message reports, or return an empty string."""
    beacon = BEACONS.get(fields["mmsi"] // 10**6, "")
    if fields["msg_type"] in SAFETY_TYPES:
        return ": ".join(filter(None, (beacon or "safety message", fields.get("text"))))
    if fields.get("status") == BEACON_ACTIVE:
        return f"{beacon or 'distress beacon'} active"
    return f"{beacon} under test" if beacon and fields.get("status") == BEACON_TEST else beacon


def _own_position(fields: Fields) -> tuple[float, float, int | None] | None:
    """Return the sender's own latitude, longitude and altitude in feet, if the message has them."""
    if "lat" not in fields or fields["msg_type"] in THIRD_PARTY_POSITION_TYPES:
        return None
    altitude_ft = round(fields["alt"] / METRES_PER_FOOT) if "alt" in fields else None
    return fields["lat"], fields["lon"], altitude_ft


class FieldParser:
    """Parses AIS messages for the JSON output and for central."""

    def __init__(self, receiver: tuple[float, float] | None = None) -> None:
        """Ignore the receiver's position, since an AIS position needs no reference."""

    def parse(self, messages: Array) -> list[Fields]:
        columns = (messages[name].tolist() for name in ("channel", "offset_hz"))
        return [
            common
            | {"channel": CHANNELS[channel & 1], "offset_hz": round(offset_hz)}
            | {"nmea": sentences(data, channel, common["clock"])}
            | read_fields(data)
            for (data, common), channel, offset_hz in zip(
                common_fields(messages), *columns, strict=True
            )
        ]

    def observations(self, messages: Array) -> list[Observation]:
        found = []
        for data, captured_ns in zip(
            payloads(messages), messages["captured_ns"].tolist(), strict=True
        ):
            fields = read_fields(data)
            name = fields.get("shipname") or fields.get("full_name") or ""
            values = _own_position(fields), name.strip(), event_of(fields)
            details = details_of(fields) if "mmsi" in fields else {}
            if any(values) or (details and fields["msg_type"] in STATIC_TYPES):
                found.append(Observation(f"{fields['mmsi']:09d}", captured_ns, *values, details))
        return found
