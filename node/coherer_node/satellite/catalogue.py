"""Collect the satellites that the settings name, with their weights and their orbital elements."""

import logging
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from coherer_core.errors import InputError
from coherer_dsp.satellite.downlink import Downlink, ElementSets, ListedSatellite
from coherer_node.satellite.declaration import Settings
from coherer_node.satellite.downlink_list import ListEntry, read_downlinks, read_weight
from coherer_node.satellite.framings_file import read_layouts
from coherer_node.satellite.satyaml import read_satellites

log = logging.getLogger(__name__)

MAX_LISTED = 8  # A log line or an error names at most this many items.


def short_list(items: Sequence[str]) -> str:
    """Join the first few items, and say how many more there are."""
    more = f"; and {len(items) - MAX_LISTED} more" * (len(items) > MAX_LISTED)
    return "; ".join(items[:MAX_LISTED]) + more


def listed_downlinks(settings: Settings) -> list[ListEntry]:
    """Return an entry for each supported transmitter in the CSV list and the SatYAML files."""
    described = read_layouts(settings.framings)
    satellites = list(read_satellites(settings.satellite, described))
    unsupported = [f"{s.name}'s {cause}" for s in satellites for cause in s.unsupported]
    found = read_downlinks(Path(settings.downlinks), described) if settings.downlinks else []
    for s in satellites:
        found += [
            ListEntry(Downlink(s.name, hz, (mode,)), s.norad, contents=contents)
            for hz, mode, contents in s.transmitters
        ]
    if unsupported and not found:
        raise InputError(
            f"cannot receive {short_list(unsupported)}; docs/reference/framings.md lists the modes"
        )
    if unsupported:
        log.warning("leaving out %s", short_list(unsupported))
    return list(dict.fromkeys(found))


def listed_satellites(
    wanted: Sequence[ListEntry], orbits: dict[str, ElementSets] | None = None
) -> dict[str, ListedSatellite]:
    """Return the satellites by name, each with its listed catalogue number or that of its orbit.

    A name that is listed with several catalogue numbers gets none.
    """
    entries: dict[str, list[ListEntry]] = {}
    for each in wanted:
        entries.setdefault(each.downlink.name, []).append(each)
    found = {}
    for name, own in entries.items():
        numbers = {each.norad for each in own if each.norad}
        if not numbers and orbits and name in orbits:
            numbers = set(orbits[name][-1].numbers[:1])
        transmitters = tuple(
            (each.downlink.frequency_hz, each.downlink.modes[0], each.contents)
            for each in own
            if each.contents
        )
        found[name] = ListedSatellite(numbers.pop() if len(numbers) == 1 else None, transmitters)
    return found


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


def listed_numbers(wanted: Sequence[ListEntry]) -> dict[str, int | None]:
    """Return the catalogue number that is listed for each satellite, by name."""
    return {each.downlink.name: each.norad for each in sorted(wanted, key=lambda e: e.norad or 0)}


def read_orbits(
    path: str, wanted: dict[str, int | None] | None
) -> tuple[dict[str, ElementSets], list[str]]:
    """Return the wanted satellites' element sets by name, and the warnings about the file.

    `wanted` has each satellite's listed catalogue number. If it is None, every satellite is
    returned, under a key of no meaning, since a catalogue has many satellites of one name.
    """
    # This import loads NumPy.
    from coherer_node.satellite.elements.files import Index, read_elements

    satellites, bad_sets = file = read_elements(Path(path))
    warnings = []
    if bad_sets:
        warnings.append(f"{path} has bad elements for {short_list(list(map(str, bad_sets)))}")
    if wanted is None:
        return {str(n): sets for n, sets in enumerate(satellites)}, warnings
    index = Index(file)
    found = {
        name: tuple(replace(each, name=name) for each in sets)
        for name, norad in wanted.items()
        if (sets := index.sets_of(name, norad))
    }
    if missing := sorted(wanted.keys() - found.keys()):
        warnings.append(
            f"{path} has no elements that match the number or name of {short_list(missing)}"
        )
    return found, warnings


def orbital_elements(path: str, wanted: dict[str, int | None] | None) -> dict[str, ElementSets]:
    """Return the sets that `read_orbits` finds, and log its warnings."""
    found, warnings = read_orbits(path, wanted)
    for warning in warnings:
        log.warning("%s", warning)
    return found
