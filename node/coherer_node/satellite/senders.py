"""The satellites that the settings name, with their weights and their orbits."""

import logging
from collections.abc import Sequence
from pathlib import Path

from coherer_core.errors import InputError
from coherer_dsp.satellite.downlink import Downlink, Elements
from coherer_node.satellite.declaration import Settings
from coherer_node.satellite.downlink_list import Listed, read_downlinks, read_weight
from coherer_node.satellite.satyaml import read_satellites

log = logging.getLogger(__name__)

MAX_NAMED = 8  # in one message


def some(items: Sequence[str]) -> str:
    more = f"; and {len(items) - MAX_NAMED} more" * (len(items) > MAX_NAMED)
    return "; ".join(items[:MAX_NAMED]) + more


def listed(settings: Settings) -> list[Listed]:
    """One for each transmitter that can be received."""
    satellites = list(read_satellites(settings.satellite))
    lacking = [f"{s.name}'s {cause}" for s in satellites for cause in s.lacking]
    found = read_downlinks(Path(settings.downlinks)) if settings.downlinks else []
    for s in satellites:
        found += [Listed(Downlink(s.name, hz, (mode,)), s.norad) for hz, mode in s.transmitters]
    if lacking and not found:
        raise InputError(f"cannot receive {some(lacking)}; docs/satellites.md lists the modes")
    if lacking:
        log.warning("leaving out %s", some(lacking))
    return list(dict.fromkeys(found))


def weights(settings: Settings, wanted: Sequence[Listed]) -> dict[str, float]:
    """By name. A satellite with several rows has the weight that differs from 1."""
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


def orbits(path: str, wanted: Sequence[Listed]) -> dict[str, Elements]:
    """By name."""
    from coherer_node.satellite.tle import elements_of, read_elements  # which loads NumPy

    catalogue, found = read_elements(Path(path)), {}
    numbers = {
        each.downlink.name: each.norad for each in sorted(wanted, key=lambda e: e.norad or 0)
    }
    for name, norad in numbers.items():
        if elements := elements_of(name, norad, catalogue):
            found[name] = Elements(name, elements.first, elements.second)
    if missing := sorted(numbers.keys() - found.keys()):
        log.warning("%s has no elements with the number or the name of %s", path, some(missing))
    return found
