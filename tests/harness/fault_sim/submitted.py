"""Track the packets that a node has to submit, and compare them with the node's own counts."""

from collections import Counter
from collections.abc import Iterator, Mapping

from coherer_core.uplink.status import Submissions
from tests.harness.fleet_sim.database import Database


class Submitted:
    """Counts packets by the numbers of their frames.

    A crash may take a packet before its commit, but its frame must then not count as decoded.
    """

    def __init__(self, database: Database) -> None:
        self._database, self._unwritten, self._stored = database, Counter[int](), Counter[int]()

    def note_decoded(self, packets: Mapping[int, int]) -> None:
        self._unwritten.update(packets)

    def note_commit(self) -> None:
        self._stored += self._unwritten
        self._unwritten.clear()

    def note_crash(self) -> None:
        self._unwritten.clear()

    def check(self, counts: Submissions, decoded: list[int]) -> Iterator[str]:
        """Yield each fault in the last counts, given the frames that the ledger calls decoded."""
        database, stored = self._database, self._stored
        if lost := [number for number in decoded if number not in stored]:
            yield f"frames {lost} count as decoded, and their packets were never stored"
        if early := sorted(database.accepted.keys() - stored.keys()):
            yield f"the packets of frames {early} were submitted, and never stored"
        if counts.waiting or counts.given_up:
            yield f"{counts.waiting} packets still wait, and {counts.given_up} were given up"
        ended = counts.sent + counts.refused + sum(counts.withheld.values())
        if ended + counts.waiting + counts.given_up != stored.total():
            yield f"{stored.total()} packets were stored to submit, and the counts are {counts}"
        for fate, count, true in (
            ("sent", counts.sent, database.accepted),
            ("refused", counts.refused, database.refused),
        ):
            # A crash or a lost answer repeats a packet, and a repeat may not hide a missing one.
            if count > (most := (true & stored).total()):
                yield f"{count} packets count as {fate}, and the database had {most} of them"
