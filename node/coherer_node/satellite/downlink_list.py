"""Read a list of downlinks, as CSV with the columns name, frequency_hz and mode."""

import contextlib
import csv
import io
import itertools
import re
from pathlib import Path
from typing import NamedTuple

from coherer_core.errors import InputError
from coherer_core.records.gaps import word
from coherer_core.text_files import read_text
from coherer_dsp.satellite.downlink import Downlink
from coherer_dsp.satellite.mode_names import read_mode
from coherer_node.satellite.satyaml import LEAST_FREQUENCY_HZ, MOST_FREQUENCY_HZ

COLUMNS, OPTIONAL_COLUMNS = ("name", "frequency_hz", "mode"), ("weight", "norad")
DELIMITERS = ",;\t"
MAX_ROWS, MAX_TITLE_ROWS = 5000, 10
LEAST_WEIGHT, MOST_WEIGHT = 0.01, 100.0
GROUPED = re.compile(r"\d{1,3}([,.'\s])\d{3}(?:\1\d{3})+(?:[,.]0*)?")
ROUNDED = re.compile(r"\d[.,]\d\dE\+\d\d")  # as a spreadsheet's scientific format shows it


class Listed(NamedTuple):
    downlink: Downlink
    norad: int | None = None
    weight: float = 1.0


def _number(column: str, text: str) -> float:
    """A frequency has at least two groups of thousands, so a lone comma is a decimal one."""
    plain = text
    if grouped := GROUPED.fullmatch(text):
        plain = re.sub(r"[,.]0{0,2}$", "", text).replace(grouped[1], "")
    with contextlib.suppress(ValueError):
        return float(plain.replace(",", "."))
    raise ValueError(f"`{column}` must be a number, not {word(text)!r}")


def read_weight(text: str) -> float:
    if not LEAST_WEIGHT <= (weight := _number("weight", text)) <= MOST_WEIGHT:
        raise ValueError(f"a weight must be from {LEAST_WEIGHT:g} to {MOST_WEIGHT:g}")
    return weight


def _listed(cells: dict[str, str]) -> Listed:
    name, frequency, mode = (cells.get(column, "") for column in COLUMNS)
    if not word(name):
        raise ValueError("it has no `name`")
    if ROUNDED.fullmatch(frequency):
        raise ValueError(f"a spreadsheet has rounded {frequency}; format that column as a number")
    if not LEAST_FREQUENCY_HZ <= (hz := _number("frequency_hz", frequency)) <= MOST_FREQUENCY_HZ:
        raise ValueError(f"`frequency_hz` must be in Hz, such as 436500000, not {word(frequency)}")
    if (norad := cells.get("norad", "")) and not re.fullmatch("[0-9]{1,9}", norad):
        raise ValueError(f"`norad` must be a whole number, not {word(norad)!r}")
    downlink = Downlink(word(name), hz, (read_mode(mode),) if mode else ())
    return Listed(downlink, int(norad) if norad else None, read_weight(cells.get("weight") or "1"))


def _rows(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """Each that holds anything, with its line's number."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    kept = (row for row in rows if any(row[1]) and not row[1][0].startswith("# "))
    return list(itertools.islice(kept, MAX_ROWS + MAX_TITLE_ROWS + 1))


def _table(path: Path) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The delimiter is the one that gives the header its columns."""
    text, cause = read_text(path), f"a header must name the columns {', '.join(COLUMNS)}"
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


def read_downlinks(path: Path) -> list[Listed]:
    header, rows = _table(path)
    if twice := [name for name in COLUMNS + OPTIONAL_COLUMNS if header.count(name) > 1]:
        raise InputError(f"{path} has two columns called {twice[0]}; leave one out")
    if not 0 < len(rows) <= MAX_ROWS:
        raise InputError(f"{path} must list 1 to {MAX_ROWS} downlinks")
    listed = []
    for line, cells in rows:
        try:
            if any(cells[len(header) :]):
                raise ValueError("it has more cells than the header; quote any with a comma")
            listed.append(_listed(dict(zip(header, cells, strict=False))))
        except ValueError as error:
            raise InputError(f"line {line} of {path}: {error}") from None
    return listed
