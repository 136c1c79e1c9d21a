"""The base class of the iterators that `decode` and `frames` return."""

from abc import abstractmethod
from collections.abc import Generator, Iterator
from typing import Self, TypeVar

from coherer_core.kernels import Array
from coherer_node.api.columns import as_array

Item = TypeVar("Item")


class Results(Iterator[Item]):
    """An iterator that decodes as it is read, and a context manager that closes it."""

    def __init__(self, items: Generator[Item, None, None]) -> None:
        self._items = items

    def __next__(self) -> Item:
        return next(self._items)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop decoding, and close the recording. The iterator then gives nothing more."""
        self._items.close()

    @abstractmethod
    def columns(self) -> dict[str, Array]: ...

    def array(self) -> Array:
        """Read the rest of the source, and return `columns()` as one NumPy structured array."""
        return as_array(self.columns())
