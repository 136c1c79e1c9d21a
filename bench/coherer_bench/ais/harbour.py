"""Simulated ships, and the AIS messages that they send."""

import math
from dataclasses import dataclass

import numpy as np

PORT = 53.54, 8.57  # latitude and longitude
KNOT_DEG_PER_S = 1 / 60 / 3600
HARBOUR_RADIUS_DEG = 0.3, 0.5  # in latitude and in longitude, each about 33 km
CLASS_B_SHARE = 0.2
# A message's kind comes from a uniform draw: the first kind whose limit lies above the draw. The
# rest are positions. Identities and binary messages exercise the bursts of several slots.
IDENTITY_LIMIT, BINARY_LIMIT, SAFETY_LIMIT = 0.07, 0.08, 0.082
NAMES = ("ALBATROSS", "BORKUM", "CORMORANT", "DUNLIN", "EIDER", "FULMAR", "GANNET", "HERON")


def pack_fields(*fields: tuple[int, int]) -> bytes:
    """Pack fields, each a value and its width in bits, into bytes. Zeros fill the last byte."""
    whole = width = 0
    for value, bits in fields:
        whole, width = whole << bits | value % (1 << bits), width + bits
    return (whole << -width % 8).to_bytes((width + 7) // 8)


def text_fields(words: str, length: int) -> list[tuple[int, int]]:
    """Return the six-bit fields of a text, padded with @ to `length` characters."""
    return [(ord(letter) % 64, 6) for letter in words.ljust(length, "@")]


@dataclass(frozen=True)
class Ship:
    """A ship that sails in a straight line at a constant speed."""

    mmsi: int
    name: str
    class_b: bool
    lat: float  # at the scene's start
    lon: float
    speed_kt: float
    course_deg: float
    snr_db: float

    def _header(self, message_type: int) -> list[tuple[int, int]]:
        return [(message_type, 6), (0, 2), (self.mmsi, 30)]

    def position(self, now_s: float, radio_state: int, status: int = 0) -> bytes:
        """Return a position report: type 1 for class A, or type 18 for class B."""
        sailed_deg, course = self.speed_kt * KNOT_DEG_PER_S * now_s, math.radians(self.course_deg)
        lat = self.lat + sailed_deg * math.cos(course)
        lon = self.lon + sailed_deg * math.sin(course) / math.cos(math.radians(self.lat))
        motion = [
            (round(10 * self.speed_kt), 10), (1, 1), (round(6e5 * lon), 28), (round(6e5 * lat), 27),
            (int(10 * self.course_deg), 12), (int(self.course_deg), 9), (int(now_s) % 60, 6),
        ]  # fmt: skip
        if self.class_b:
            return pack_fields(*self._header(18), (0, 8), *motion, (0, 9), (radio_state, 20))
        return pack_fields(
            *self._header(1), (status, 4), (0, 8), *motion, (0, 6), (radio_state, 19)
        )

    def identity(self) -> bytes:
        """Return the ship's static data: type 5 in two slots for class A, or else type 24."""
        if self.class_b:
            return pack_fields(*self._header(24), (0, 2), *text_fields(self.name, 20))
        return pack_fields(
            *self._header(5), (0, 2), (9_000_000 + self.mmsi % 10**6, 30), *text_fields("DABC", 7),
            *text_fields(self.name, 20), (70, 8), (90, 9), (30, 9), (8, 6), (8, 6), (1, 4), (0, 9),
            (24, 5), (60, 6), (65, 8), *text_fields("ROADSTEAD", 20), (0, 2),
        )  # fmt: skip

    def binary(self, data: bytes) -> bytes:
        return pack_fields(*self._header(8), (0, 2), (999, 10), (63, 6)) + data

    def safety(self, words: str) -> bytes:
        return pack_fields(*self._header(14), (0, 2), *text_fields(words, 0))

    def next_message(self, now_s: float, random: np.random.Generator) -> bytes:
        draw = random.random()
        if draw < IDENTITY_LIMIT:
            return self.identity()
        if draw < BINARY_LIMIT:
            return self.binary(random.bytes(int(random.integers(1, 120))))
        if draw < SAFETY_LIMIT:
            return self.safety("DRIFTING BUOY")
        return self.position(now_s, int(random.integers(1 << 19)))


def make_ships(count: int, snr_db: tuple[float, float], random: np.random.Generator) -> list[Ship]:
    """Place ships at random around the port. Their SNR falls with their distance."""
    ships = []
    for n in range(count):
        distance, bearing = random.random(), random.uniform(0, 2 * math.pi)
        ships.append(
            Ship(
                mmsi=211_000_000 + 1000 * n + int(random.integers(1000)),
                name=f"{NAMES[n % len(NAMES)]} {n // len(NAMES) + 1}",
                class_b=random.random() < CLASS_B_SHARE,
                lat=PORT[0] + HARBOUR_RADIUS_DEG[0] * distance * math.cos(bearing),
                lon=PORT[1] + HARBOUR_RADIUS_DEG[1] * distance * math.sin(bearing),
                speed_kt=random.uniform(0, 20),
                course_deg=random.uniform(0, 359),
                snr_db=snr_db[1] - distance * (snr_db[1] - snr_db[0]),
            )
        )
    return ships
