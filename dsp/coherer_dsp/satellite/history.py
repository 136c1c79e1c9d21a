"""Hold the recent part of an endless array."""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import DTypeLike

from coherer_core.kernels import Array


class History:
    """A list of arrays, each at its index in the stream. Any index that is not held reads as 0."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype = dtype
        self._parts: deque[tuple[int, Array]] = deque()

    def add(self, first: int, values: Array) -> None:
        self._parts.append((first, values))

    def forget(self, before: float) -> None:
        while self._parts and self._parts[0][0] + len(self._parts[0][1]) <= before:
            self._parts.popleft()

    def copy(self) -> "History":
        """Return a history that shares these arrays, and keeps them after this one forgets them."""
        other = History(self._dtype)
        other._parts = self._parts.copy()
        return other

    def replace(self, changed: Callable[[int, Array], Array]) -> None:
        """Replace each array by `changed(first, values)`. A copy keeps the old arrays."""
        self._parts = deque((at, changed(at, values)) for at, values in self._parts)

    def parts(self, first: int, end: int) -> Iterator[Array]:
        """Yield views of the values that are held between two indices."""
        return (values for _, values in self._placed(first, end))

    def read(self, first: int, end: int) -> Array:
        out = np.zeros(end - first, self._dtype)
        self.read_into(first, out)
        return out

    def read_into(self, first: int, zeros: Array) -> None:
        for at, values in self._placed(first, first + len(zeros)):
            zeros[at - first : at - first + len(values)] = values

    def _placed(self, first: int, end: int) -> Iterator[tuple[int, Array]]:
        for at, values in self._parts:
            low, high = max(first, at), min(end, at + len(values))
            if low < high:
                yield low, values[low - at : high - at]
