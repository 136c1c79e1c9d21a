"""Read a file of orbital elements in any format, and find a satellite's sets in it."""

import itertools
import re
import zlib
from pathlib import Path
from typing import NamedTuple

from coherer_core.errors import InputError
from coherer_core.text_files import read_text_file
from coherer_dsp.satellite.downlink import Elements, ElementSets
from coherer_node.satellite.elements import omm_formats
from coherer_node.satellite.elements.sets import MAX_FILE_BYTES, MAX_LINES, MAX_SETS, BadSet
from coherer_node.satellite.elements.tle import read_tle

SNIFFED_CHARACTERS = 2000  # JSON or a web page starts within these, after any comments.
MAX_RECORD_MARKS = 2 * MAX_SETS  # A record of JSON may be wrapped, and one of XML has two tags.
MAX_KVN_LINES = 4 * MAX_LINES  # KVN has a line for each keyword.


class ElementFile(NamedTuple):
    satellites: list[ElementSets]  # each satellite's sets, from the oldest to the latest
    bad_sets: list[BadSet]


def _limit(path: Path, count: int, most: int, things: str) -> None:
    if count > most:
        raise InputError(f"{path} has over {most:,} {things}; give a file of fewer satellites")


def _sets(path: Path, text: str) -> omm_formats.Sets:
    """Read the text in the format that its content shows, whatever the file is called."""
    if re.search(r'(?m)^[ \t\[]*+\{\s*+["}]', text[:SNIFFED_CHARACTERS]):
        _limit(path, text.count("{"), MAX_RECORD_MARKS, "JSON objects")
        return omm_formats.read_json(text)
    if re.match(r"\s*+<", text) and omm_formats.XML_SEGMENT.search(text):
        if "<!ENTITY" in text:
            raise InputError(f"{path} defines XML entities, which OMM does not use; remove them")
        _limit(path, text.count("segment") + text.count("<!--"), MAX_RECORD_MARKS, "XML records")
        return omm_formats.read_xml(text)
    if re.search(r"MEAN_MOTION[ \t]*+=", text):
        _limit(path, text.count("\n"), MAX_KVN_LINES, "lines")
        return omm_formats.read_kvn(text)
    _limit(path, text.count("\n"), MAX_LINES, "lines")
    header = omm_formats.csv_header(text)
    return omm_formats.read_csv(text, *header) if header else read_tle(text)


def read_elements(path: Path) -> ElementFile:
    """Return a file's element sets, or raise InputError if none can be used."""
    text = read_text_file(path, MAX_FILE_BYTES)
    text = text.replace("\N{NO-BREAK SPACE}", " ").replace("\N{BYTE ORDER MARK}", "")
    found = list(itertools.islice(_sets(path, text), MAX_SETS + 1))
    _limit(path, len(found), MAX_SETS, "element sets")
    bad_sets = [each for each in found if isinstance(each, BadSet)]
    by_epoch: dict[int | str, dict[float, Elements]] = {}  # Of two for one epoch, the last is kept.
    for each in found:
        if isinstance(each, Elements):
            by_epoch.setdefault(each.numbers[0] if each.numbers else each.name, {})[
                each.epoch_s
            ] = each
    if bad_sets and not by_epoch:
        raise InputError(f"{path} has no elements that can be used; the first is {bad_sets[0]}")
    if not by_epoch:
        is_page = re.search(r"(?i)<(!doctype )?html", text[:SNIFFED_CHARACTERS])
        cause = "is a web page, so its download may have failed" if is_page else "has no elements"
        raise InputError(f"{path} {cause}; give TLEs, or OMM as CSV, JSON, XML or KVN")
    return ElementFile(
        [tuple(map(own.__getitem__, sorted(own))) for own in by_epoch.values()], bad_sets
    )


def checksum(path: Path) -> int:
    """Return the CRC-32 of a file up to the limit on its size, or 0 if it is unreadable."""
    try:
        with path.open("rb") as file:
            crc = 0
            while file.tell() <= MAX_FILE_BYTES and (piece := file.read(1 << 20)):
                crc = zlib.crc32(piece, crc)
            return crc
    except OSError:
        return 0


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


class Index:
    """Finds a satellite's sets by its number, or else by its name."""

    def __init__(self, file: ElementFile) -> None:
        # A key is a number or a name, and whether that is only a second number or part of a name.
        self._found: dict[tuple[int | str | None, bool], list[ElementSets]] = {}
        for sets in file.satellites:
            self._add(sets, {each.name for each in sets}, sets[-1].numbers)
        # A satellite whose sets are all bad keeps its name, so that no other is taken for it.
        for name in {each.name for each in file.bad_sets}:
            if (_plain(name), False) not in self._found:
                self._add((), {name}, ())

    def _add(self, sets: ElementSets, names: set[str], numbers: tuple[int, ...]) -> None:
        keys: set[tuple[int | str, bool]] = {
            *((number, n > 0) for n, number in enumerate(numbers)),
            *((_plain(name), False) for name in names),
            *((_plain(part), True) for name in names for part in re.split("[()]", name)),
        }
        for key in keys:
            self._found.setdefault(key, []).append(sets)

    def sets_of(self, name: str, norad: int | None) -> ElementSets:
        """Return the sets, or none if no satellite or several match.

        A name matches a whole name, or failing that a part inside or outside brackets.
        """
        for key in itertools.product((norad, _plain(name) or None), (False, True)):
            if found := self._found.get(key):
                return found[0] if len(found) == 1 else ()
        return ()
