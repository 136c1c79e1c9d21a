"""The backpressure policies, and every other reason for which a frame can be dropped."""

from enum import StrEnum

RETUNE = "retune"  # the cause of blind time in which the radio's gain was being changed
OVERRUN = "overrun"  # the cause of blind time in which the DSP stage was too slow
EFFORT = "effort"  # the cause of a gap with no frames: they were searched for or tried less hard


class Policy(StrEnum):
    DROP_OLDEST = "drop-oldest"
    DROP_NEWEST = "drop-newest"
    SNR = "snr"
    DECIMATE = "decimate"
    SPILL = "spill"
    THROTTLE = "throttle"


class Reason(StrEnum):
    """The keys of the ledger's `dropped`. A policy drops under its own name."""

    DROP_OLDEST = "drop-oldest"
    DROP_NEWEST = "drop-newest"
    SNR = "snr"
    DECIMATE = "decimate"
    THROTTLE = "throttle"
    AGE = "age"  # waited longer than the age limit
    TOO_LARGE = "too-large"  # could never fit in the queue
    LINK = "link"  # the decoder was away for longer than the DSP stage can buffer
    MEMORY = "memory"  # the DSP stage had no room for their samples
    SHUTDOWN = "shutdown"
    SPILL_EXPIRED = "spill-expired"
    SPILL_DAMAGED = "spill-damaged"

    @classmethod
    def of(cls, policy: Policy) -> "Reason":
        """The reason under which `policy` drops. What the spill cannot take goes as under snr."""
        return cls.SNR if policy is Policy.SPILL else cls(policy)
