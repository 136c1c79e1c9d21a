"""Track the ships and other AIS stations in range, and make the files that the page reads."""

import math
from dataclasses import dataclass, field
from typing import Any

from coherer_core.kernels import Array
from coherer_decoder.ais.details import details_of
from coherer_decoder.ais.field_types import Fields
from coherer_decoder.ais.fields import THIRD_PARTY_POSITION_TYPES, event_of, read_fields
from coherer_decoder.messages import payloads
from coherer_dsp.ais.message_types import BEACON_ACTIVE
from coherer_node.protocols.tracker import Tracker

STALE_S = 600.0  # A moored ship reports every 3 minutes, so this lets it miss two reports.
MAX_SHIPS = 4096  # A full map forgets the station that has been silent longest.
EARTH_RADIUS_M = 6_371_000
MOTION_FIELDS = ("lat", "lon", "speed", "course", "heading", "alt")  # A report replaces them all.
STATIC_FIELDS = ("shipname", "callsign", "ship_type", "destination", "status")


def distance_m(here: tuple[float, float], there: tuple[float, float]) -> float:
    """Return the great-circle distance between two positions, by the haversine formula."""
    lat0, lon0, lat1, lon1 = map(math.radians, (*here, *there))
    across = math.cos(lat0) * math.cos(lat1) * math.sin((lon1 - lon0) / 2) ** 2
    haversine = math.sin((lat1 - lat0) / 2) ** 2 + across
    return 2 * EARTH_RADIUS_M * math.asin(math.sqrt(min(haversine, 1)))


@dataclass
class Ship:
    static_data: Fields = field(default_factory=dict)
    details: dict[str, str] = field(default_factory=lambda: {"kind": "ship"})
    emergency: str = ""
    motion: Fields = field(default_factory=dict)
    received_s: float = 0.0
    position_s: float = -math.inf
    messages: int = 0

    def entry(self, mmsi: int, now_s: float) -> Fields:
        """Return the station's entry in ships.json. A stale position is left out."""
        age_s = now_s - self.position_s
        motion = self.motion | {"seen_pos": round(age_s, 1)} if age_s < STALE_S else {}
        reception = {"messages": self.messages, "seen": round(now_s - self.received_s, 1)}
        words = {"kind": self.details["kind"], "details": self.details, "emergency": self.emergency}
        return {"mmsi": mmsi, **words, **self.static_data, **motion, **reception}


class ShipMap(Tracker):
    """The last reported position and static data of each AIS station."""

    def __init__(self, receiver: tuple[float, float] | None, refresh_s: float) -> None:
        super().__init__(receiver, refresh_s)
        self._ships: dict[int, Ship] = {}  # in order of their latest messages
        self._messages, self._range_m = 0, 0.0

    def update(self, messages: Array, now_s: float, remote: bool = False) -> None:
        self._messages += len(messages)
        for fields in map(read_fields, payloads(messages)):
            if "mmsi" in fields:
                self._update_ship(fields, now_s, remote)

    def _update_ship(self, fields: Fields, now_s: float, remote: bool) -> None:
        ship = self._ships[fields["mmsi"]] = self._ships.pop(fields["mmsi"], Ship())
        if len(self._ships) > MAX_SHIPS:
            del self._ships[next(iter(self._ships))]
        ship.received_s, ship.messages = now_s, ship.messages + 1
        if fields["msg_type"] in THIRD_PARTY_POSITION_TYPES:
            return
        ship.static_data |= {name: fields[name] for name in STATIC_FIELDS if name in fields}
        if "full_name" in fields:
            ship.static_data["shipname"] = fields["full_name"]
        ship.details |= details_of(fields)
        if "status" in fields:
            ship.emergency = event_of(fields) if fields["status"] == BEACON_ACTIVE else ""
        if "lat" in fields and "lon" in fields:
            ship.motion = {name: fields[name] for name in MOTION_FIELDS if name in fields}
            ship.position_s = now_s
            # A repeated message says nothing about this receiver's range.
            if self.receiver and not (remote or fields["repeat"]):
                range_m = distance_m(self.receiver, (fields["lat"], fields["lon"]))
                self._range_m = max(self._range_m, range_m)

    def files(self, now_s: float, wall_s: float) -> dict[str, Any]:
        self._ships = {
            m: ship for m, ship in self._ships.items() if now_s - ship.received_s < STALE_S
        }
        ships = [ship.entry(mmsi, now_s) for mmsi, ship in self._ships.items()]
        place = dict(zip(("lat", "lon"), self.receiver or (), strict=False))
        return {
            "receiver.json": {"refresh": round(1000 * self.refresh_s), **place},
            "ships.json": {"now": round(wall_s, 3), "messages": self._messages, "ships": ships},
        }

    def take_range_m(self) -> float:
        range_m, self._range_m = self._range_m, 0.0
        return range_m
