"""A reader of the outbox, on its own thread: it sends a parcel until that is acknowledged."""

import logging
import queue
import random
import threading
import time
from collections.abc import Callable

from coherer_node.outbox.table import Parcel
from coherer_queues.uplink import Command, Present

log = logging.getLogger(__name__)

IDLE_S = 5.0  # with nothing to send, the present state still goes this often
FIRST_BACKOFF_S, LONGEST_BACKOFF_S = 0.5, 30.0


class UndeliveredError(Exception):
    """The other side did not say that it has the parcel."""


# Delivers the present state, a parcel and any trouble, and returns the commands that came back.
Carrier = Callable[[Present, Parcel, str], list[Command]]


class Mailbox:
    def __init__(self, name: str, carrier: Carrier) -> None:
        self.cursor = 0  # acknowledged
        self.trouble = ""
        self.failing = False
        self.commands: queue.SimpleQueue[Command] = queue.SimpleQueue()
        self._name, self._carrier = name, carrier
        self._present: Present | None = None
        self._parcel: Parcel = []
        self._delivered = -1  # the number of the last present state
        self._due = 0.0
        self._hurried = self._last_was_empty = False
        self._changed = threading.Condition()
        threading.Thread(target=self._run, name=name, daemon=True).start()

    @property
    def empty(self) -> bool:
        return not self._parcel

    @property
    def wants_parcel(self) -> bool:
        return self.empty and not self._last_was_empty

    @property
    def all_delivered(self) -> bool:
        return (
            self._last_was_empty
            and self._present is not None
            and self._delivered == self._present.number
        )

    def post(self, present: Present, parcel: Parcel | None) -> None:
        """`parcel` is None while the last one is still in hand."""
        with self._changed:
            news = self._present is not None and present.results != self._present.results
            self._present, self._last_was_empty = present, parcel == []
            self._parcel = parcel or self._parcel
            if (parcel or news or self._hurried) and not self.failing:
                self._due = 0.0
            self._changed.notify_all()

    def wait(self, seconds: float) -> None:
        """Until it wants another parcel."""
        with self._changed:
            self._changed.wait_for(lambda: self.wants_parcel, seconds)

    def hurry(self) -> None:
        """The node is ending: try now, and back off no further."""
        with self._changed:
            self._hurried, self._due = True, 0.0
            self._changed.notify_all()

    def _run(self) -> None:
        backoff_s = FIRST_BACKOFF_S
        while True:
            with self._changed:
                while self._present is None or time.monotonic() < self._due:
                    self._changed.wait(self._due - time.monotonic() if self._present else None)
                present, parcel, self._due = self._present, self._parcel, time.monotonic() + IDLE_S
            try:
                commands = self._carrier(present, parcel, self.trouble[:400])
            except UndeliveredError as error:
                if not self.failing:
                    log.warning(
                        "cannot deliver to %s: %s; records wait in the outbox", self._name, error
                    )
                with self._changed:
                    self.failing = True
                    wait_s = FIRST_BACKOFF_S if self._hurried else backoff_s
                    self._due = time.monotonic() + wait_s * random.uniform(0.5, 1)
                backoff_s = min(2 * backoff_s, LONGEST_BACKOFF_S)
                continue
            if self.failing:
                log.info("delivering to %s again", self._name)
            for command in commands:
                self.commands.put(command)
            with self._changed:
                if parcel:
                    self.cursor, self._parcel = parcel[-1][0], []
                elif self._parcel:
                    self._due = 0.0
                self.failing, self._delivered, backoff_s = False, present.number, FIRST_BACKOFF_S
                self._changed.notify_all()
