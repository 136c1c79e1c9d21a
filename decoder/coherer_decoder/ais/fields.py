"""Give AIS messages their fields, and derive what central shows from them."""

from coherer_core.kernels import Array
from coherer_decoder.ais import layouts
from coherer_decoder.ais.applications import APPLICATIONS, SHIP_WEATHER, UNKNOWN
from coherer_decoder.ais.field_types import Fields, Layout, read_layout, six_bit_text
from coherer_decoder.ais.nmea import CHANNELS, sentences
from coherer_decoder.messages import Observation, common_fields, payloads

BEACONS = {970: "rescue transmitter", 972: "man overboard", 974: "EPIRB"}  # by the MMSI's start
BEACON_ACTIVE, BEACON_TEST = 14, 15  # as a navigational status
SAFETY_TYPES = (12, 14)
OTHERS_POSITION_TYPES = (6, 8, 17)  # whose position is a sensor's, a berth's or a reference's
AUXILIARY_CRAFT = 98  # the MMSI's start
STATE_BITS, STATE_SPARE_BITS = 20, 4  # that end type 26
METRES_PER_FOOT = 0.3048


def _bits(data: bytes, at: int, count: int) -> int:
    """Bits past the message's end are 0."""
    return int.from_bytes(data) << at + count >> 8 * len(data) & (1 << count) - 1


def _layout(data: bytes) -> Layout:
    """The fields after the MMSI, in the form that this message has."""
    match kind := data[0] >> 2:
        case 6 if len(data) == 9 and (_bits(data, 40, 10), _bits(data, 50, 6)) == (1, 16):
            return layouts.UNADDRESSED_PERSONS
        case 6 | 8:
            at = 72 if kind == 6 else 40
            key = kind, _bits(data, at, 10), _bits(data, at + 10, 6)
            is_wmo = key == SHIP_WEATHER and _bits(data, at + 16, 1)
            return layouts.LAYOUTS[kind] + (UNKNOWN if is_wmo else APPLICATIONS.get(key, UNKNOWN))
        case 22:
            return layouts.channel_management(addressed=bool(_bits(data, 139, 1)))
        case 24:
            auxiliary_craft = _bits(data, 8, 30) // 10**7 == AUXILIARY_CRAFT
            return layouts.static_data(_bits(data, 38, 2), auxiliary_craft)
        case 25 | 26:
            return layouts.binary_message(bool(_bits(data, 38, 1)), bool(_bits(data, 39, 1)))
    return layouts.LAYOUTS.get(kind, ())


def read_fields(data: bytes) -> Fields:
    """A field is left out if it is "not available", or if the message is too short to hold it."""
    layout, message, bits = layouts.HEADER + _layout(data), int.from_bytes(data), 8 * len(data)
    if data[0] >> 2 == 26 and bits >= 40 + (end := STATE_SPARE_BITS + STATE_BITS):
        state = message & (1 << STATE_BITS) - 1
        return read_layout(layout, message >> end, bits - end) | {"radio": state}
    fields = read_layout(layout, message, bits)
    if fields["msg_type"] == 21 and "name" in fields:  # spaces before the extension are kept
        name = min(bits - 43, 120) // 6 * 6
        extension = min(max(bits - 272, 0), 84) // 6 * 6
        code = _bits(data, 43, name) << extension | _bits(data, 272, extension)
        fields["full_name"] = six_bit_text(code, name + extension)
    return fields


def _event(fields: Fields) -> str:
    beacon = BEACONS.get(fields["mmsi"] // 10**6, "")
    if fields["msg_type"] in SAFETY_TYPES:
        return ": ".join(filter(None, (beacon or "safety message", fields.get("text"))))
    if fields.get("status") == BEACON_ACTIVE:
        return f"{beacon or 'distress beacon'} active"
    return f"{beacon} under test" if beacon and fields.get("status") == BEACON_TEST else beacon


def _place(fields: Fields) -> tuple[float, float, int | None] | None:
    if "lat" not in fields or fields["msg_type"] in OTHERS_POSITION_TYPES:
        return None
    altitude_ft = round(fields["alt"] / METRES_PER_FOOT) if "alt" in fields else None
    return fields["lat"], fields["lon"], altitude_ft


class FieldParser:
    def __init__(self, receiver: tuple[float, float] | None = None) -> None:
        """An AIS position is whole, so the receiver's is not needed."""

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
            values = _place(fields), name.strip(), _event(fields)
            if any(values):
                found.append(Observation(f"{fields['mmsi']:09d}", captured_ns, *values))
        return found
