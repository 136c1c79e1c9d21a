"""The backpressure policies, and every other reason for which a frame can be dropped."""

from enum import StrEnum

# These are causes of gaps that hold no frames.
RETUNE = "retune"  # blind time in older nodes' records, while the gain was being changed
OVERRUN = "overrun"  # blind time, because the DSP stage was too slow
DOWN = "down"  # blind time, because the node was not running after a crash
EFFORT = "effort"  # shed work: frames were searched for or decoded at a lower effort


class Policy(StrEnum):
    """A policy chooses the frames that leave a full queue."""

    DROP_OLDEST = "drop-oldest"
    DROP_NEWEST = "drop-newest"
    SNR = "snr"
    DECIMATE = "decimate"
    SPILL = "spill"
    THROTTLE = "throttle"


POLICY_DESCRIPTIONS: dict[Policy, str] = {
    Policy.DROP_OLDEST: "Drop the oldest frame, which leaves an unbiased sample.",
    Policy.DROP_NEWEST: "Drop the arriving frame, which keeps the start of an incident.",
    Policy.SNR: "Drop the frame least likely to decode, to keep more messages.",
    Policy.DECIMATE: "Thin each target's messages evenly, which keeps every track.",
    Policy.SPILL: "Write the surplus frames to disk, and decode them later.",
    Policy.THROTTLE: "Drop weak frames in the DSP stage, which spares a narrow link.",
}


class Reason(StrEnum):
    """The ledger counts dropped frames under these keys. A policy drops under its own name."""

    DROP_OLDEST = "drop-oldest"
    DROP_NEWEST = "drop-newest"
    SNR = "snr"
    DECIMATE = "decimate"
    THROTTLE = "throttle"
    AGE = "age"  # The frame waited longer than the age limit.
    TOO_LARGE = "too-large"  # The frame would not fit even in an empty queue.
    LINK = "link"  # The decoder was away for longer than the DSP stage can buffer.
    MEMORY = "memory"  # The DSP stage had no room for the frame's samples.
    SHUTDOWN = "shutdown"
    SPILL_EXPIRED = "spill-expired"
    SPILL_DAMAGED = "spill-damaged"

    @classmethod
    def of(cls, policy: Policy) -> "Reason":
        """Return the reason under which `policy` drops. A full spill falls back to `snr`."""
        return cls.SNR if policy is Policy.SPILL else cls(policy)
