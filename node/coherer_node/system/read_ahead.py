"""Read an iterator on a thread of its own, a limited way ahead of its consumer."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

Item = TypeVar("Item")


class ReadAhead(Iterator[Item], Generic[Item]):
    """Gives the items in order, and then raises any exception that ended them.

    The thread waits while the items that it holds weigh `limit` or more.
    """

    def __init__(
        self, items: Iterable[Item], name: str, limit: float,
        weight: Callable[[Item], float] = lambda _: 1,
    ) -> None:  # fmt: skip
        self._limit, self._weight = limit, weight
        self._held: deque[Item] = deque()
        self._changed = threading.Condition()
        self._ended = self._stopped = False
        self._failure: BaseException | None = None
        self.thread = threading.Thread(target=self._read, args=(items,), name=name, daemon=True)
        self.thread.start()

    def _read(self, items: Iterable[Item]) -> None:
        try:
            for item in items:
                with self._changed:
                    self._held.append(item)
                    self._changed.notify()
                    while sum(map(self._weight, self._held)) >= self._limit and not self._stopped:
                        self._changed.wait()
                    if self._stopped:
                        return
        except BaseException as error:
            self._failure = error
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify()

    def __next__(self) -> Item:
        with self._changed:
            self._changed.wait_for(lambda: self._held or self._ended or self._stopped)
            if self._held and not self._stopped:
                self._changed.notify()
                return self._held.popleft()
        raise self._failure or StopIteration

    def stop(self) -> None:
        """End the iteration. The thread ends once it has made the item that it is working on."""
        with self._changed:
            self._stopped = True
            self._changed.notify_all()
