"""Write recordings' messages to a file, as a table or in a feed's format."""

import importlib.util
import io
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from coherer_core.errors import InputError
from coherer_core.kernels import Array
from coherer_core.spreadsheets import escape_formula
from coherer_decoder.columns import Column, Kinds
from coherer_decoder.messages import buffer_weight, joined
from coherer_node.config.plan import Plan
from coherer_node.outputs.formats import Formatter
from coherer_node.outputs.tables import Table, Tabulator
from coherer_node.protocols.declaration import TABLE_FORMATS, Protocol

# A table in a file is written in groups of about this many rows. A larger group compresses better
# and costs fewer calls, but takes more memory.
GROUP_ROWS = 1 << 15
NEEDS_QUOTES = re.compile(r'^$|[",\r\n]')
File = io.RawIOBase | io.BufferedIOBase


def is_table(protocol: Protocol, name: str) -> bool:
    """Return whether a format is a table. A protocol's own format of that name comes first."""
    return name in TABLE_FORMATS and name not in protocol.formats


def check_format(protocol: Protocol, name: str) -> None:
    """Refuse a format that the protocol lacks, or whose library is not installed."""
    names = dict.fromkeys(["jsonl", *protocol.formats, *TABLE_FORMATS])
    if name not in names and name != "none":
        raise InputError(f"{protocol.title} has no output {name!r}; use {', '.join(names)}")
    if name == "parquet" and is_table(protocol, name) and not importlib.util.find_spec("pyarrow"):
        raise InputError(
            "Parquet needs pyarrow; install it with pip install '.[parquet]', or use csv"
        )


def needs_fields(protocol: Protocol, name: str) -> bool:
    return is_table(protocol, name) or protocol.has_fields(name)


def _csv_text(text: str) -> str:
    text = escape_formula(text)
    return '"' + text.replace('"', '""') + '"' if NEEDS_QUOTES.search(text) else text


def _csv_cells(values: Array, kind: type) -> Array:
    """Return the text of a column's values. A value that recurs is formatted once."""
    if kind is bool:
        return np.array(["false", "true"], object)[values.astype(np.intp)]
    if kind in (int, float):
        distinct, which = np.unique(values.astype(kind), return_inverse=True)
        return np.array(list(map(str, distinct.tolist())), object)[which]
    texts = list(map(" ".join, values)) if kind is list else values.tolist()
    if "".join(texts).encode(errors="replace").isalnum() and all(texts):
        return np.fromiter(texts, object, len(texts))
    cells = {text: _csv_text(text) for text in set(texts)}
    return np.array([cells[text] for text in texts], object)


class CsvFile:
    """Writes tables as CSV, by RFC 4180, in UTF-8. A missing value is an empty cell."""

    def __init__(self, file: File, kinds: Kinds) -> None:
        self._file, self._kinds = file, kinds
        file.write(",".join(map(_csv_text, kinds)).encode() + b"\r\n")

    def write(self, table: Table) -> None:
        """Write the table. Most of its cells are empty, so only the others are handled."""
        columns = [table.column(key) for key in self._kinds]
        # A row's parts are its values, each after its commas, and then its last commas and its end.
        sizes = 2 * np.bincount(np.concatenate([rows for rows, _ in columns])) + 1
        parts, places = np.empty(sizes.sum(), object), sizes.cumsum() - sizes
        commas = np.array(["," * n for n in range(len(columns))], object)
        last_columns = np.zeros(table.length, np.intp)
        for n, ((rows, values), kind) in enumerate(zip(columns, self._kinds.values(), strict=True)):
            if len(rows):
                at = places[rows]
                parts[at], parts[at + 1] = commas[n - last_columns[rows]], _csv_cells(values, kind)
                places[rows], last_columns[rows] = at + 2, n
        parts[places] = (commas[::-1] + "\r\n")[last_columns]
        self._file.write("".join(parts.tolist()).encode(errors="replace"))

    def close(self) -> None:
        """Do nothing, since CSV has no ending."""


class Writer:
    """Writes one or more recordings' messages. Call `begin` before those of each recording.

    With `prompt`, CSV is written as soon as it is given, for a reader that is waiting.
    """

    def __init__(self, file: File, name: str, prompt: bool = False) -> None:
        self._file, self._name = file, name
        self._group_rows = 1 if prompt and name == "csv" else GROUP_ROWS
        self._protocol: Protocol | None = None  # of the first recording
        self._tables: Any = None  # a `CsvFile` or a `ParquetFile`
        self._held: list[Array] = []
        self._held_rows = 0
        self._write: Callable[[Array], object]

    def begin(self, plan: Plan, recording: str | None = None) -> None:
        """Start a recording. If it is named, JSON lines and tables have the field `recording`."""
        self._flush()
        protocol = self._protocol = self._protocol or plan.protocol
        if protocol is not plan.protocol and self._name != "jsonl":
            raise InputError(
                f"{plan.protocol.title} cannot follow {protocol.title} in one file; give --out"
            )
        if not is_table(plan.protocol, self._name):
            formatter, self._group_rows = Formatter(plan, recording=recording), 1
            self._write = lambda messages: self._file.write(
                formatter.messages(self._name, messages)
            )
            return
        tabulator = Tabulator(plan)
        if self._tables is None:
            self._tables = self._open_tables(
                {**tabulator.kinds, **({} if recording is None else {"recording": str})}
            )

        def write(messages: Array) -> None:
            table = tabulator.table(messages)
            names = np.full(table.length, recording, object)
            table.columns["recording"] = Column(np.arange(table.length), names)
            self._tables.write(table)

        self._write = write

    def _open_tables(self, kinds: Kinds) -> Any:
        if self._name == "csv":
            return CsvFile(self._file, kinds)
        from coherer_node.outputs.parquet import (
            ParquetFile,  # pyarrow is optional, and slow to load
        )

        return ParquetFile(self._file, kinds)

    def write(self, messages: Array) -> None:
        if len(messages):
            self._held.append(messages)
            self._held_rows += buffer_weight(messages)
            if self._held_rows >= self._group_rows:
                self._flush()

    def _flush(self) -> None:
        held, self._held, self._held_rows = self._held, [], 0
        if held:
            self._write(joined(held))

    def close(self) -> None:
        """Write the messages that are held, and the format's ending. The file stays open."""
        try:
            self._flush()
        finally:
            if self._tables:
                self._tables.close()
