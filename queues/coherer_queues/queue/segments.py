"""What the ledger keeps of the spill."""

import msgspec

from coherer_core.records.gaps import Gap


class Segment(msgspec.Struct, kw_only=True):
    """One file of the spill. It is committed with the ledger, which makes it the checkpoint."""

    number: int
    run: str
    size: int  # bytes
    written_ns: int  # on the node's running clock, which no step of the wall clock moves
    done: int = 0  # frames decoded
    rest: list[Gap]  # what losing the other frames would mean, for when the file cannot say

    @property
    def frames(self) -> int:
        return sum(gap.count for gap in self.rest)


class WriteBudget(msgspec.Struct):
    """Bytes written in one day of the running clock."""

    day: int = 0
    written: int = 0
