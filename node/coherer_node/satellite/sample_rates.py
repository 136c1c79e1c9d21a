"""Refuse the modes that are too fast for a stream's sample rate."""

import logging

from coherer_core.errors import InputError
from coherer_dsp.satellite.downlink import UNKNOWN, Mode
from coherer_dsp.satellite.mode_names import mode_name
from coherer_node.protocols.declaration import format_rate
from coherer_node.satellite import catalogue
from coherer_node.satellite.downlink_list import ListEntry

log = logging.getLogger(__name__)


def shortfall(mode: Mode, rate_hz: float, audio: bool) -> str | None:
    """Return the words that say why samples cannot carry a mode, or None if they can."""
    if rate_hz > (needed_hz := mode.nyquist_rate_hz(audio)):
        return None
    return f"{mode_name(mode)} needs over {format_rate(needed_hz)}"


def too_slow(rate_hz: float, audio: bool, shortfalls: str) -> InputError:
    samples = "audio" if audio else "IQ"
    return InputError(
        f"{samples} at {format_rate(rate_hz)} is sampled too slowly: {shortfalls}; "
        "use a higher sample rate, or correct --rate"
    )


def carried(wanted: list[ListEntry], rate_hz: float, audio: bool) -> list[ListEntry]:
    """Return the downlinks without the modes that the samples cannot carry. One must be left."""
    kept, causes = [], []
    for entry in wanted:
        name, modes = entry.downlink.name, entry.downlink.modes
        sender = "" if name == UNKNOWN.name else f"{name}'s "
        causes += [sender + cause for m in modes if (cause := shortfall(m, rate_hz, audio))]
        downlink = entry.downlink.with_modes(lambda mode: not shortfall(mode, rate_hz, audio))
        if downlink.modes or not modes:
            kept.append(entry._replace(downlink=downlink))
    if causes:
        shortfalls = catalogue.short_list(list(dict.fromkeys(causes)))
        if not kept:
            raise too_slow(rate_hz, audio, shortfalls)
        log.warning("leaving out the modes too fast for %s: %s", format_rate(rate_hz), shortfalls)
    return kept
