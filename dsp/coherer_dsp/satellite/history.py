"""The recent part of an endless array."""

from collections import deque

import numpy as np
from numpy.typing import DTypeLike

from coherer_queues.kernels import Array


class History:
    """It reads as zeros where it holds nothing."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype = dtype
        self._parts: deque[tuple[int, Array]] = deque()

    def add(self, first: int, values: Array) -> None:
        self._parts.append((first, values))

    def forget(self, before: float) -> None:
        while self._parts and self._parts[0][0] + len(self._parts[0][1]) <= before:
            self._parts.popleft()

    def read(self, first: int, end: int) -> Array:
        out = np.zeros(end - first, self._dtype)
        for at, values in self._parts:
            low, high = max(first, at), min(end, at + len(values))
            if low < high:
                out[low - first : high - first] = values[low - at : high - at]
        return out
