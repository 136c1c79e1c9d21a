"""Split OMM as CSV, JSON, XML or KVN into records, and read each record alone.

A damaged record therefore costs no other. Nothing outside the records is parsed, so a file cannot
define an XML entity, and nesting costs no more than the length of one record.
"""

import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from xml.etree import ElementTree

from coherer_dsp.satellite.downlink import Elements
from coherer_node.satellite.downlink_list import DELIMITERS, MAX_TITLE_ROWS
from coherer_node.satellite.elements.omm import NUMBERS, Keywords, from_keywords, has_elements
from coherer_node.satellite.elements.sets import BadSet

Sets = Iterator[Elements | BadSet]

MAX_RECORD_CHARACTERS = 20_000  # Space-Track's records, which are the longest, have about 2,000.
# An object with no object inside it. A string never runs on into the next record of an array, and
# the closing marks are optional, so that the search neither loses step nor goes back.
JSON_OBJECT = re.compile(r'\{(?:[^{}"]++|"(?:[^"\\}\n]++|\\.|\}(?!\s*,\s*\{))*+"?)*+\}?')
XML_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
XML_SEGMENT = re.compile(r"<(/?)(?:\w{1,20}:)?segment\b[^<>]*>")
XML_PREFIX = re.compile(r"(</?|\s)\w{1,20}:(?=\w+[\s/>=])")  # of a namespace
KVN_LINE = re.compile(r"^[ \t]*+([A-Z_0-9]++)[ \t]*+=(.*)(\n?)", re.MULTILINE)
KVN_UNIT = re.compile(r"(?<=[\d.]) ?\[[^\[\]]*\]$")
NAME = re.compile(r'(?:OBJECT_NAME|tle0)(?:"\s*+:\s*+"|>)([^"<]*)')


def _keywords(pairs: Iterable[tuple[str, object]]) -> Keywords:
    """Return the values as text, by keywords that are spelt as the standard spells them."""
    return {
        key.strip().upper().replace(" ", "_"): str(value).strip()
        for key, value in pairs
        if value is not None
    }


def _record(text: str, number: int, parse: Callable[[str], Keywords]) -> Sets:
    """Yield the set in a record of JSON or XML, unless the record is of something else."""
    place = f"record {number}"
    try:
        if len(text) > MAX_RECORD_CHARACTERS:
            raise ValueError
        keywords = parse(text)
    except (ValueError, RecursionError, ElementTree.ParseError):
        if name := NAME.search(text):
            damage = "the record is cut short, too long or wrongly written"
            yield from_keywords({"OBJECT_NAME": name[1]}, place, damage)
    else:
        if has_elements(keywords) or "OBJECT_NAME" in keywords:
            yield from_keywords(keywords, place)


def _json_keywords(text: str) -> Keywords:
    plain = re.sub(r",\s*+\}$", "}", text)  # Editing by hand often leaves a last comma.
    return _keywords(json.loads(plain, parse_int=str, parse_float=str).items())


def read_json(text: str) -> Sets:
    for number, found in enumerate(JSON_OBJECT.finditer(text), 1):
        yield from _record(found[0], number, _json_keywords)


def _xml_keywords(text: str) -> Keywords:
    plain = XML_PREFIX.sub(r"\1", text) if re.search(r"<\w+:|xsi:", text) else text
    return _keywords((each.tag, each.text) for each in ElementTree.fromstring(plain).iter())


def read_xml(text: str) -> Sets:
    text = XML_COMMENT.sub("", text)
    tags = itertools.pairwise(itertools.chain(XML_SEGMENT.finditer(text), [None]))
    segments = ((tag, following) for tag, following in tags if tag and not tag[1])
    for number, (tag, following) in enumerate(segments, 1):
        segment = text[tag.start() : following.end() if following else None]
        yield from _record(segment, number, _xml_keywords)


def read_kvn(text: str) -> Sets:
    """Yield each message's set. A message starts where a keyword comes for a second time."""
    keywords, number, damage = Keywords(), 1, ""
    for line in KVN_LINE.finditer(text):
        key, value, ending = line.groups()
        if key in keywords and key != "COMMENT":
            yield from_keywords(keywords, f"record {number}")
            keywords, number = {}, number + 1
        keywords[key] = value.strip() if key == "OBJECT_NAME" else KVN_UNIT.sub("", value.strip())
        damage = "the file may be cut short in BSTAR" * (key == "BSTAR" and not ending)
    yield from_keywords(keywords, f"record {number}", damage)


def _cells(line: str, delimiter: str) -> list[str]:
    """Return the cells of one line, so that an unclosed quote costs no other line."""
    if len(line) > MAX_RECORD_CHARACTERS:
        return [line[:MAX_RECORD_CHARACTERS].partition(delimiter)[0]]
    return next(csv.reader([line.rstrip("\n")], delimiter=delimiter, skipinitialspace=True))


def _header(line: str, delimiter: str) -> list[str]:
    names = (re.sub(r"[(\[].*", "", cell) for cell in _cells(line.lstrip("#"), delimiter))
    return [re.sub(r"\W+", "_", name.upper()).strip("_") for name in names]


def csv_header(text: str) -> tuple[int, str, list[str]] | None:
    """Return the header's line number, delimiter and keywords, or None if the text is no table."""
    lines = enumerate(text[: MAX_TITLE_ROWS * MAX_RECORD_CHARACTERS].split("\n"), 1)
    for number, line in itertools.islice((each for each in lines if each[1]), MAX_TITLE_ROWS):
        for delimiter in DELIMITERS + "|":
            if len(header := _header(line, delimiter)) > 1 and has_elements(header):
                while not header[-1]:
                    header.pop()
                return number, delimiter, header
    return None


def read_csv(text: str, header_number: int, delimiter: str, header: list[str]) -> Sets:
    for number, line in itertools.islice(enumerate(io.StringIO(text), 1), header_number, None):
        cells = _cells(line, delimiter)
        if line.startswith("# ") or not "".join(cells).strip():
            continue
        if has_elements(cells):  # Files that were joined end to end repeat their headers.
            header = _header(line, delimiter)
            continue
        damage = ""
        if twice := [key for key in ("EPOCH", *NUMBERS) if header.count(key) > 1]:
            damage = f"two columns are called {twice[0]}"
        elif len(cells) < len(header):
            damage = "the row is cut short"
        elif "".join(cells[len(header) :]).strip():
            damage = "the row has more cells than the header; quote any with a comma"
        yield from_keywords(_keywords(zip(header, cells, strict=False)), f"line {number}", damage)
