"""Put into words what an AIS station says of itself. The codes are those of ITU-R M.1371."""

from coherer_decoder.ais.field_types import Fields
from coherer_dsp.ais.message_types import BEACON_ACTIVE, BEACONS, STATUS_TYPES

KINDS_BY_TYPE = {
    **dict.fromkeys((1, 2, 3, 18, 19, 27), "ship"),
    4: "base station", 9: "rescue aircraft", 21: "aid to navigation", 28: "aid to navigation",
}  # fmt: skip
# An MMSI of these forms has a country's three digits, 2xx to 7xx, after its prefix. The form
# outranks the type of a message, since a helicopter may carry a ship's transponder.
KINDS_BY_MMSI = (
    (range(111_200_000, 111_800_000), "rescue aircraft"),
    (range(992_000_000, 998_000_000), "aid to navigation"),
    (range(2_000_000, 8_000_000), "base station"),
)
STATUSES = {
    0: "under way", 1: "at anchor", 2: "not under command", 3: "restricted in manoeuvring",
    4: "constrained by its draught", 5: "moored", 6: "aground", 7: "fishing", 8: "under sail",
    11: "towing astern", 12: "pushing or towing alongside", BEACON_ACTIVE: "beacon active",
}  # fmt: skip
SHIP_TYPES = {
    30: "fishing", 31: "towing", 32: "towing", 33: "dredging", 34: "diving", 35: "military",
    36: "sailing", 37: "pleasure craft", 50: "pilot", 51: "search and rescue", 52: "tug",
    53: "port tender", 54: "anti-pollution", 55: "law enforcement", 58: "medical transport",
}  # fmt: skip
SHIP_TYPES_BY_TENS = {
    2: "wing in ground", 4: "high-speed craft", 6: "passenger", 7: "cargo", 8: "tanker",
}  # fmt: skip


def _kind(mmsi: int, message_type: int) -> str | None:
    if mmsi // 10**6 in BEACONS:
        return "distress beacon"
    for numbers, kind in KINDS_BY_MMSI:
        if mmsi in numbers:
            return kind
    return KINDS_BY_TYPE.get(message_type)


def details_of(fields: Fields) -> dict[str, str]:
    """Return the details that a message gives of its sender. An empty text withdraws a detail."""
    message_type, details = fields["msg_type"], {}
    if kind := _kind(fields["mmsi"], message_type):
        details["kind"] = kind
    if message_type in STATUS_TYPES:
        details["status"] = STATUSES.get(fields.get("status", -1), "")
    elif message_type in (5, 19, 24):
        details |= {name: str(fields[name]) for name in ("callsign", "imo") if name in fields}
        if code := fields.get("ship_type"):
            details["type"] = SHIP_TYPES.get(code) or SHIP_TYPES_BY_TENS.get(code // 10, "")
        if length_m := fields.get("to_bow", 0) + fields.get("to_stern", 0):
            details["size"] = f"{length_m} by {fields['to_port'] + fields['to_starboard']} m"
        if "dte" in fields and message_type == 5:  # This last field shows that none is cut off.
            details["destination"] = fields.get("destination", "")
            details["draught"] = f"{fields['draught']:g} m" if "draught" in fields else ""
    return details
