"""Import a station: its decoder's file in /etc/default, and the place that PiAware keeps."""

from collections.abc import Iterator
from pathlib import Path

import tomlkit

from coherer_core.errors import InputError, in_words
from coherer_core.text_files import read_text_file
from coherer_node.modes.importing.assignments import read_assignments
from coherer_node.modes.importing.command_line import (
    ENABLE_VARIABLES,
    FA,
    MUTABILITY,
    READSB,
    options_of,
    program_of,
)
from coherer_node.modes.importing.translation import Translation
from coherer_node.protocols.declaration import Predecessor
from coherer_node.service.tree import Tree

DEFAULTS = "/etc/default"
# PiAware writes the place from FlightAware's site here, and dump1090-fa's start script reads it.
PIAWARE_PLACE = "/var/cache/piaware/location.env"
PLACE_VARIABLES = {"lat": "PIAWARE_LAT", "lon": "PIAWARE_LON"}


def _one_line(text: str) -> str:
    """Replace control characters with spaces, so that the text cannot escape a TOML comment."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _take_piaware_place(translation: Translation, tree: Tree) -> str:
    """Give the settings the place that PiAware keeps, and return a sentence on the outcome."""
    path, cause = tree.path(PIAWARE_PLACE), ""
    try:
        if path.exists():
            values = read_assignments(read_text_file(path)).values
            translation.set_position({k: values.get(n, "") for k, n in PLACE_VARIABLES.items()})
    except (InputError, OSError) as error:
        cause = f" ({in_words(error)})"
    except ValueError:
        cause = f" ({path} has no valid PIAWARE_LAT and PIAWARE_LON)"
    if translation.tables["decoder"]:
        return f"the position is PiAware's, from {path}, and no longer follows FlightAware's site"
    return f"no position was found{cause}; give decoder.lat and decoder.lon"


def import_station(file: Path, tree: Tree, name: str) -> Predecessor:
    """Convert a decoder's file, whose name is `name`. Its other files are in the tree."""
    text = read_text_file(file)
    try:
        found = read_assignments(text)
        program = program_of(name, text, found.values)
        options, unused = options_of(program, found)
    except ValueError as error:
        raise InputError(f"cannot import {file}: {in_words(error)}") from None
    translation = Translation(program, options, tree)
    omitted = [
        *translation.omitted,
        *(f"{assignment}: coherer has no such setting" for assignment in unused),
        *(f"{command}: commands are never run" for command in found.commands),
    ]
    place = [] if translation.tables["decoder"] else [_take_piaware_place(translation, tree)]
    warnings = [*place, *translation.changes, *(f"not carried over: {each}" for each in omitted)]
    document = tomlkit.document()
    for comment in (f"From the settings of {program} in {file}.", *warnings, *translation.remarks):
        document.add(tomlkit.comment(_one_line(comment)))
    document.update({name: table for name, table in translation.tables.items() if table})
    return Predecessor(
        service=name,
        settings=tomlkit.dumps(document),
        warnings=tuple(map(_one_line, warnings)),
        is_on=all(found.values.get(variable, "yes") == "yes" for variable in ENABLE_VARIABLES),
        has_radio=translation.has_radio,
    )


def predecessors(tree: Tree) -> Iterator[Predecessor]:
    """Yield each Mode S decoder that has settings in the tree."""
    for program in (READSB, FA, MUTABILITY):
        if (file := tree.path(f"{DEFAULTS}/{program}")).is_file():
            try:
                yield import_station(file, tree, program)
            except InputError as error:
                yield Predecessor(service=program, error=str(error))
