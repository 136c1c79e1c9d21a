"""The ships and other AIS stations in range, as the files that the node's page reads."""

import math
from dataclasses import dataclass, field
from typing import Any

from coherer_core.kernels import Array
from coherer_decoder.ais.field_types import Fields
from coherer_decoder.ais.fields import OTHERS_POSITION_TYPES, read_fields
from coherer_decoder.messages import payloads
from coherer_node.protocols.tracker import Tracker

STALE_S = 600.0  # a moored ship reports every 3 minutes, so it may miss two reports
MAX_SHIPS = 4096
EARTH_RADIUS_M = 6_371_000
KINDS = {4: "base station", 9: "aircraft", 21: "aid to navigation", 28: "aid to navigation"}
MOTION = ("lat", "lon", "speed", "course", "heading")  # which a position report replaces together
PARTICULARS = ("shipname", "callsign", "ship_type", "destination", "status")


def distance_m(here: tuple[float, float], there: tuple[float, float]) -> float:
    """Along the great circle, by the haversine formula."""
    lat0, lon0, lat1, lon1 = map(math.radians, (*here, *there))
    across = math.cos(lat0) * math.cos(lat1) * math.sin((lon1 - lon0) / 2) ** 2
    haversine = math.sin((lat1 - lat0) / 2) ** 2 + across
    return 2 * EARTH_RADIUS_M * math.asin(math.sqrt(min(haversine, 1)))


@dataclass
class Ship:
    particulars: Fields = field(default_factory=dict)
    motion: Fields = field(default_factory=dict)
    heard_s: float = 0.0
    placed_s: float = -math.inf
    messages: int = 0

    def shown(self, mmsi: int, now_s: float) -> Fields:
        age_s = now_s - self.placed_s
        motion = self.motion | {"seen_pos": round(age_s, 1)} if age_s < STALE_S else {}
        heard = {"messages": self.messages, "seen": round(now_s - self.heard_s, 1)}
        return {"mmsi": mmsi, "kind": "ship", **self.particulars, **motion, **heard}


class ShipMap(Tracker):
    """The last reported position and particulars of each AIS station."""

    def __init__(self, receiver: tuple[float, float] | None, refresh_s: float) -> None:
        super().__init__(receiver, refresh_s)
        self._ships: dict[int, Ship] = {}  # heard longest ago first
        self._messages, self._range_m = 0, 0.0

    def update(self, messages: Array, now_s: float, remote: bool = False) -> None:
        self._messages += len(messages)
        for fields in map(read_fields, payloads(messages)):
            if "mmsi" in fields:
                self._hear(fields, now_s, remote)

    def _hear(self, fields: Fields, now_s: float, remote: bool) -> None:
        ship = self._ships[fields["mmsi"]] = self._ships.pop(fields["mmsi"], Ship())
        if len(self._ships) > MAX_SHIPS:
            del self._ships[next(iter(self._ships))]
        ship.heard_s, ship.messages = now_s, ship.messages + 1
        if fields["msg_type"] in OTHERS_POSITION_TYPES:
            return
        ship.particulars |= {name: fields[name] for name in PARTICULARS if name in fields}
        if "full_name" in fields:
            ship.particulars["shipname"] = fields["full_name"]
        if kind := KINDS.get(fields["msg_type"]):
            ship.particulars["kind"] = kind
        if "lat" in fields and "lon" in fields:
            ship.motion = {name: fields[name] for name in MOTION if name in fields}
            ship.placed_s = now_s
            if self.receiver and not (remote or fields["repeat"]):  # a repeater's range is not ours
                range_m = distance_m(self.receiver, (fields["lat"], fields["lon"]))
                self._range_m = max(self._range_m, range_m)

    def files(self, now_s: float, wall_s: float) -> dict[str, Any]:
        self._ships = {m: ship for m, ship in self._ships.items() if now_s - ship.heard_s < STALE_S}
        ships = [ship.shown(mmsi, now_s) for mmsi, ship in self._ships.items()]
        place = dict(zip(("lat", "lon"), self.receiver or (), strict=False))
        return {
            "receiver.json": {"refresh": round(1000 * self.refresh_s), **place},
            "ships.json": {"now": round(wall_s, 3), "messages": self._messages, "ships": ships},
        }

    def take_range_m(self) -> float:
        range_m, self._range_m = self._range_m, 0.0
        return range_m
