"""Attribute a burst to the satellites that may have sent it, by its frequency and their orbits."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from coherer_dsp.satellite.burst_estimate import BurstEstimate
from coherer_dsp.satellite.downlink import (
    MAX_OFFSET_HZ,
    Band,
    Downlink,
    ElementSets,
    merged_downlink,
)
from coherer_dsp.satellite.orbits import Orbit, Sighting

HORIZON_DEG = -3.0  # Refraction, or a station on a hill, allows reception a little below 0.
# The error of a transmitter's crystal plus the radio's. A larger value finds worse crystals, and
# tells fewer satellites apart.
TUNING_ERROR_HZ = 3000.0
SAME_BURST_HZ = 1500.0  # Two estimates closer than this are taken to be of the same signal.
# A satellite is taken to be silent if the signal at its predicted frequency has a lower chance of
# holding a packet. A lower value names weaker bursts, and makes more frames of noise.
MIN_CHANCE = 0.05
# A channel searches this far past the midpoint to its neighbour, since an estimate has an error.
OVERLAP_HZ = 500.0

# Estimates the strongest signal between two offsets.
Estimator = Callable[[float, float], BurstEstimate]


class Attribution(NamedTuple):
    """A signal in a burst, and the satellites that may have sent it."""

    estimate: BurstEstimate
    downlink: Downlink  # as the frame will carry it
    names: tuple[str, ...]  # the satellites' names


def search_range_hz(channel: Downlink, channels: Sequence[Downlink]) -> tuple[float, float]:
    """Return the lowest and the highest offset at which a channel searches for a signal.

    The search stops halfway to any other channel that decodes all of this channel's modes.
    """
    gaps_hz = [
        other.centre_hz - channel.centre_hz
        for other in channels
        if set(channel.modes) <= set(other.modes) and bool(channel.modes) == bool(other.modes)
    ]
    low = max((gap / 2 - OVERLAP_HZ for gap in gaps_hz if gap < 0), default=-math.inf)
    high = min((gap / 2 + OVERLAP_HZ for gap in gaps_hz if gap > 0), default=math.inf)
    return max(low, -MAX_OFFSET_HZ), min(high, MAX_OFFSET_HZ)


class Attributor:
    def __init__(self, band: Band) -> None:
        self._downlinks = [each.downlink for each in band.candidates]
        self._station = band.station
        self._nearby: dict[Downlink, list[Downlink]] = {}
        self._orbits: dict[str, Orbit] = {}  # by the satellite's name
        self.update({each.downlink.name: each.elements for each in band.candidates})

    def update(self, elements: dict[str, ElementSets]) -> None:
        """Replace the orbits of some satellites, by name. Another thread may call this."""
        if station := self._station:
            new = {name: Orbit(sets, station) for name, sets in elements.items() if sets}
            self._orbits = self._orbits | new

    def _near(self, channel: Downlink) -> list[Downlink]:
        """Return the downlinks that Doppler can shift into the channel, with the shared modes."""
        if channel not in self._nearby:
            self._nearby[channel] = near = []
            for downlink in self._downlinks:
                modes = tuple(mode for mode in downlink.modes if mode in channel.modes)
                can_decode = bool(modes) if channel.modes else True
                if (
                    can_decode
                    and abs(downlink.frequency_hz - channel.centre_hz) < 2 * MAX_OFFSET_HZ
                ):
                    near.append(replace(downlink, modes=modes))
        return self._nearby[channel]

    def _sighting(self, name: str, at_s: float) -> Sighting | None:
        """Return where a satellite is, or None if it has no orbit or its orbit has decayed."""
        if not (orbit := self._orbits.get(name)):
            return None
        orbit.warn_if_stale(at_s)
        seen = orbit.at(at_s)
        return None if math.isnan(seen.elevation_deg) else seen

    def attribute(
        self, channel: Downlink, estimate: Estimator, range_hz: tuple[float, float], at_s: float
    ) -> list[Attribution]:
        """Return an attribution for each signal that lies where an orbit predicts a satellite.

        If there is no such signal, attribute the strongest one by its frequency alone.
        """
        near = self._near(channel) if self._downlinks and channel.frequency_hz else []
        found: list[tuple[BurstEstimate, list[Downlink]]] = []
        without_orbit = []
        for downlink in near:
            if not (seen := self._sighting(downlink.name, at_s)):
                without_orbit.append(downlink)
            elif signal := self._predicted_signal(downlink, seen, channel, estimate):
                if not range_hz[0] <= signal.offset_hz <= range_hz[1]:
                    continue
                same = [
                    s for at, s in found if abs(at.offset_hz - signal.offset_hz) < SAME_BURST_HZ
                ]
                if same:
                    same[0].append(downlink)
                else:
                    found.append((signal, [downlink]))
        if found:
            return [
                self._attribution(channel, signal, predicted, without_orbit)
                for signal, predicted in found
            ]
        low_hz, high_hz = range_hz
        offset_hz = (signal := estimate(low_hz, high_hz)).offset_hz
        if -MAX_OFFSET_HZ < low_hz > offset_hz or offset_hz > high_hz < MAX_OFFSET_HZ:
            return []  # The signal belongs to the neighbouring channel.
        return [self._attribution(channel, signal, [], near)]

    @staticmethod
    def _predicted_signal(
        downlink: Downlink, seen: Sighting, channel: Downlink, estimate: Estimator
    ) -> BurstEstimate | None:
        """Return the signal at the satellite's predicted frequency, or None if there is none."""
        elevation_deg, _, doppler_share = seen
        offset_hz = downlink.frequency_hz * (1 + doppler_share) - channel.centre_hz
        if not (elevation_deg > HORIZON_DEG and abs(offset_hz) < MAX_OFFSET_HZ + TUNING_ERROR_HZ):
            return None
        signal = estimate(offset_hz - TUNING_ERROR_HZ, offset_hz + TUNING_ERROR_HZ)
        is_there = (
            signal.chance > MIN_CHANCE and abs(signal.offset_hz - offset_hz) < TUNING_ERROR_HZ
        )
        return signal if is_there else None

    @staticmethod
    def _attribution(
        channel: Downlink,
        estimate: BurstEstimate,
        predicted: list[Downlink],
        possible: list[Downlink],
    ) -> Attribution:
        """Name the `predicted` downlinks, and those `possible` ones that are near the signal."""
        signal_hz = channel.centre_hz + estimate.offset_hz
        downlinks = predicted + [
            d for d in possible if abs(d.frequency_hz - signal_hz) <= MAX_OFFSET_HZ
        ]
        if not downlinks:
            return Attribution(estimate, channel, channel.mode_satellites)
        merged = merged_downlink(downlinks)
        frequency_hz = merged.frequency_hz or channel.frequency_hz
        merged = replace(
            merged, frequency_hz=frequency_hz, tuned_hz=channel.centre_hz - frequency_hz
        )
        return Attribution(estimate, merged, tuple(dict.fromkeys(d.name for d in downlinks)))
