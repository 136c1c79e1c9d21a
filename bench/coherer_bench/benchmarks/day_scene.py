"""The scene of a simulated day: overlapping stations, their troubles, and the traffic around them.

Hill stations hear fast targets that cross the whole area. Harbour stations hear slow ones, half of
which lie still and report every three minutes. The area is flat, and measured in nautical miles.
"""

import json
import math
import random
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from coherer_central.storage.tiers import HOUR_S, MINUTE_S
from coherer_central.web.views import routine_protocols
from coherer_core.buckets import BUCKET_S, SECOND_NS, Span, floor
from coherer_node.protocols.registry import DEFAULT, PROTOCOLS

CENTRE = 38.5, 23.5
HARBOUR_SPACING = 5  # Every fifth station is a harbour's.
# The protocol of the slow targets is the first one besides the default that has no special pages.
SLOW = next((name for name in PROTOCOLS if name not in (DEFAULT, *routine_protocols())), DEFAULT)
HILLS_APART_NM, HARBOURS_APART_NM = 110, 22
RANGE_IN_SPACINGS = 0.85, 1.3  # so that about three stations hear a target
SLOW_SHARE = 0.4  # of the targets at any time
OPERATORS = "GRC", "AEE", "DLH", "RYR", "THY", "BAW", "SEH", "WZZ"
FIRST_WORDS = "BLUE", "AEGEAN", "NORDIC", "SILVER", "OCEAN", "DELTA", "SANTA", "GOLDEN"
LAST_WORDS = "STAR", "PEARL", "SPIRIT", "TRADER", "MARIA", "WAVE", "EXPRESS", "DAWN"
PORTS = "PIRAEUS", "HERAKLION", "VOLOS", "IZMIR", "RHODES"
OVERLOADS = "snr", "drop-oldest", "effort", "age", "decimate"
BLINDNESSES = "radio", "overrun", "down"
# For each way of moving: the usual `kind` of target, and the kinds of which there is one each.
KINDS = json.loads(Path(__file__).with_name("day_kinds.json").read_text())
EMERGENCY_S = 600  # before the end of the day


def place(east_nm: Any, north_nm: Any) -> tuple[Any, Any]:
    """Return the latitudes and longitudes of some points of the area."""
    lat = CENTRE[0] + north_nm / 60
    return np.round(lat, 5), np.round(CENTRE[1] + east_nm / 60 / np.cos(np.radians(lat)), 5)


class Trouble(NamedTuple):
    span: Span
    cause: str  # one of OVERLOADS or BLINDNESSES


@dataclass
class Station:
    name: str
    protocol: str
    at: complex  # east, and north as the imaginary part
    range_nm: float
    shadow_rad: float  # the direction in which a mountain shortens the range
    groups: list[str]
    to_ns: int  # when it stops
    troubles: list[Trouble] = field(default_factory=list)

    def weakness(self, at: Any) -> Any:
        """Return the distances of some points, as shares of the range in their directions."""
        turn_rad = np.angle(at - self.at) - self.shadow_rad
        shape = 1 - 0.4 * np.maximum(np.cos(turn_rad), 0) ** 8 + 0.08 * np.sin(5 * turn_rad)
        return np.abs(at - self.at) / (self.range_nm * shape)


@dataclass
class Target:
    id: str
    protocol: str
    name: str
    details: dict[str, str]
    span: Span
    start: complex
    velocity_kt: complex
    altitude_ft: int | None
    every_buckets: int  # the time between its reports
    messages: int  # in one report

    def at(self, times_ns: Any) -> Any:
        return self.start + self.velocity_kt * ((times_ns - self.span.from_ns) / SECOND_NS / HOUR_S)


def _grid(count: int, apart_nm: float, chance: random.Random) -> list[complex]:
    columns = math.ceil(math.sqrt(count))
    points = [
        complex(n % columns + n // columns % 2 / 2, 0.87 * (n // columns))
        + complex(chance.gauss(0, 0.1), chance.gauss(0, 0.1))
        for n in range(count)
    ]
    return [apart_nm * (point - sum(points) / count) for point in points]


def stations(count: int, day: Span, chance: random.Random) -> list[Station]:
    """Return the stations. The first is overloaded at the day's end, and the last has stopped."""
    harbours, found = count // HARBOUR_SPACING, []
    for word, protocol, number, apart_nm in (
        ("hill", DEFAULT, count - harbours, HILLS_APART_NM),
        ("harbour", SLOW, harbours, HARBOURS_APART_NM),
    ):
        found += [
            Station(
                f"{word}-{n + 1:02}", protocol, at, apart_nm * chance.uniform(*RANGE_IN_SPACINGS),
                chance.uniform(0, math.tau), [f"{word}s", "north" if at.imag > 0 else "south"],
                day.to_ns,
            )
            for n, at in enumerate(_grid(number, apart_nm, chance))
        ]  # fmt: skip

    def time_ns(share: float) -> int:
        return floor(day.from_ns + int(share * day.seconds) * SECOND_NS, MINUTE_S)

    for n, station in enumerate(found[::4]):
        for cause, start, length in (
            (OVERLOADS[n % len(OVERLOADS)], chance.uniform(0.05, 0.4), chance.uniform(0.04, 0.12)),
            (BLINDNESSES[n % len(BLINDNESSES)], chance.uniform(0.55, 0.75), 0.012),
        ):
            from_ns = time_ns(start)
            to_ns = max(time_ns(start + length), from_ns + MINUTE_S * SECOND_NS)
            station.troubles.append(Trouble(Span(from_ns, to_ns), cause))
    for station, cause in zip(found[::12], OVERLOADS, strict=False):
        station.troubles.append(Trouble(Span(time_ns(chance.uniform(0.9, 0.95)), day.to_ns), cause))
    if count > 1:
        found[-1].to_ns, found[-1].troubles = time_ns(0.88), []
    return found


def _crossing(
    near: complex, length_nm: float, speed_kt: float, middle_ns: int, chance: random.Random
) -> tuple[Span, complex, complex]:
    """Return the span, the start and the velocity of a straight track whose middle is `near`."""
    heading = complex(np.exp(1j * chance.uniform(0, math.tau)))
    half_ns = int(length_nm / speed_kt * HOUR_S / 2) * SECOND_NS
    span = Span(middle_ns - half_ns, middle_ns + half_ns)
    return span, near - heading * length_nm / 2, heading * speed_kt


def targets(at_once: int, fleet: list[Station], day: Span, chance: random.Random) -> list[Target]:
    """Return the day's targets. The first has an emergency, near the first station, at the end."""

    def somewhere(own: list[Station]) -> complex:
        station = chance.choice(own)
        return station.at + station.range_nm * complex(chance.gauss(0, 0.3), chance.gauss(0, 0.3))

    def sometime(margin_h: float) -> int:
        margin_ns = int(margin_h * HOUR_S) * SECOND_NS
        return chance.randrange(day.from_ns - margin_ns, day.to_ns + margin_ns)

    hills, harbours = ([s for s in fleet if s.groups[0] == g] for g in ("hills", "harbours"))
    hours, slow, found = day.seconds / HOUR_S, round(at_once * SLOW_SHARE * bool(harbours)), []
    for n in range(max(round((at_once - slow) * (hours + 1)), 1)):  # each lasts about an hour
        near, middle_ns = (somewhere(hills), sometime(0.5)) if n else (hills[0].at + 9, day.to_ns)
        track = _crossing(
            near, chance.uniform(250, 600), chance.uniform(300, 500), middle_ns, chance
        )
        name = f"{OPERATORS[n % len(OPERATORS)]}{332 + n // len(OPERATORS)}"
        details = {"kind": KINDS["fast"]["usual"], "squawk": f"{chance.randrange(512, 3584):o}"}
        altitude_ft = 1000 * chance.randint(4, 41)
        found.append(
            Target(f"{0x468000 + n:06x}", DEFAULT, name, details, *track, altitude_ft, 1, 30)
        )
    for n in range(slow // 2 + round(slow / 2 * (hours + 6) / 6)):  # a passage lasts about 6 hours
        is_still = n < slow // 2
        name = f"{chance.choice(FIRST_WORDS)} {chance.choice(LAST_WORDS)} {n + 1}"
        details = {"callsign": f"SV{n:04}", "imo": str(9074729 + 10 * n)}
        details["destination"] = chance.choice(PORTS)
        track = _crossing(somewhere(harbours), 80, chance.uniform(9, 20), sometime(3), chance)
        track = (day, somewhere(harbours), 0j) if is_still else track
        kinds, rank = (KINDS["still"], n) if is_still else (KINDS["moving"], n - slow // 2)
        details["kind"] = kinds["usual"]
        if 1 <= rank <= len(kinds["rare"]):
            details = {"kind": kinds["rare"][rank - 1]}
            name = details["kind"].upper()
            track = (
                track if is_still else _crossing(somewhere(harbours), 80, 110, day.to_ns, chance)
            )
        every = (180 if is_still else 10) // BUCKET_S
        found.append(Target(str(237_000_000 + n), SLOW, name, details, *track, None, every, 1))
    return found
