"""Give Mode S messages their fields."""

import numpy as np

from coherer_decoder.messages import Observation, common_fields
from coherer_decoder.modes import codes, comm_b, squitter
from coherer_decoder.modes.codes import EMERGENCY_SQUAWKS, Fields, bit_field
from coherer_decoder.modes.cpr import Point
from coherer_decoder.modes.status import Sender
from coherer_decoder.modes.tracker import MAX_TRACKS, Tracker
from coherer_queues.coding.crc import crc24_remainder
from coherer_queues.coding.modes_address import COARSE_TISB, NON_ICAO, is_icao
from coherer_queues.kernels import Array

ON_GROUND_BY_STATUS = {0: False, 1: True, 2: False, 3: True}
ON_GROUND_BY_CAPABILITY = {4: True, 5: False}
# By a DF18's control field: the type of an ICAO address, and of any other.
ADDRESS_TYPES = {
    0: ("adsb_icao_nt", ""),
    1: ("", "adsb_other"),
    2: ("tisb_icao", "tisb_trackfile"),
    3: ("tisb_icao", "tisb_trackfile"),
    5: ("", "tisb_other"),
    6: ("adsr_icao", "adsr_other"),
}
NEW_SENDERS = {link: Sender(link) for link in ("adsb", "adsr", "tisb")}
# Added to a target, so that a ground station's reports stay out of the aircraft's own track.
LINK_KEYS = {"adsb": 0, "adsr": NON_ICAO << 1, "tisb": NON_ICAO << 2}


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
        self._tracker = Tracker(Point(*receiver) if receiver else None)
        self._senders: dict[int, Sender] = {}  # heard longest ago first

    def parse(self, messages: Array) -> list[Fields]:
        columns = (messages[name].tolist() for name in ("target", "code_unsure"))
        return [
            common | self.fields(data, target, common["captured_ns"] * 1e-9, code_unsure)
            for (data, common), target, code_unsure in zip(
                common_fields(messages), *columns, strict=True
            )
        ]

    def observations(self, messages: Array) -> list[Observation]:
        head, block_start = messages["payload"][:, 0], messages["payload"][:, 4]
        df = head >> 3
        squitters = np.isin(df, (17, 18)) & ~np.isin(block_start >> 3, (19, 29, 31))
        squitters |= head == 18 << 3 | COARSE_TISB
        worth_reading = squitters | np.isin(df, (5, 21)) | ((df >= 16) & (block_start == 0x30))
        found = []
        for fields in self.parse(messages.compress(worth_reading)):
            place = (
                (fields["lat"], fields["lon"], fields.get("altitude_ft"))
                if "lat" in fields
                else None
            )
            values = place, fields.get("callsign", ""), _event(fields)
            if any(values):
                found.append(Observation(target_name(fields), fields["captured_ns"], *values))
        return found

    def fields(self, data: bytes, target: int, now_s: float, code_unsure: bool = False) -> Fields:
        head, block = int.from_bytes(data[:7]), int.from_bytes(data[4:11])
        df, status, address = bit_field(head, 1, 5), bit_field(head, 6, 3), target % NON_ICAO
        fields: Fields = {"df": df, "address": f"{address:06x}"}
        if df == 11:
            fields["on_ground"] = ON_GROUND_BY_CAPABILITY.get(status)
            if not code_unsure:
                fields["interrogator_code"] = crc24_remainder(head)
        elif df == 17:
            fields |= self._squitter(block, address, "adsb", now_s)
            if status == 4 or "on_ground" not in fields:
                fields["on_ground"] = ON_GROUND_BY_CAPABILITY.get(status)
        elif df == 18:
            fields |= self._non_transponder(status, block, address, now_s)
        else:
            fields |= _reply(data, head, block)
            # A transponder with no means to tell always replies that it is airborne.
            if fields["on_ground"] is False and self._tracker.on_surface(address, now_s):
                del fields["on_ground"]
        return {name: value for name, value in fields.items() if value is not None}

    def _non_transponder(self, control: int, block: int, address: int, now_s: float) -> Fields:
        anonymous = not is_icao(control, block)
        fields: Fields = {"anonymous": anonymous or None}
        if control in ADDRESS_TYPES:
            kind = fields["address_type"] = ADDRESS_TYPES[control][anonymous]
            target = address | NON_ICAO * anonymous
            fields |= self._squitter(block, target, kind[:4], now_s, control == COARSE_TISB)
        return fields

    def _squitter(
        self, block: int, target: int, link: str, now_s: float, coarse: bool = False
    ) -> Fields:
        key = target | LINK_KEYS[link]
        sender = self._senders.get(key, NEW_SENDERS[link])
        fields, code = (
            squitter.coarse(block)
            if coarse
            else (squitter.fields(block, sender), squitter.position_code(block))
        )
        if "adsb_version" in fields:
            self._senders[key] = self._senders.pop(key, sender).after(block)
            if len(self._senders) > MAX_TRACKS:
                del self._senders[next(iter(self._senders))]
        if code:
            fields["on_ground"] = code.surface
            if point := self._tracker.locate(key, code, fields.get("altitude_ft"), now_s):
                fields |= {"lat": round(point.lat, 6), "lon": round(point.lon, 6)}
        return fields


def _reply(data: bytes, head: int, block: int) -> Fields:
    df, status, code = bit_field(head, 1, 5), bit_field(head, 6, 3), bit_field(head, 20, 13)
    fields: Fields = (
        {"squawk": codes.squawk(code)}
        if df in (5, 21)
        else {"altitude_ft": codes.altitude_ft(code)}
    )
    if df in (0, 16):
        fields["on_ground"] = bool(bit_field(head, 6, 1))
        fields["acas_sensitivity"] = bit_field(head, 9, 3)
    else:
        fields["on_ground"] = ON_GROUND_BY_STATUS.get(status)
        if status <= 5:  # the other two are not assigned
            fields |= {"alert": status in (2, 3, 4), "ident": status in (4, 5)}
    if df == 16 and bit_field(block, 1, 8) == 0x30:
        fields |= codes.advisory(block)
    elif df in (20, 21):
        fields |= comm_b.fields(data.hex(), block)
    return fields
