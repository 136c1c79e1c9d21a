"""Say which satellites a burst may be from, by its frequency and by their orbits."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from coherer_dsp.satellite.downlink import MAX_OFFSET_HZ, Band, Downlink, joined
from coherer_dsp.satellite.first_look import Look

if TYPE_CHECKING:
    from coherer_dsp.satellite.orbits import Orbit

HORIZON_DEG = -3.0  # refraction and a hill let a station hear a little below 0
# Of a transmitter's crystal and the radio's. More finds worse ones, and tells fewer apart.
TUNING_ERROR_HZ = 3000.0
SAME_BURST_HZ = 1500.0  # between two looks that have found one signal
LEAST_CHANCE = 0.05  # of a look where a satellite is predicted, under which it is not sending
OVERLAP_HZ = 500.0  # past the middle between two channels, for the error of a first look

LookWithin = Callable[[float, float], Look]  # from the lowest offset and the highest


class Sender(NamedTuple):
    downlink: Downlink
    orbit: "Orbit | None"


class Claim(NamedTuple):
    look: Look
    downlink: Downlink  # as the frame carries it
    names: tuple[str, ...]  # of the satellites that it may be from


def reach_hz(channel: Downlink, channels: Sequence[Downlink]) -> tuple[float, float]:
    """The offsets that a channel searches. It stops halfway to one that can decode all it can."""
    gaps_hz = [
        other.centre_hz - channel.centre_hz
        for other in channels
        if set(channel.modes) <= set(other.modes) and bool(channel.modes) == bool(other.modes)
    ]
    low = max((gap / 2 - OVERLAP_HZ for gap in gaps_hz if gap < 0), default=-math.inf)
    high = min((gap / 2 + OVERLAP_HZ for gap in gaps_hz if gap > 0), default=math.inf)
    return max(low, -MAX_OFFSET_HZ), min(high, MAX_OFFSET_HZ)


class Attribution:
    def __init__(self, band: Band) -> None:
        self._senders = [Sender(sender.downlink, None) for sender in band.senders]
        if band.place and any(sender.elements for sender in band.senders):
            from coherer_dsp.satellite.orbits import Orbit  # skyfield takes 15 MB

            self._senders = [
                Sender(each.downlink, Orbit(each.elements, band.place) if each.elements else None)
                for each in band.senders
            ]
        self._nearby: dict[Downlink, list[Sender]] = {}

    def _near(self, channel: Downlink) -> list[Sender]:
        """Those whose Doppler shift can bring them into the channel, in the modes that it has."""
        if channel not in self._nearby:
            self._nearby[channel] = near = []
            for downlink, orbit in self._senders:
                modes = tuple(mode for mode in downlink.modes if mode in channel.modes)
                can_decode = bool(modes) if channel.modes else True
                if (
                    can_decode
                    and abs(downlink.frequency_hz - channel.centre_hz) < 2 * MAX_OFFSET_HZ
                ):
                    near.append(Sender(replace(downlink, modes=modes), orbit))
        return self._nearby[channel]

    def claims(
        self, channel: Downlink, look: LookWithin, reach: tuple[float, float], at_s: float
    ) -> list[Claim]:
        """One for each satellite that sends where its orbit says, or else one for the strongest."""
        near = self._near(channel) if self._senders and channel.frequency_hz else []
        found: list[tuple[Look, list[Downlink]]] = []
        for downlink, orbit in near:
            if orbit and (seen := self._where_predicted(downlink, orbit, channel, look, at_s)):
                if not reach[0] <= seen.offset_hz <= reach[1]:
                    continue
                same = [s for at, s in found if abs(at.offset_hz - seen.offset_hz) < SAME_BURST_HZ]
                if same:
                    same[0].append(downlink)
                else:
                    found.append((seen, [downlink]))
        unknown = [sender.downlink for sender in near if not sender.orbit]
        if found:
            return [self._claim(channel, seen, sure, unknown) for seen, sure in found]
        low_hz, high_hz = reach
        offset_hz = (seen := look(low_hz, high_hz)).offset_hz
        if -MAX_OFFSET_HZ < low_hz > offset_hz or offset_hz > high_hz < MAX_OFFSET_HZ:
            return []  # it is the next channel's
        return [self._claim(channel, seen, [], [sender.downlink for sender in near])]

    @staticmethod
    def _where_predicted(
        downlink: Downlink, orbit: "Orbit", channel: Downlink, look: LookWithin, at_s: float
    ) -> Look | None:
        orbit.warn_if_stale(at_s)
        elevation_deg, _, shift = orbit.at(at_s)
        offset_hz = downlink.frequency_hz * (1 + shift) - channel.centre_hz
        if not (elevation_deg > HORIZON_DEG and abs(offset_hz) < MAX_OFFSET_HZ + TUNING_ERROR_HZ):
            return None
        seen = look(offset_hz - TUNING_ERROR_HZ, offset_hz + TUNING_ERROR_HZ)
        is_there = seen.chance > LEAST_CHANCE and abs(seen.offset_hz - offset_hz) < TUNING_ERROR_HZ
        return seen if is_there else None

    @staticmethod
    def _claim(channel: Downlink, look: Look, sure: list[Downlink], maybe: list[Downlink]) -> Claim:
        heard_hz = channel.centre_hz + look.offset_hz
        senders = sure + [d for d in maybe if abs(d.frequency_hz - heard_hz) <= MAX_OFFSET_HZ]
        if not senders:
            return Claim(look, channel, channel.senders)
        both = joined(senders)
        frequency_hz = both.frequency_hz or channel.frequency_hz
        both = replace(both, frequency_hz=frequency_hz, tuned_hz=channel.centre_hz - frequency_hz)
        return Claim(look, both, tuple(dict.fromkeys(sender.name for sender in senders)))
