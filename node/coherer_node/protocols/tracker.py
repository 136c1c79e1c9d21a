"""The base class of a protocol's map, which turns messages into JSON files."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # It loads Numba, which `--help` cannot wait for.
    from coherer_core.kernels import Array


class Tracker(ABC):
    """The state of the targets in range. The node calls a tracker from one thread at a time.

    `now_s` is on a steady clock, and `wall_s` is Unix time.
    """

    def __init__(self, receiver: tuple[float, float] | None, refresh_s: float) -> None:
        self.receiver = receiver  # the station's latitude and longitude
        self.refresh_s = refresh_s  # the time between two versions of the files

    @abstractmethod
    def update(self, messages: "Array", now_s: float, remote: bool = False) -> None:
        """Apply messages to their targets. `remote` messages came from other receivers."""

    @abstractmethod
    def files(self, now_s: float, wall_s: float) -> dict[str, Any]:
        """Return the content of each file, by name. Content that changes must be a new object."""

    def expire_files(self) -> None:
        """Make the next call of `files` rebuild every file, even those that it seldom rebuilds."""
        return

    def take_range_m(self) -> float:
        """Return the greatest range of a target since the last call, or 0."""
        return 0.0

    def counts(self, now_s: float) -> dict[str, Any]:
        """Return figures for `extend_statistics`. The node asks at each step of stats.json."""
        return {}

    def extend_statistics(
        self, content: dict[str, Any], counts: Mapping[str, Any], rises: Mapping[str, Counter[str]]
    ) -> None:
        """Add the protocol's own keys to the content of stats.json.

        `counts` is the last result of `counts`. For each period in `content`, `rises` has the
        amount by which each integer in `counts` rose during that period.
        """
        return

    def kept(self) -> bytes:
        """Return the state that should outlast a restart, or empty bytes."""
        return b""

    def restore(self, data: bytes) -> None:
        """Restore the state that `kept` returned before a restart. The data may be damaged."""
        return
