"""Pick out the messages that may give an observation, so that only those become Python objects."""

import math

import numpy as np

from coherer_core.kernels import Array, Record, kernel
from coherer_decoder.modes import field_numbers as f
from coherer_decoder.modes.field_list import get
from coherer_dsp.modes.formats import ADVISORY_REGISTER, EMERGENCY_IDENTITY_CODES

# Radars ask for a squawk every few seconds. The last notable squawk of each aircraft is kept in a
# slot that its address picks, and two aircraft that share a slot merely repeat their squawks.
LAST_SQUAWK = np.dtype([("target", "i8"), ("code", "i8"), ("captured_ns", "i8")])
SQUAWK_SLOTS = 4093  # a prime, so that blocks of addresses spread evenly
REPEAT_NS = 30 * 10**9  # An unchanged squawk is notable again after this long.


@kernel
def _has(message: Record, field: int) -> bool:
    return not math.isnan(get(message, field))


@kernel
def _squawk_is_news(message: Record, last_squawks: Array) -> bool:
    """Return whether a message's squawk is an emergency's, a new one, or due to be repeated."""
    code, last = int(get(message, f.SQUAWK)), last_squawks[message.target % SQUAWK_SLOTS]
    same = last.target == message.target and last.code == code
    if same and abs(message.captured_ns - last.captured_ns) < REPEAT_NS:
        return code in EMERGENCY_IDENTITY_CODES
    last.target, last.code, last.captured_ns = message.target, code, message.captured_ns
    return True


@kernel
def is_notable(message: Record, last_squawks: Array) -> bool:
    """Return whether an annotated message has a position, a callsign, an alarm or a new squawk."""
    if _has(message, f.NAC_P):  # A target state gives nothing.
        return False
    if message.payload[0] >> 3 == 20 and message.payload[4] != ADVISORY_REGISTER:
        return False  # A DF20 gives only advisories.
    if _has(message, f.SQUAWK) and _squawk_is_news(message, last_squawks):
        return True
    alarm = _has(message, f.ACAS_ACTIVE) or (
        _has(message, f.EMERGENCY) and get(message, f.EMERGENCY) > 0
    )
    return alarm or _has(message, f.LAT) or _has(message, f.CALLSIGN)
