"""Read callsigns and emergencies from Mode S messages, without the tracks that a parser keeps."""

from collections.abc import Collection, Iterator

import numpy as np

from coherer_core.kernels import Array, kernel
from coherer_decoder.modes import codes
from coherer_decoder.notices import Alarm, Callsign, Notice
from coherer_dsp.modes.formats import (
    EMERGENCY_IDENTITY_CODES,
    EMERGENCY_STATUS,
    IDENTIFICATION_REGISTER,
    MODE_AC_BYTES,
)

TYPED_CONTROL_FIELDS = (0, 1, 2, 5, 6)  # A DF18 with one of these has a type code.
TARGET_STATE_1 = 29 << 2  # the type code and subtype in which version 1 sends its emergency
NOT_SENT = -1

# A message that may give a notice: its index, and the results of `read_message`.
CANDIDATE = np.dtype([("index", "i8"), ("code", "i8"), ("status", "i8"), ("has_callsign", "i8")])


@kernel
def read_message(payload: Array) -> tuple[int, int, bool]:
    """Return a message's identity code, its emergency status, and whether it has a callsign.

    The code and the status may each be NOT_SENT.
    """
    df, first_byte = payload[0] >> 3, payload[4]
    code = status = NOT_SENT
    has_callsign = df in (20, 21) and first_byte == IDENTIFICATION_REGISTER
    if df in (5, 21):
        code = (payload[2] & 0x1F) << 8 | payload[3]
    elif df == 17 or (df == 18 and payload[0] & 7 in TYPED_CONTROL_FIELDS):
        has_callsign = 1 <= first_byte >> 3 <= 4
        if first_byte == EMERGENCY_STATUS:
            status, code = payload[5] >> 5, (payload[5] & 0x1F) << 8 | payload[6]
            code = code if code else NOT_SENT  # Versions before 2 leave the code 0.
        elif first_byte >> 1 == TARGET_STATE_1 and not payload[5] & 0x20:  # Version 0 sets this.
            status = payload[10] & 7
    return code, status, has_callsign


@kernel
def find_candidates(messages: Array, in_emergency: Array, callsigns: bool, found: Array) -> int:
    """Fill `found` with a CANDIDATE for each message that may give a notice. Return how many."""
    count = 0
    for n in range(len(messages)):
        message = messages[n]
        if message.length == MODE_AC_BYTES:
            continue
        code, status, has_callsign = read_message(message.payload)
        wanted = (has_callsign and callsigns) or status > 0 or code in EMERGENCY_IDENTITY_CODES
        for target in in_emergency:  # Any code or status of such a target may end its emergency.
            wanted |= target == message.target and max(code, status) != NOT_SENT
        if wanted:
            candidate, count = found[count], count + 1
            candidate.index, candidate.code = n, code
            candidate.status, candidate.has_callsign = status, has_callsign
    return count


def notices(
    messages: Array, in_emergency: Collection[int], callsigns: bool
) -> Iterator[tuple[int, Notice]]:
    """Yield each alarm, and each callsign if `callsigns` is set, with its message's index."""
    found = np.empty(len(messages), CANDIDATE)
    count = find_candidates(messages, np.array(list(in_emergency), np.int64), callsigns, found)
    for n, code, status, has_callsign in found[:count].tolist():
        target, payload = int(messages["target"][n]), messages["payload"][n]
        if code != NOT_SENT:
            yield n, Alarm(target, "squawk", code in EMERGENCY_IDENTITY_CODES)
        if status != NOT_SENT:
            yield n, Alarm(target, "status", status > 0, repeated=True)
        text = codes.callsign(int.from_bytes(payload[5:11].tobytes())) if has_callsign else ""
        if text and "#" not in text:
            yield n, Callsign(target, text)
