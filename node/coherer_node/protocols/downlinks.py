"""Choose the downlinks that a stream's samples hold, and where to tune a radio for them."""

import itertools
import logging
from collections.abc import Sequence
from typing import NamedTuple

from coherer_node.protocols.declaration import Coverage, Resolution, mhz, sps
from coherer_node.protocols.satellite import Settings
from coherer_queues.errors import InputError
from coherer_queues.frames.downlink import MAX_MODES, RATE_HZ, UNKNOWN, Band, Downlink, Mode
from coherer_queues.frames.mode_names import read_mode
from coherer_queues.ledger.gaps import word

log = logging.getLogger(__name__)

MAX_DOWNLINKS = 256  # since a frame's `channel` is a byte
MAX_NAMED = 8  # in one message
EDGE_HZ = 12e3  # from the samples' edge to a downlink: more keeps a faster mode whole
SAME_CHANNEL_HZ = 10e3  # a low orbit's Doppler shift, within which frequency tells nothing
FLAT_SHARE = 0.8  # of a radio's rate, beyond which its filter weakens the signal
CLEAR_OF_DC_HZ = RATE_HZ  # from a downlink, so that a radio's DC spike is outside its channel


class Choice(NamedTuple):
    downlinks: list[Downlink]
    centre_hz: float


def _listed(items: Sequence[str]) -> str:
    more = f"; and {len(items) - MAX_NAMED} more" * (len(items) > MAX_NAMED)
    return "; ".join(items[:MAX_NAMED]) + more


def _named(downlinks: Sequence[Downlink]) -> str:
    places = (
        f"{d.name} on {mhz(d.frequency_hz)}" if d.frequency_hz else f"{d.name}, with no frequency"
        for d in downlinks
    )
    return _listed(list(dict.fromkeys(places)))


def _wanted(settings: Settings) -> list[Downlink]:
    """One for each transmitter that can be received."""
    if not settings.satellite:
        modes = tuple(dict.fromkeys(map(read_mode, settings.mode)))
        return [Downlink(UNKNOWN.name, settings.frequency_hz or 0.0, modes)]
    if settings.mode or settings.frequency_hz:
        raise InputError("--satellite gives the mode and the frequency; leave those flags out")
    from coherer_node.protocols.satyaml import read_satellites  # PyYAML takes 2 MB

    satellites = list(read_satellites(settings.satellite))
    lacking = [f"{s.name}'s {cause}" for s in satellites for cause in s.lacking]
    wanted = [Downlink(s.name, hz, (mode,)) for s in satellites for hz, mode in s.transmitters]
    if not wanted:
        raise InputError(f"cannot receive {_listed(lacking)}; docs/satellites.md lists the modes")
    if lacking:
        log.warning("leaving out %s", _listed(lacking))
    return wanted


def _joined(downlinks: Sequence[Downlink]) -> Downlink:
    """One channel takes them all, so that no packet is received twice."""
    names = list(dict.fromkeys(downlink.name for downlink in downlinks))
    modes: list[Mode] = list(dict.fromkeys(mode for d in downlinks for mode in d.modes))
    name = word(" or ".join(names))
    if len(modes) > MAX_MODES:
        log.warning("%s has %d modes; only the first %d are tried", name, len(modes), MAX_MODES)
    first_hz = downlinks[0].frequency_hz
    agree = all(abs(d.frequency_hz - first_hz) < SAME_CHANNEL_HZ for d in downlinks)
    return Downlink(name, first_hz if agree else 0.0, tuple(modes[:MAX_MODES]))


def _channels(downlinks: Sequence[Downlink]) -> list[Downlink]:
    groups: list[list[Downlink]] = []
    for downlink in sorted(downlinks, key=lambda downlink: downlink.frequency_hz):
        if groups and downlink.frequency_hz - groups[-1][0].frequency_hz < SAME_CHANNEL_HZ:
            groups[-1].append(downlink)
        else:
            groups.append([downlink])
    if len(groups) > MAX_DOWNLINKS:
        raise InputError(f"the samples hold over {MAX_DOWNLINKS} downlinks; give fewer satellites")
    channels = list(map(_joined, groups))
    if shared := [c for c, group in zip(channels, groups, strict=True) if c.name != group[0].name]:
        log.warning("satellites that share a frequency cannot be told apart: %s", _named(shared))
    return channels


def _inside(wanted: Sequence[Downlink], centre_hz: float, rate_hz: float) -> list[Downlink]:
    reach_hz = max(rate_hz / 2 - EDGE_HZ, rate_hz / 4)
    return [d for d in wanted if d.frequency_hz and abs(d.frequency_hz - centre_hz) <= reach_hz]


def _tuning_hz(wanted: Sequence[Downlink], rate_hz: float) -> float:
    """The centre that takes in most frequencies, with the DC spike beside them where it can be.

    Among equals, it is the one that has the first transmitter, and then the nearest.
    """
    known_hz = list(dict.fromkeys(d.frequency_hz for d in wanted if d.frequency_hz))
    if not known_hz:
        raise InputError("a radio needs a frequency; give --satellite FILE.yml or --frequency HZ")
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
            return Choice(_channels(inside), centre_hz)
    cause = f"a centre of {mhz(centres_hz[0])}, which at {sps(rate_hz)} leaves out {_named(wanted)}"
    if not coverage.guessed:
        raise InputError(f"the samples have {cause}; give --centre in Hz if that is wrong")
    log.warning("the name gives %s; ignoring that. Give --centre and --rate to be sure", cause)
    return _centred(wanted, coverage)


def resolve(settings: Settings, coverage: Coverage) -> Resolution:
    downlinks, centre_hz = _choose(_wanted(settings), coverage)
    frequency_hz = downlinks[0].frequency_hz if len(downlinks) == 1 else centre_hz
    return Resolution(Band(frequency_hz, tuple(downlinks)), frequency_hz, centre_hz)
