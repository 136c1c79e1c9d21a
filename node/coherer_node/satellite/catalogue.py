"""Collect the satellites that the settings name, with their weights and their orbital elements."""

import logging
from collections.abc import Sequence
from pathlib import Path

from coherer_core.errors import InputError
from coherer_dsp.satellite.downlink import Downlink, Elements
from coherer_node.satellite.declaration import Settings
from coherer_node.satellite.downlink_list import ListEntry, read_downlinks, read_weight
from coherer_node.satellite.satyaml import read_satellites

log = logging.getLogger(__name__)

MAX_LISTED = 8  # A log line or an error names at most this many items.


def short_list(items: Sequence[str]) -> str:
    """Join the first few items, and say how many more there are."""
    more = f"; and {len(items) - MAX_LISTED} more" * (len(items) > MAX_LISTED)
    return "; ".join(items[:MAX_LISTED]) + more


def listed_downlinks(settings: Settings) -> list[ListEntry]:
    """Return an entry for each supported transmitter in the CSV list and the SatYAML files."""
    satellites = list(read_satellites(settings.satellite))
    unsupported = [f"{s.name}'s {cause}" for s in satellites for cause in s.unsupported]
    found = read_downlinks(Path(settings.downlinks)) if settings.downlinks else []
    for s in satellites:
        found += [ListEntry(Downlink(s.name, hz, (mode,)), s.norad) for hz, mode in s.transmitters]
    if unsupported and not found:
        raise InputError(
            f"cannot receive {short_list(unsupported)}; docs/satellites.md lists the modes"
        )
    if unsupported:
        log.warning("leaving out %s", short_list(unsupported))
    return list(dict.fromkeys(found))


def weights(settings: Settings, wanted: Sequence[ListEntry]) -> dict[str, float]:
    """Return each satellite's weight, by name. Among several rows, a weight other than 1 wins."""
    found = {each.downlink.name: 1.0 for each in wanted}
    found |= {each.downlink.name: each.weight for each in wanted if each.weight != 1}
    for given in settings.weight:
        name, _, weight = (part.strip() for part in given.rpartition("="))
        try:
            if name not in found:
                raise ValueError("give NAME=WEIGHT, with a listed satellite's name")
            found[name] = read_weight(weight)
        except ValueError as error:
            raise InputError(f"wrong --weight {given[:80]!r}: {error}") from None
    return found


def orbital_elements(path: str, wanted: Sequence[ListEntry]) -> dict[str, Elements]:
    """Return the elements that a TLE file has for the wanted satellites, by name."""
    # This import loads NumPy.
    from coherer_node.satellite.tle import elements_of, read_elements

    by_number, found = read_elements(Path(path)), {}
    numbers = {
        each.downlink.name: each.norad for each in sorted(wanted, key=lambda e: e.norad or 0)
    }
    for name, norad in numbers.items():
        if elements := elements_of(name, norad, by_number):
            found[name] = Elements(name, elements.first, elements.second)
    if missing := sorted(numbers.keys() - found.keys()):
        log.warning(
            "%s has no elements that match the number or name of %s", path, short_list(missing)
        )
    return found
