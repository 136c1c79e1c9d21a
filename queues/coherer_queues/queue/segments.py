"""The records of the spill that are committed with the ledger."""

import msgspec

from coherer_core.records.gaps import Gap


class Segment(msgspec.Struct, kw_only=True, rename={"dsp_id": "run"}):
    """Describes one file of the spill, and how far the decoder has got through the file."""

    number: int
    dsp_id: str  # the DSP process that made the frames
    size: int  # bytes
    written_ns: int  # on the node's running clock, which no step of the wall clock moves
    done: int = 0  # the number of frames already tried
    rest: list[Gap]  # the gaps to book for the untried frames, if the file is lost or expires

    @property
    def frames(self) -> int:
        """The number of frames that have not been tried."""
        return sum(gap.count for gap in self.rest)


class WriteBudget(msgspec.Struct):
    """Counts the bytes that the spill has written in one day of the running clock."""

    day: int = 0
    written: int = 0
