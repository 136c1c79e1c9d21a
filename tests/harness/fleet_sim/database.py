"""The public database to which a simulated node submits its packets, over the node's uplink."""

from collections import Counter
from collections.abc import Callable

from coherer_node.outbox.to_database import Answer, Verdict

NUMBER_BYTES = 4  # A packet ends with the number of its frame.
REFUSED_EVERY = 17  # The database always refuses the packets of one frame in this many.


class Database:
    """Counts the packets that it accepts and refuses, by the numbers of their frames."""

    def __init__(self, has_fault: Callable[..., bool], now_ns: Callable[[], int]) -> None:
        self._has_fault, self._now_ns = has_fault, now_ns
        self.accepted, self.refused = Counter[int](), Counter[int]()

    def post(self, form: dict[str, str]) -> Answer:
        if self._has_fault("uplink cut"):
            return Answer(Verdict.UNDELIVERED, "the uplink is cut")
        number = int(form["frame"][-2 * NUMBER_BYTES :], 16)
        is_refused = number % REFUSED_EVERY == 0
        (self.refused if is_refused else self.accepted)[number] += 1
        if self._has_fault("acknowledgements are lost"):
            return Answer(Verdict.UNDELIVERED, "no answer came")
        verdict = Verdict.REFUSED if is_refused else Verdict.ACCEPTED
        return Answer(verdict, date_s=self._now_ns() * 1e-9)
