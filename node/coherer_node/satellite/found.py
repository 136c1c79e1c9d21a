"""List the downlinks that have given packets, in the CSV form that `--downlinks` reads."""

import csv
import io
import logging
import math
from pathlib import Path

log = logging.getLogger(__name__)

MAX_ROWS = 4096  # Further downlinks are ignored, which bounds the memory.


class FoundList:
    """The found downlinks. Each is listed at the middle of its packets' range of frequencies."""

    def __init__(self, path: str | None, announces: bool) -> None:
        self._path, self._announces, self._written = path, announces, ""
        self._ranges_hz: dict[tuple[str, str, float], tuple[float, float]] = {}

    def add(self, name: str, mode: str, downlink_hz: float, signal_hz: float) -> None:
        """Note a packet's frequency, and log a new downlink if `announces` is set."""
        key = name, mode, downlink_hz
        is_new = key not in self._ranges_hz
        if not math.isfinite(signal_hz) or (is_new and len(self._ranges_hz) == MAX_ROWS):
            return
        low_hz, high_hz = self._ranges_hz.get(key, (signal_hz, signal_hz))
        self._ranges_hz[key] = min(low_hz, signal_hz), max(high_hz, signal_hz)
        if is_new and self._announces:
            log.info("found a downlink: %s,%.0f,%s", name, round(signal_hz, -2), mode)

    def _text(self) -> str:
        rows = sorted((round(sum(hz) / 2, -3), *key[:2]) for key, hz in self._ranges_hz.items())
        csv.writer(text := io.StringIO()).writerows(
            [("name", "frequency_hz", "mode")]
            # A leading space stops a spreadsheet from running a name as a formula. The list's
            # reader strips it.
            + [(" " * (name[0] in "=+-@") + name, f"{hz:.0f}", mode) for hz, name, mode in rows]
        )
        return text.getvalue()

    def write(self) -> None:
        """Write the list, if it has a path and has changed."""
        if self._path and (text := self._text()) != self._written:
            self._written = text
            try:
                Path(self._path).write_text(text, encoding="utf-8", newline="")
            except OSError as error:
                log.warning("cannot write %s: %s", self._path, error.strerror)
