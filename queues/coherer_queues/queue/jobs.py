"""The jobs that the dispatcher hands to the decoder, and the comparisons that come back."""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from coherer_core.frames.batch import Batch
from coherer_core.kernels import Array


class JobKind(Enum):
    LIVE = "live"  # The frames come from the queue.
    LATE = "late"  # The frames come from the spill.


@dataclass(frozen=True)
class Job:
    """A batch for the decoder to try. `effort` and `ceiling` are indices into EFFORTS."""

    kind: JobKind
    batch: Batch
    started_ns: int
    effort: int
    ceiling: int
    probes: Array  # the indices of the probes, which are tried at the ceiling too
    overheard: Array  # the headers of clean frames that left the queue untried, for their targets


class Comparison(NamedTuple):
    """The result at a job's own effort, when its probes were also tried at the ceiling.

    For a probe, the messages that the job delivers are those found at the ceiling.
    """

    message_frames: Array  # for each message at the job's own effort, the index of its frame
    time_share: float  # the share of the job's CPU time that was spent at the ceiling
