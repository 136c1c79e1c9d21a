"""Read two-line element sets (TLEs), each with or without a line for its name."""

import re
from pathlib import Path

from sgp4.api import Satrec
from sgp4.io import compute_checksum

from coherer_core.errors import InputError
from coherer_core.records.gaps import to_word
from coherer_core.text_files import read_text_file
from coherer_dsp.satellite.downlink import Elements

MAX_FILE_BYTES = 8 << 20  # The whole public catalogue has about 5 MB.
LINE_CHARACTERS = 69
# No real B* comes near this. With much more, the search for passes never ends.
MAX_DRAG = 10.0
LINE = re.compile(r"([12]) [ \dA-Z]{4}\d[A-Z ] ?.{30}")
# The checksum cannot tell a decimal point from a 0, so the points' columns are checked.
POINTS = {"1": (23,), "2": (11, 20, 37, 46, 54)}


def _checked(line: str, kind: str) -> str:
    """Return line `kind` of a set, or raise ValueError if the line is damaged."""
    if not line.startswith(f"{kind} "):
        raise ValueError(f"line {kind} of a set is missing")
    if len(line) != LINE_CHARACTERS or not line.isascii():
        raise ValueError(f"it must have {LINE_CHARACTERS} characters, with every space kept")
    if line[-1] != str(compute_checksum(line)):
        raise ValueError("its checksum is wrong")
    if any(line[at] != "." for at in POINTS[kind]) or re.search("[eE]", line[17:]):
        raise ValueError("a number in it is damaged")
    return line


def read_elements(path: Path) -> dict[int, Elements]:
    """Return a file's element sets by catalogue number, keeping each satellite's latest set."""
    text = read_text_file(path, MAX_FILE_BYTES).replace("\N{NO-BREAK SPACE}", " ")
    lines = ((n, line.strip()) for n, line in enumerate(text.splitlines(), 1) if line.strip())
    found, name = list[tuple[float, int, Elements]](), ""
    for number, line in lines:
        if not LINE.match(line):
            name = to_word(line.removeprefix("0 "))
            continue
        try:
            first = _checked(line, "1")
            number, line = next(lines, (number, ""))
            orbit = Satrec.twoline2rv(first, second := _checked(line, "2"))
            if first[2:7] != second[2:7] or orbit.error or not abs(orbit.bstar) < MAX_DRAG:
                raise ValueError("the two lines do not make an orbit")
        except ValueError as error:
            raise InputError(f"line {number} of {path} is not valid in a TLE: {error}") from None
        elements, name = Elements(name or str(orbit.satnum), first, second), ""
        found.append((orbit.jdsatepoch + orbit.jdsatepochF, orbit.satnum, elements))
    if not found:
        raise InputError(f"{path} has no two-line elements; give a file in the TLE format")
    return {norad: elements for _, norad, elements in sorted(found, key=lambda each: each[0])}


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def elements_of(name: str, norad: int | None, catalogue: dict[int, Elements]) -> Elements | None:
    """Return a satellite's elements, found by its number or else by its name.

    The name must match only one set: its whole name, or a part inside or outside brackets.
    """
    if norad in catalogue:
        return catalogue[norad]
    named = [
        elements
        for elements in catalogue.values()
        if _plain(name) in map(_plain, [elements.name, *re.split("[()]", elements.name)])
    ]
    return named[0] if len(named) == 1 and _plain(name) else None
