"""What an operator can do about each reason for a loss, as a node and central both say it."""

from coherer_core.records.reasons import DOWN, EFFORT, OVERRUN, RETUNE, Reason

_SLOW_DECODER = "Give the node more CPU, or raise any limit on its frames a second."

REMEDIES: dict[str, str] = {
    Reason.SNR: _SLOW_DECODER,
    Reason.DECIMATE: _SLOW_DECODER,
    Reason.DROP_OLDEST: _SLOW_DECODER,
    Reason.DROP_NEWEST: _SLOW_DECODER,
    Reason.THROTTLE: _SLOW_DECODER,
    Reason.AGE: _SLOW_DECODER,
    Reason.LINK: "Check the network between the stages, and the node's log for a restart.",
    Reason.MEMORY: "Raise the protocol's max_channel_bytes, or receive fewer channels.",
    Reason.TOO_LARGE: "Raise queue.max_bytes.",
    Reason.SHUTDOWN: "Raise node.drain_s.",
    Reason.SPILL_EXPIRED: "Raise spill.max_age_s, or give the node more CPU.",
    Reason.SPILL_DAMAGED: "Check the disk.",
    EFFORT: "Give the node more CPU.",
    OVERRUN: "Lower the sample rate, or give the node more CPU.",
    "driver": "Check the USB cable and the power.",
    "radio": "Check the radio, or the sending program.",
    RETUNE: "Set a fixed gain if it changes often.",
    DOWN: "Check the power supply, and the node's log for a crash.",
}
