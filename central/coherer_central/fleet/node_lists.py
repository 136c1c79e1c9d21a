"""Read a list of nodes, as a person or a spreadsheet saves one."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from coherer_core.errors import InputError

MAX_LISTED_NODES = 20_000  # in one file, which is enrolled in one transaction
MAX_LIST_BYTES = 8 << 20  # room for that many rows, with columns that are not read
HEADER_LINES = 10  # at the top of a list, in which its header is looked for
CAPTION_ROWS = 3  # More rows than this with no group are taken for nodes.
DELIMITERS = ",;\t|"
# The titles that a column of names may have, the most likely first, in the form of `_title`.
SURE_TITLES = "name", "node", "nodename", "hostname"
NAME_TITLES = (
    *SURE_TITLES, "names", "nodes", "stationname", "receivername", "devicename", "station",
    "stations", "receiver", "receivers", "host", "hosts", "device", "sensor", "feeder", "nodeid",
    "stationid", "callsign", "sitename", "site", "sites", "id",
)  # fmt: skip
# Other words that are more often a column's title than a node's or a group's name.
OTHER_TITLE = re.compile(
    "(group|location|region|area|zone|place|city|country|lat|latitude|lon|lng|longitude|altitude|"
    "address|ip|owner|contact|operator|note|remark|comment|description|status|type|tag|label|"
    "serial|antenna|token|nom|nombre|nome|naam|namn|navn|nimi|nazwa|groupe|gruppe|grupo|"
    r"gruppo|groep|standort|ort|estación|stazione|knoten|имя|название|станция|группа|名前|名称|이름)s?\d*"
)
GROUP_TITLE = re.compile(r"group.*|.+groups?")
# A code fence, a comment, Excel's `sep=;` line, or the rule under a Markdown table's header.
NOT_A_ROW = re.compile(r"^(```.*|#( .*|#.*)?|sep=.|[-|: ]*---[-|: ]*)$", re.MULTILINE)


class NodeList(NamedTuple):
    rows: list[list[str]]  # each a node's name, and then its groups
    unread_titles: list[str]  # of the header's other columns


class _Row(NamedTuple):
    line: int
    cells: list[str]

    def __str__(self) -> str:
        return f"line {self.line} ({', '.join(filter(None, self.cells))[:80]!r})"


def _title(cell: str) -> str:
    """Return a cell in lower case, without spaces, punctuation or a remark in brackets."""
    return re.sub(r"\([^()]*\)|[\W_]", "", cell.casefold())


def _is_title(cell: str) -> bool:
    title = _title(cell)
    # `site1` is a name, whereas `group1` is a title.
    is_numbered = title[-1:].isdigit() and not title.startswith("group")
    return title in NAME_TITLES or (not is_numbered and bool(OTHER_TITLE.fullmatch(title)))


def _rows(text: str) -> list[_Row]:
    """Split a list into rows, without the rows and the leading columns that are empty."""
    # A header may be written as a comment, as in `# name,group`.
    text = re.sub(r"\A# *(?=(name|node|hostname) *[,;\t])", "", text, flags=re.IGNORECASE)
    text = NOT_A_ROW.sub("", text).replace("\N{NO-BREAK SPACE}", " ")
    lines = re.sub(r'"[^"]*"', "", text).splitlines()
    delimiter = max(DELIMITERS, key=lambda d: (sum(d in line for line in lines), text.count(d)))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = [_Row(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: the quotes are broken ({error})") from None
    rows = [row for row in rows if any(row.cells)]
    margin = min((next(k for k, c in enumerate(row.cells) if c) for row in rows), default=0)
    return [_Row(row.line, row.cells[margin:]) for row in rows]


def _header_index(rows: Sequence[_Row]) -> int | None:
    """Return the index of the row that is surely a header. Any rows above it are a caption."""
    for n, row in enumerate(rows[:HEADER_LINES]):
        cells = list(filter(None, row.cells))
        titles = set(map(_title, cells))
        is_wide = len(cells) > 1
        if not is_wide and any(sum(map(bool, later.cells)) > 1 for later in rows[n + 1 : n + 3]):
            continue  # A header is as wide as its table.
        if titles & set(SURE_TITLES if n == 0 else ["name"]):
            return n
        under_caption = all(sum(map(bool, above.cells)) < len(cells) for above in rows[:n])
        if under_caption and sum(map(_is_title, cells)) > 1:
            return n
    return None


def _doubt(rows: Sequence[_Row]) -> str:
    """Say why a first row may not be a node's, or return an empty text."""
    (first, *others), rest = rows[0].cells, [row.cells for row in rows[1:]]
    groups = {cell for row in rest for cell in row[1:] if cell}
    if titles := list(filter(_is_title, [first, *(cell for cell in others if cell not in groups)])):
        return f"{titles[0]!r} is a common title"
    if len(rest) < 2 or groups.intersection(others):
        return ""  # It shares a group with another node.
    has_group = [any(row.cells[1:]) for row in rows]
    caption_rows = has_group.index(True) if any(has_group) else 0
    if 0 < caption_rows <= min(CAPTION_ROWS, len(rows) - 2) and all(has_group[caption_rows:]):
        return "it has no group, like a caption"
    for trait, pattern in (("a digit", r".*\d"), ("a capital", "[^a-z]*[A-Z]"), ("a space", ".* ")):
        has = [bool(re.match(pattern, name)) for name in (first, *(row[0] for row in rest))]
        is_like_a_title = has[0] != (trait == "a digit")
        if is_like_a_title and has[0] not in has[1:]:
            return f"only its name has {trait}" if has[0] else f"only its name lacks {trait}"
    return ""


def _under_header(
    header: _Row, rows: Sequence[_Row], is_told: bool
) -> tuple[list[_Row], list[str]]:
    """Return the rows with only the name and the groups, and the titles of the other columns."""
    titles = list(map(_title, header.cells))
    groups = [k for k, title in enumerate(titles) if GROUP_TITLE.fullmatch(title)]
    named = [titles.index(title) for title in NAME_TITLES if title in titles]
    if is_told and not set(titles) & set(SURE_TITLES) and titles[0] and 0 not in groups:
        named = [0]
    elif not set(titles) & set(SURE_TITLES) and (not named or titles[named[0]] in ("site", "id")):
        # These two titles often stand beside a column of names whose title is not known here.
        named = [] if named[:1] != [0] or len(titles) - len(groups) > 1 else named
    if not named or titles.count(titles[named[0]]) > 1:
        count = "two columns with the same title" if named else "no column called name"
        raise InputError(f"the header in {header} has {count}; title the column of names `name`")
    kept = [named[0], *groups]
    for row in rows:
        if any(row.cells[len(titles) :]):
            raise InputError(f"{row} has more cells than the header; put a cell's text in quotes")
    rows = [row for row in rows if row.cells != header.cells]  # Joined lists repeat the header.
    picked = [_Row(r.line, [r.cells[k] if k < len(r.cells) else "" for k in kept]) for r in rows]
    return picked, [cell for k, cell in enumerate(header.cells) if cell and k not in kept]


def read_list(text: str, has_header: bool | None = None) -> NodeList:
    """Parse a list of nodes. Unless `has_header` says, a header is recognised by its titles.

    Raise InputError if the first row could be either a header or a node.
    """
    rows, unread_titles = _rows(unicodedata.normalize("NFC", text)), list[str]()
    at = None if has_header is False else _header_index(rows)
    if rows and (at is not None or has_header):
        header, *rows = rows[at or 0 :]
        rows, unread_titles = _under_header(header, rows, bool(has_header))
    elif rows and has_header is None and (doubt := _doubt(rows)):
        raise InputError(
            f"{rows[0]} could be a header or a node, since {doubt}; "
            "give --header or --no-header, or delete the line"
        )
    if not 0 < len(rows) <= MAX_LISTED_NODES:
        raise InputError(f"the list must have 1 to {MAX_LISTED_NODES:,} nodes")
    lines: dict[str, int] = {}
    for line, (name, *_) in rows:
        if not name:
            raise InputError(f"line {line} has no name; give it one, or delete the line")
        if lines.setdefault(name, line) != line:
            raise InputError(f"lines {lines[name]} and {line} both have the name {name!r}")
    return NodeList([[*filter(None, row.cells)] for row in rows], unread_titles)
