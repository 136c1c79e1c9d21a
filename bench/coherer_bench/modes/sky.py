"""Simulate aircraft and the messages that they send."""

import math
import string
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from coherer_bench.modes import encoding

RECEIVER = (47.4, 8.5)
RANGE_NM = 140
RADAR_CODES = (1, 4, 7, 13, 27, 46)  # the interrogator codes of the radars in range
# Messages a second from each aircraft. Radars and ACAS ask for all but the first four.
RATES = {
    "position": 2.0, "velocity": 2.0, "identity": 0.2, "acquisition": 1.0,
    "all-call": 2.5, "df0": 2.0, "df4": 2.0, "df5": 0.6, "df16": 0.2, "df20": 1.5, "df21": 0.6,
}  # fmt: skip


@dataclass(frozen=True)
class Aircraft:
    """An aircraft in straight flight, with its position at time 0."""

    address: int
    callsign: str
    squawk: str
    lat: float
    lon: float
    feet: float
    east_kt: float
    north_kt: float
    climb_fpm: float
    snr_db: float

    def position(self, at_s: float) -> tuple[float, float, float]:
        """Return the latitude, the longitude and the altitude in feet at a time."""
        hours = at_s / 3600
        lat = min(max(self.lat + self.north_kt * hours / 60, -85), 85)
        lon = self.lon + self.east_kt * hours / 60 / math.cos(math.radians(self.lat))
        return lat, lon, min(max(self.feet + self.climb_fpm * at_s / 60, 1000), 45_000)

    def message(self, kind: str, at_s: float, count: int, random: np.random.Generator) -> bytes:
        """Return a message of one of the kinds in RATES, after `count` others of that kind."""
        lat, lon, feet = self.position(at_s)
        match kind:
            case "position":
                return encoding.squitter(
                    self.address, encoding.position_data(lat, lon, feet, count % 2)
                )
            case "velocity":
                climb_fpm = self.climb_fpm + random.normal(0, 64)
                return encoding.squitter(
                    self.address, encoding.velocity_data(self.east_kt, self.north_kt, climb_fpm)
                )
            case "identity":
                return encoding.squitter(self.address, encoding.identity_data(self.callsign))
            case "acquisition":
                return encoding.all_call(self.address)
            case "all-call":
                return encoding.all_call(
                    self.address, RADAR_CODES[random.integers(len(RADAR_CODES))]
                )
        df = int(kind[2:])
        code = encoding.squawk_code(self.squawk) if df in (5, 21) else encoding.altitude_code(feet)
        if df < 16:
            return encoding.reply(df, self.address, code)
        has_callsign = df != 16 and count % 3 == 0
        data = (
            f"{0x20:08b}{encoding.characters(self.callsign)}"
            if has_callsign
            else f"1{random.integers(2**55):055b}"
        )
        return encoding.reply(df, self.address, code, data)


class Sent(NamedTuple):
    start_s: float
    sender: int  # the aircraft's index in the fleet
    message: bytes


def make_aircraft(
    count: int, snr_db: tuple[float, float], random: np.random.Generator,
    receiver: tuple[float, float] = RECEIVER, range_nm: float = RANGE_NM,
) -> list[Aircraft]:  # fmt: skip
    """Place aircraft at random. More of them are far away than near, and those are weaker."""
    fleet = []
    for address in random.choice(0xE00000, count, replace=False) + 0x100000:
        nearness = random.beta(1, 1.8)
        bearing, heading = random.uniform(0, 2 * math.pi, 2)
        away_deg, knots = range_nm / 60 * (1 - 0.95 * nearness), random.uniform(200, 480)
        aircraft = Aircraft(
            address=int(address),
            callsign="".join(random.choice(list(string.ascii_uppercase), 3))
            + str(random.integers(10, 2000)),
            squawk=f"{random.integers(0o100, 0o7000):04o}",
            lat=receiver[0] + away_deg * math.cos(bearing),
            lon=receiver[1] + away_deg * math.sin(bearing) / math.cos(math.radians(receiver[0])),
            feet=500 * int(random.integers(16, 80)),
            east_kt=knots * math.sin(heading),
            north_kt=knots * math.cos(heading),
            climb_fpm=random.choice([0, 0, 0, 1500, -1800]),
            snr_db=snr_db[0] + (snr_db[1] - snr_db[0]) * nearness,
        )
        fleet.append(aircraft)
    return fleet


def traffic(fleet: list[Aircraft], random: np.random.Generator) -> Iterator[list[Sent]]:
    """Yield each second's messages in order, for ever."""
    kinds, periods = list(RATES), 1 / np.array(list(RATES.values()))
    due = random.random((len(fleet), len(kinds))) * periods
    counts = np.zeros(due.shape, int)
    second = 0
    while True:
        second += 1
        sent = []
        for sender, kind in zip(*np.nonzero(due < second), strict=True):
            while (at_s := float(due[sender, kind])) < second:
                message = fleet[sender].message(
                    kinds[kind], at_s, int(counts[sender, kind]), random
                )
                sent.append(Sent(at_s, int(sender), message))
                due[sender, kind] += periods[kind] * random.uniform(0.8, 1.2)
                counts[sender, kind] += 1
        yield sorted(sent)
