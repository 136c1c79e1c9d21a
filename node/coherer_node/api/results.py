"""The base class of the iterators that `decode` and `frames` return."""

import operator
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar

import numpy as np

from coherer_core.errors import InputError
from coherer_core.kernels import Array
from coherer_node.api.columns import as_array
from coherer_node.api.sources import argument
from coherer_node.config.plan import Plan

Item = TypeVar("Item")
# A function of the number of samples that have been decoded, and of their total if that is known.
Progress = Callable[[int, int | None], object]


def progress_reporter(progress: Progress | None, plan: Plan, source: Any) -> Callable[[int], None]:
    """Return a function that passes each new count of samples on to the user's function."""
    if not (progress is None or callable(progress)):
        raise InputError("`progress` must be a function")
    size, reported = plan.recording.size, 0
    total = None if size is None else size // plan.signal.sample_format.sample_bytes
    if isinstance(source, np.ndarray):
        total = source.size if source.dtype.kind == "c" else source.size // 2

    def report(samples: int) -> None:
        nonlocal reported
        if progress and samples > reported:
            progress(reported := samples, total)

    return report


def checked_rows(rows: int) -> int:
    with argument("rows", "a whole number of at least 1"):
        if operator.index(rows) < 1:
            raise ValueError
    return int(rows)


class Results(Iterator[Item]):
    """An iterator that decodes as it is read, and a context manager that closes it."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def close(self) -> None:
        """Stop decoding, and close the recording. The iterator then gives nothing more."""

    @abstractmethod
    def columns(self) -> dict[str, Array]: ...

    def array(self) -> Array:
        """Read the rest of the source, and return `columns()` as one NumPy structured array."""
        return as_array(self.columns())
