"""Find each protocol's demo through the entry-point group `coherer.demos`."""

import importlib.metadata
from pathlib import Path
from typing import Any, NamedTuple, Protocol


class Station(NamedTuple):
    """One node of the demo."""

    name: str
    recording: Path  # in cu8
    flags: list[str]  # with which `coherer replay` plays the recording


class Show(Protocol):
    """A protocol's part of the demo: the recordings to play, and the table of targets to print."""

    seconds: float  # the length of the demo, unless the user gives another
    title: str  # the table's title, with {} for the number of targets
    # The format of each column, by name. The first column identifies the target, and the dashboard
    # fills the column `heard` with the target's number of messages.
    columns: dict[str, str]

    def stations(self, folder: Path) -> list[Station]:
        """Return the stations, whose recordings are to be in `folder`. The first is overloaded."""

    def simulate(self, stations: list[Station], seconds: float) -> None:
        """Write the stations' recordings."""

    def row(self, message: dict[str, Any]) -> dict[str, Any]:
        """Return the values that a message's JSON fields give for the table's columns."""


SHOWS = {entry.name: entry for entry in importlib.metadata.entry_points(group="coherer.demos")}
