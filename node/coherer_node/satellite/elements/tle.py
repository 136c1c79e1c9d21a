"""Read two-line element sets (TLEs), each with or without a line for its name."""

import math
import re
from collections.abc import Iterator

from sgp4.api import Satrec
from sgp4.io import compute_checksum

from coherer_core.records.gaps import to_word
from coherer_dsp.satellite.downlink import Elements
from coherer_dsp.satellite.orbits import DAY_S, UNIX_EPOCH_JD
from coherer_node.satellite.elements.sets import BadSet, checked

LINE_CHARACTERS = 69
# A line of a set, even if it is cut short or has lost spaces. Alpha-5 numbers start with a letter.
LINE = re.compile(r"[12]\s+[A-Z]?\d{1,9}[A-Z]?(\s+[\d.]|$)|[12]\s.{48}")
# The checksum cannot tell a decimal point from a 0, so the points' columns are checked.
POINTS = {"1": (23,), "2": (11, 20, 37, 46, 54)}
SGP4_XP = "4"  # the ephemeris type of elements that SGP4 would misread


def _check(line: str, kind: str) -> None:
    """Raise ValueError if line `kind` of a set is damaged."""
    if not line.startswith(kind):
        raise ValueError(f"line {kind} of the set is missing")
    if len(line) != LINE_CHARACTERS or not (line.isascii() and line.isprintable()):
        raise ValueError(
            f"line {kind} of the set must have {LINE_CHARACTERS} characters, "
            "with every space and the checksum"
        )
    if line[-1] != str(compute_checksum(line)):
        raise ValueError(f"the checksum of line {kind} of the set is wrong")
    if any(line[at] != "." for at in POINTS[kind]) or re.search(r"[^\d .+-]", line[17:]):
        raise ValueError(f"a number in line {kind} of the set is damaged")


def from_lines(name: str, first: str, second: str) -> Elements:
    """Return the elements in two lines, or raise ValueError."""
    _check(first, "1")
    _check(second, "2")
    if first[2:7] != second[2:7]:
        raise ValueError("the two lines are of different satellites")
    if first[62] == SGP4_XP:
        raise ValueError("the elements are for SGP4-XP, not SGP4")
    model = Satrec.twoline2rv(first, second)
    epoch_s = (model.jdsatepoch - UNIX_EPOCH_JD + model.jdsatepochF) * DAY_S
    if not 0 <= model.epochdays < 368:
        raise ValueError("the epoch is not a day of the year")
    angles_deg = map(math.degrees, (model.inclo, model.nodeo, model.argpo, model.mo))
    numbers = epoch_s, model.no_kozai * 1440 / math.tau, model.ecco, *angles_deg, model.bstar
    return checked(Elements(name or str(model.satnum), (model.satnum,), *numbers))


def name_in(line: str) -> str:
    """Return the name in a set's title line, which Space-Track starts with a 0."""
    return to_word(line.removeprefix("0 "))


def read_tle(text: str) -> Iterator[Elements | BadSet]:
    stripped = enumerate(map(str.strip, text.split("\n")), 1)
    lines = [(number, line) for number, line in stripped if line and not line.startswith("#")]
    name, at = "", 0
    while at < len(lines):
        (number, first), at = lines[at], at + 1
        if not LINE.match(first):
            name = first
            continue
        second = lines[at][1] if at < len(lines) else ""
        if first[0] == "1" and second[:1] == "2" and LINE.match(second):
            at += 1
        else:
            second = ""
        try:
            yield from_lines(name_in(name), first, second)
        except ValueError as error:
            yield BadSet(name_in(name) or to_word(first[2:7]), f"line {number}", str(error))
        name = ""
