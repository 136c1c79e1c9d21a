"""Find each protocol's demo through the entry-point group `coherer.demos`."""

import importlib.metadata
from pathlib import Path
from typing import Any, Protocol


class Show(Protocol):
    """A protocol's part of the demo: the recording to play, and the table of targets to print."""

    title: str  # the table's title, with {} for the number of targets
    # The format of each column, by name. The first column identifies the target, and the dashboard
    # fills the column `heard` with the target's number of messages.
    columns: dict[str, str]

    def simulate(self, recording: Path, seconds: float) -> list[str]:
        """Write a cu8 recording, and return the flags with which `coherer replay` plays it."""

    def row(self, message: dict[str, Any]) -> dict[str, Any]:
        """Return the values that a message's JSON fields give for the table's columns."""


SHOWS = {entry.name: entry for entry in importlib.metadata.entry_points(group="coherer.demos")}
