"""Choose the downlinks that a stream's samples hold, and where to tune a radio for them."""

import itertools
import logging
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from coherer_core.errors import InputError
from coherer_dsp.satellite.downlink import (
    MAX_DOWNLINKS,
    MAX_MODES,
    MAX_OFFSET_HZ,
    RATE_HZ,
    SAME_CHANNEL_HZ,
    UNKNOWN,
    Band,
    Downlink,
    Sender,
    joined,
)
from coherer_dsp.satellite.mode_names import read_mode
from coherer_node.protocols.declaration import Coverage, Resolution, mhz, sps
from coherer_node.satellite import senders
from coherer_node.satellite.declaration import Settings
from coherer_node.satellite.downlink_list import Listed
from coherer_node.satellite.senders import some

log = logging.getLogger(__name__)

SURVEY_RATE_HZ = 96e3  # from which samples hold more than one channel
EDGE_HZ = 12e3  # from the samples' edge to a downlink: more keeps a faster mode whole
FLAT_SHARE = 0.8  # of a radio's rate, beyond which its filter weakens the signal
CLEAR_OF_DC_HZ = RATE_HZ  # from a downlink, so that a radio's DC spike is outside its channel


class Choice(NamedTuple):
    downlinks: list[Downlink]  # one for each channel
    centre_hz: float
    senders: Sequence[Downlink] = ()  # that the channels hold, if their frequencies tell anything


def _named(downlinks: Sequence[Downlink]) -> str:
    places = (
        f"{d.name} on {mhz(d.frequency_hz)}" if d.frequency_hz else f"{d.name}, with no frequency"
        for d in downlinks
    )
    return some(list(dict.fromkeys(places)))


def _wanted(settings: Settings) -> list[Listed]:
    if not (settings.satellite or settings.downlinks):
        modes = tuple(dict.fromkeys(map(read_mode, settings.mode)))
        return [Listed(Downlink(UNKNOWN.name, settings.frequency_hz or 0.0, modes))]
    if settings.mode or settings.frequency_hz:
        flag = "--satellite" if settings.satellite else "--downlinks"
        raise InputError(f"{flag} gives the mode and the frequency; leave those flags out")
    return senders.listed(settings)


def _joined(downlinks: Sequence[Downlink]) -> Downlink:
    """One channel takes them all, so that no packet is received twice."""
    both, modes = joined(downlinks), {mode for d in downlinks for mode in d.modes}
    if len(modes) > MAX_MODES:
        log.warning(
            "%s has %d modes; only the first %d are tried", both.name, len(modes), MAX_MODES
        )
    return both


def _channels(downlinks: Sequence[Downlink]) -> list[Downlink]:
    groups: list[list[Downlink]] = []
    for downlink in sorted(downlinks, key=lambda downlink: downlink.frequency_hz):
        if groups and downlink.frequency_hz - groups[-1][0].frequency_hz < SAME_CHANNEL_HZ:
            groups[-1].append(downlink)
        else:
            groups.append([downlink])
    if len(groups) > MAX_DOWNLINKS:
        raise InputError(f"the samples hold over {MAX_DOWNLINKS} downlinks; give fewer satellites")
    return list(map(_joined, groups))


def _inside(wanted: Sequence[Downlink], centre_hz: float, rate_hz: float) -> list[Downlink]:
    reach_hz = max(rate_hz / 2 - EDGE_HZ, rate_hz / 4)
    return [d for d in wanted if d.frequency_hz and abs(d.frequency_hz - centre_hz) <= reach_hz]


def _tuning_hz(wanted: Sequence[Downlink], rate_hz: float) -> float:
    """The centre that takes in most frequencies, with the DC spike beside them where it can be.

    Among equals, it is the one that has the first transmitter, and then the nearest.
    """
    known_hz = list(dict.fromkeys(d.frequency_hz for d in wanted if d.frequency_hz))
    if not known_hz:
        raise InputError(
            "a radio needs a frequency; give --satellite, --downlinks, --frequency or --centre"
        )
    reach_hz = FLAT_SHARE * rate_hz / 2
    clear_hz = min(CLEAR_OF_DC_HZ, reach_hz / 2)

    def merit(centre_hz: float) -> tuple[float, ...]:
        held = [away for hz in known_hz if (away := abs(hz - centre_hz)) <= reach_hz + 1]
        clear = sum(away >= clear_hz - 1 for away in held)
        return len(held), clear, abs(known_hz[0] - centre_hz) <= reach_hz + 1, -max(held)

    steps_hz = -clear_hz, clear_hz, -reach_hz, reach_hz
    return round(max((hz + step for hz, step in itertools.product(known_hz, steps_hz)), key=merit))


def _centred(wanted: Sequence[Downlink], coverage: Coverage) -> Choice:
    if len({downlink.name for downlink in wanted}) > 1:
        raise InputError(
            "audio holds one satellite; give one --satellite"
            if coverage.audio
            else "several satellites need the samples' centre; give --centre in Hz, or only one"
        )
    downlink = _joined(wanted)
    return Choice([downlink], downlink.frequency_hz)


def _choose(wanted: list[Downlink], coverage: Coverage) -> Choice:
    centres_hz, rate_hz = coverage.centres_hz, coverage.rate_hz
    if coverage.radio and not centres_hz:
        centres_hz = (_tuning_hz(wanted, rate_hz),)
    if not centres_hz:
        return _centred(wanted, coverage)
    if not any(downlink.frequency_hz for downlink in wanted):
        only = _centred(wanted, coverage).downlinks[0]
        return Choice([Downlink(only.name, centres_hz[0], only.modes)], centres_hz[0])
    for centre_hz in centres_hz:
        if inside := _inside(wanted, centre_hz, rate_hz):
            if outside := [downlink for downlink in wanted if downlink not in inside]:
                band = f"{sps(rate_hz)} around {mhz(centre_hz)}"
                log.warning("leaving out what lies outside %s: %s", band, _named(outside))
            return Choice(_channels(inside), centre_hz, inside)
    cause = f"a centre of {mhz(centres_hz[0])}, which at {sps(rate_hz)} leaves out {_named(wanted)}"
    if not coverage.guessed:
        raise InputError(f"the samples have {cause}; give --centre in Hz if that is wrong")
    log.warning("the name gives %s; ignoring that. Give --centre and --rate to be sure", cause)
    return _centred(wanted, coverage)


def _overlap(one: Downlink, other: Downlink) -> bool:
    """Whether they are of two satellites whose bursts can lie in the same place."""
    return other.name != one.name and abs(other.frequency_hz - one.frequency_hz) < 2 * MAX_OFFSET_HZ


def _rivals(downlinks: Sequence[Downlink]) -> list[Downlink]:
    return [one for one in downlinks if any(_overlap(one, other) for other in downlinks)]


def _with_orbits(
    band: Band, path: str, wanted: list[Listed], choice: Choice, coverage: Coverage
) -> Band:
    if coverage.receiver is None:
        raise InputError("--tle needs the station's place; give --lat and --lon")
    elements = senders.orbits(path, [each for each in wanted if each.downlink in choice.senders])
    if not choice.senders or coverage.start_ns == 0:
        lack = "a start time" if choice.senders else "a list of downlinks, and a centre"
        log.warning("ignoring --tle, which needs samples with %s", lack)
        return band
    known = tuple(Sender(downlink, elements.get(downlink.name)) for downlink in choice.senders)
    return replace(band, senders=known, place=coverage.receiver, start_ns=coverage.start_ns)


def _warn_of_twins(rivals: list[Downlink]) -> None:
    twins = [
        one
        for one in rivals
        if any(
            _overlap(one, other)
            and (set(one.modes) & set(other.modes) or not (one.modes and other.modes))
            for other in rivals
        )
    ]
    if twins:
        log.warning("without --tle, these cannot always be told apart: %s", _named(twins))


def _channel_weights(channels: Sequence[Downlink], weights: dict[str, float]) -> dict[str, float]:
    """A channel of several satellites has the greatest of their weights."""
    shared = {
        channel.name: max(weights.get(name, 1.0) for name in channel.name.split(" or "))
        for channel in channels
    }
    return {name: weight for name, weight in (shared | weights).items() if weight != 1}


def resolve(settings: Settings, coverage: Coverage) -> Resolution:
    wanted = _wanted(settings)
    choice = _choose([each.downlink for each in wanted], coverage)
    downlinks, centre_hz, held = choice
    is_listed = bool(settings.satellite or settings.downlinks)
    band = Band(
        downlinks[0].frequency_hz if len(downlinks) == 1 else centre_hz,
        tuple(downlinks),
        senders=tuple(map(Sender, held if _rivals(held) else ())),
        survey=not (is_listed or settings.frequency_hz or coverage.audio)
        and coverage.rate_hz >= SURVEY_RATE_HZ,
        found_path=settings.found,
        max_bytes=settings.max_channel_bytes,
    )
    if settings.tle:
        band = _with_orbits(band, settings.tle, wanted, choice, coverage)
    if band.place is None:
        _warn_of_twins(_rivals(held))
    weights = senders.weights(settings, wanted if is_listed else [])
    if held:
        weights = {downlink.name: weights[downlink.name] for downlink in held if is_listed}
    band = replace(band, weights=_channel_weights(downlinks, weights))
    return Resolution(band, band.frequency_hz, centre_hz, weights)
