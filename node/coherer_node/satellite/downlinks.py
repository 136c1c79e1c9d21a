"""Choose the downlinks that a stream's samples hold, and where to tune a radio for them."""

import itertools
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from coherer_core.errors import InputError
from coherer_core.records.gaps import to_word
from coherer_core.records.targets import target_key
from coherer_dsp.satellite.downlink import (
    MAX_DOWNLINKS,
    MAX_MODES,
    MAX_OFFSET_HZ,
    RATE_HZ,
    SAME_CHANNEL_HZ,
    UNKNOWN,
    Band,
    Candidate,
    Downlink,
    OrbitFile,
    merged_downlink,
)
from coherer_dsp.satellite.mode_names import read_mode
from coherer_node.protocols.declaration import Coverage, Resolution, format_frequency, format_rate
from coherer_node.satellite import catalogue
from coherer_node.satellite.declaration import Settings
from coherer_node.satellite.downlink_list import ListEntry
from coherer_node.satellite.framings_file import read_layouts
from coherer_node.satellite.sample_rates import carried

log = logging.getLogger(__name__)

SURVEY_RATE_HZ = 96e3  # From this rate up, the samples hold more than one channel.
# A downlink must lie this far inside the samples' band. A wider margin keeps a faster mode whole.
EDGE_HZ = 12e3
FLAT_SHARE = 0.8  # Beyond this share of a radio's rate, its filter weakens the signal.
CLEAR_OF_DC_HZ = RATE_HZ  # Tuning this far from a downlink keeps the DC spike out of its channel.


class Choice(NamedTuple):
    downlinks: list[Downlink]  # one for each channel
    centre_hz: float
    # The listed downlinks that the channels hold; empty if their frequencies cannot be used.
    listed: Sequence[Downlink] = ()


def _describe(downlinks: Sequence[Downlink]) -> str:
    """Return the downlinks' names and frequencies, for a log line or an error."""
    places = (
        f"{d.name} on {format_frequency(d.frequency_hz)}"
        if d.frequency_hz
        else f"{d.name}, with no frequency"
        for d in downlinks
    )
    return catalogue.short_list(list(dict.fromkeys(places)))


def _wanted(settings: Settings) -> list[ListEntry]:
    listed, found = settings.downlinks, settings.found
    if listed and found and os.path.realpath(listed) == os.path.realpath(found):
        raise InputError(f"--found-downlinks would overwrite the list {listed}; name another file")
    if not (settings.satellite or settings.downlinks):
        described = read_layouts(settings.framings)
        modes = tuple(dict.fromkeys(read_mode(name, described) for name in settings.mode))
        return [ListEntry(Downlink(UNKNOWN.name, settings.frequency_hz or 0.0, modes))]
    if settings.mode or settings.frequency_hz:
        flag = "--satellite" if settings.satellite else "--downlinks"
        raise InputError(f"{flag} gives the mode and the frequency; drop --mode and --frequency")
    return catalogue.listed_downlinks(settings)


def _merge(downlinks: Sequence[Downlink]) -> Downlink:
    """Merge downlinks into one channel, so that no packet is received twice."""
    merged, modes = merged_downlink(downlinks), {mode for d in downlinks for mode in d.modes}
    if len(modes) > MAX_MODES:
        log.warning(
            "%s has %d modes; only the first %d are tried", merged.name, len(modes), MAX_MODES
        )
    return merged


def _channels(downlinks: Sequence[Downlink]) -> list[Downlink]:
    """Return the channels for some downlinks. Those that are close in frequency share one."""
    groups: list[list[Downlink]] = []
    for downlink in sorted(downlinks, key=lambda downlink: downlink.frequency_hz):
        if groups and downlink.frequency_hz - groups[-1][0].frequency_hz < SAME_CHANNEL_HZ:
            groups[-1].append(downlink)
        else:
            groups.append([downlink])
    if len(groups) > MAX_DOWNLINKS:
        raise InputError(f"the samples hold over {MAX_DOWNLINKS} downlinks; give fewer satellites")
    return list(map(_merge, groups))


def _inside(wanted: Sequence[Downlink], centre_hz: float, rate_hz: float) -> list[Downlink]:
    reach_hz = max(rate_hz / 2 - EDGE_HZ, rate_hz / 4)
    return [d for d in wanted if d.frequency_hz and abs(d.frequency_hz - centre_hz) <= reach_hz]


def _tuning_hz(wanted: Sequence[Downlink], rate_hz: float) -> float:
    """Return the centre that covers the most downlinks, clear of the DC spike if possible.

    Ties go to a centre that covers the first transmitter, and then to the centre nearest to the
    downlinks.
    """
    known_hz = list(dict.fromkeys(d.frequency_hz for d in wanted if d.frequency_hz))
    if not known_hz:
        raise InputError(
            "a radio needs a frequency; give --satellite, --downlinks, --frequency or --centre"
        )
    reach_hz = FLAT_SHARE * rate_hz / 2
    clear_hz = min(CLEAR_OF_DC_HZ, reach_hz / 2)

    def merit(centre_hz: float) -> tuple[float, ...]:
        covered = [away for hz in known_hz if (away := abs(hz - centre_hz)) <= reach_hz + 1]
        clear = sum(away >= clear_hz - 1 for away in covered)
        return len(covered), clear, abs(known_hz[0] - centre_hz) <= reach_hz + 1, -max(covered)

    steps_hz = -clear_hz, clear_hz, -reach_hz, reach_hz
    return round(max((hz + step for hz, step in itertools.product(known_hz, steps_hz)), key=merit))


def _centred(wanted: Sequence[Downlink], coverage: Coverage) -> Choice:
    """Return one channel at the samples' centre, when frequencies cannot place the downlinks."""
    if len({downlink.name for downlink in wanted}) > 1:
        raise InputError(
            "audio holds one satellite; give one --satellite"
            if coverage.audio
            else "several satellites need the samples' centre; give --centre, or only one"
        )
    downlink = _merge(wanted)
    return Choice([downlink], downlink.frequency_hz)


def _choose(wanted: list[Downlink], coverage: Coverage) -> Choice:
    """Return the channels and the centre frequency for the wanted downlinks."""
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
                band = f"{format_rate(rate_hz)} around {format_frequency(centre_hz)}"
                log.warning("leaving out the downlinks outside %s: %s", band, _describe(outside))
            return Choice(_channels(inside), centre_hz, inside)
    centre, rate = format_frequency(centres_hz[0]), format_rate(rate_hz)
    cause = f"a centre of {centre}, which at {rate} leaves out {_describe(wanted)}"
    if not coverage.guessed:
        raise InputError(f"the samples have {cause}; give --centre if that is wrong")
    log.warning("the file's name gives %s; ignoring that. Give --centre and --rate", cause)
    return _centred(wanted, coverage)


def _overlap(one: Downlink, other: Downlink) -> bool:
    """Return whether two different satellites' downlinks can reach the same frequency."""
    return other.name != one.name and abs(other.frequency_hz - one.frequency_hz) < 2 * MAX_OFFSET_HZ


def _overlapping(downlinks: Sequence[Downlink]) -> list[Downlink]:
    return [one for one in downlinks if any(_overlap(one, other) for other in downlinks)]


def _with_orbits(
    band: Band, path: str, wanted: list[ListEntry], choice: Choice, coverage: Coverage
) -> Band:
    if coverage.receiver is None:
        raise InputError("--tle needs the station's place; give --lat and --lon")
    from coherer_node.satellite.elements.files import checksum  # This import loads NumPy.

    heard = [each for each in wanted if each.downlink in choice.listed or not choice.listed]
    numbers = catalogue.listed_numbers(
        [each for each in heard if each.downlink.name != UNKNOWN.name]
    )
    # A pipe can be read only once. The checksum comes first, so that no change goes unnoticed.
    file = Path(path).absolute()
    orbit_file = OrbitFile(str(file), checksum(file), numbers) if file.is_file() else None
    elements = catalogue.orbital_elements(path, numbers)
    if elements:
        band = replace(band, satellites=catalogue.listed_satellites(wanted, elements))
    if not choice.listed or coverage.start_ns == 0:
        needed = "a start time" if choice.listed else "a list of downlinks, and a centre"
        log.warning("ignoring --tle's orbits, which need samples with %s", needed)
        return band
    known = tuple(Candidate(each, elements.get(each.name, ())) for each in choice.listed)
    band = replace(band, candidates=known, orbit_file=orbit_file)
    return replace(band, station=coverage.receiver, start_ns=coverage.start_ns)


def _warn_if_ambiguous(overlapping: list[Downlink]) -> None:
    """Warn of satellites that share a mode and a frequency, since only orbits separate them."""
    ambiguous = [
        one
        for one in overlapping
        if any(
            _overlap(one, other)
            and (set(one.modes) & set(other.modes) or not (one.modes and other.modes))
            for other in overlapping
        )
    ]
    if ambiguous:
        log.warning(
            "without --tle, these satellites cannot always be told apart: %s", _describe(ambiguous)
        )


def _channel_weights(channels: Sequence[Downlink], weights: dict[str, float]) -> dict[str, float]:
    """Return the weights that are not 1. A shared channel has its satellites' greatest weight."""
    shared = {
        channel.name: max(weights.get(name, 1.0) for name in channel.name.split(" or "))
        for channel in channels
    }
    return {name: weight for name, weight in (shared | weights).items() if weight != 1}


def _check_keys(downlinks: Sequence[Downlink]) -> None:
    """Refuse two names that have the same key, since the queue would count them as one target."""
    names: dict[int, str] = {}
    for name in (to_word(downlink.name) for downlink in (UNKNOWN, *downlinks)):
        if (other := names.setdefault(target_key(name), name)) != name:
            raise InputError(
                f"the names {other!r} and {name!r} have the same CRC-32, by which a node knows a "
                "satellite; change one of them"
            )


def resolve_for_decoder(settings: Settings) -> Band:
    """Return what a decoder needs of the settings, when the DSP stage is on another machine."""
    return Band(satellites=catalogue.listed_satellites(catalogue.listed_downlinks(settings)))


def resolve(settings: Settings, coverage: Coverage) -> Resolution:
    """Return the band that the DSP stage is to receive, given the settings and the coverage."""
    wanted = carried(_wanted(settings), coverage.rate_hz, coverage.audio)
    choice = _choose([each.downlink for each in wanted], coverage)
    downlinks, centre_hz, covered = choice
    _check_keys([*downlinks, *covered])
    is_listed = bool(settings.satellite or settings.downlinks)
    band = Band(
        downlinks[0].frequency_hz if len(downlinks) == 1 else centre_hz,
        tuple(downlinks),
        candidates=tuple(map(Candidate, covered if _overlapping(covered) else ())),
        listed=tuple(covered) if len(covered) > len(downlinks) else (),
        survey=not (is_listed or settings.frequency_hz or coverage.audio)
        and coverage.rate_hz >= SURVEY_RATE_HZ,
        found_path=settings.found,
        layouts=read_layouts(settings.framings),
        max_bytes=settings.max_channel_bytes,
        satellites=catalogue.listed_satellites(wanted if is_listed else []),
    )
    if settings.tle:
        band = _with_orbits(band, settings.tle, wanted, choice, coverage)
    if band.station is None:
        _warn_if_ambiguous(_overlapping(covered))
    weights = catalogue.weights(settings, wanted if is_listed else [])
    if covered:
        weights = {downlink.name: weights[downlink.name] for downlink in covered if is_listed}
    band = replace(band, weights=_channel_weights(downlinks, weights))
    return Resolution(band, band.frequency_hz, centre_hz, weights)
