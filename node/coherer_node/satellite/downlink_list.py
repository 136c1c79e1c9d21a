"""Read a list of downlinks, as CSV with the columns name, frequency_hz and mode."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from coherer_core.errors import InputError
from coherer_core.records.gaps import to_word
from coherer_core.text_files import read_text_file
from coherer_dsp.satellite.contents import Contents
from coherer_dsp.satellite.downlink import Downlink
from coherer_dsp.satellite.layouts import Layout
from coherer_dsp.satellite.mode_names import read_mode
from coherer_node.satellite.satyaml import MAX_FREQUENCY_HZ, MIN_FREQUENCY_HZ

COLUMNS, OPTIONAL_COLUMNS = ("name", "frequency_hz", "mode"), ("weight", "norad")
DELIMITERS = ",;\t"
MAX_ROWS, MAX_TITLE_ROWS = 5000, 10
MIN_WEIGHT, MAX_WEIGHT = 0.01, 100.0
GROUPED = re.compile(r"\d{1,3}([,.'\s])\d{3}(?:\1\d{3})+(?:[,.]0*)?")  # as in 436,500,000.00
ROUNDED = re.compile(r"\d[.,]\d\dE\+\d\d")  # as a spreadsheet shows 4.37E+08


class ListEntry(NamedTuple):
    """A downlink that the user listed, with its satellite's NORAD number and weight."""

    downlink: Downlink
    norad: int | None = None
    weight: float = 1.0
    contents: Contents | None = None  # of the frames, if SatYAML describes the downlink


def _number(column: str, text: str) -> float:
    """Parse a number as a spreadsheet may write it.

    A frequency has at least two groups of thousands, so a lone comma is a decimal comma.
    """
    plain = text
    if grouped := GROUPED.fullmatch(text):
        plain = re.sub(r"[,.]0{0,2}$", "", text).replace(grouped[1], "")
    with contextlib.suppress(ValueError):
        return float(plain.replace(",", "."))
    raise ValueError(f"`{column}` must be a number, not {to_word(text)!r}")


def read_weight(text: str) -> float:
    if not MIN_WEIGHT <= (weight := _number("weight", text)) <= MAX_WEIGHT:
        raise ValueError(f"a weight must be from {MIN_WEIGHT:g} to {MAX_WEIGHT:g}")
    return weight


def _entry(cells: dict[str, str], described: Sequence[Layout]) -> ListEntry:
    name, frequency, mode = (cells.get(column, "") for column in COLUMNS)
    if not to_word(name):
        raise ValueError("the row has no `name`")
    if ROUNDED.fullmatch(frequency):
        raise ValueError(f"a spreadsheet has rounded {frequency}; format that column as a number")
    if not MIN_FREQUENCY_HZ <= (hz := _number("frequency_hz", frequency)) <= MAX_FREQUENCY_HZ:
        raise ValueError(
            f"`frequency_hz` must be in Hz, such as 436500000, not {to_word(frequency)}"
        )
    if (norad := cells.get("norad", "")) and not re.fullmatch("[0-9]{1,9}", norad):
        raise ValueError(f"`norad` must be a whole number, not {to_word(norad)!r}")
    downlink = Downlink(to_word(name), hz, (read_mode(mode, described),) if mode else ())
    return ListEntry(
        downlink, int(norad) if norad else None, read_weight(cells.get("weight") or "1")
    )


def _rows(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """Return each row that is neither empty nor a comment, with its line number."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    kept = (row for row in rows if any(row[1]) and not row[1][0].startswith("# "))
    return list(itertools.islice(kept, MAX_ROWS + MAX_TITLE_ROWS + 1))


def _table(path: Path) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """Return the header and the rows, using whichever delimiter gives the header its columns."""
    text, cause = read_text_file(path), f"a header must name the columns {', '.join(COLUMNS)}"
    for delimiter in DELIMITERS:
        try:
            rows = _rows(text, delimiter)
        except csv.Error as error:
            cause = f"its quotes are broken ({error})" if delimiter in text else cause
            continue
        for n, (_, cells) in enumerate(rows[:MAX_TITLE_ROWS]):
            header = [re.sub(r"\W+", "_", cell.lower()).strip("_") for cell in cells]
            if set(header) >= set(COLUMNS):
                return header, rows[n + 1 :]
    raise InputError(f"{path} is not a list of downlinks: {cause}")


def read_downlinks(path: Path, described: Sequence[Layout] = ()) -> list[ListEntry]:
    header, rows = _table(path)
    if twice := [name for name in COLUMNS + OPTIONAL_COLUMNS if header.count(name) > 1]:
        raise InputError(f"{path} has two columns called {twice[0]}; leave one out")
    if not 0 < len(rows) <= MAX_ROWS:
        raise InputError(f"{path} must list 1 to {MAX_ROWS} downlinks")
    entries = []
    for line, cells in rows:
        try:
            if any(cells[len(header) :]):
                raise ValueError("the row has more cells than the header; quote any with a comma")
            entries.append(_entry(dict(zip(header, cells, strict=False)), described))
        except ValueError as error:
            raise InputError(f"line {line} of {path}: {error}") from None
    return entries
