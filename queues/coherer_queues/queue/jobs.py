"""What the dispatcher hands to the decoder, and what comes back."""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from coherer_core.frames.batch import Batch
from coherer_core.kernels import Array


class JobKind(Enum):
    LIVE = "live"
    LATE = "late"


@dataclass(frozen=True)
class Job:
    """Its efforts are indices into EFFORTS."""

    kind: JobKind
    batch: Batch
    started_ns: int
    effort: int
    ceiling: int
    sampled: Array  # the indices of the frames that are to be tried at the ceiling too
    overheard: Array  # the headers of clean frames that have left the queue untried


class Comparison(NamedTuple):
    """Of a job whose samples were tried at two efforts. Its messages are those of the ceiling."""

    gave: Array  # for each message at the job's own effort, the index of its frame
    time_share: float  # of the job's CPU time, that the ceiling took
