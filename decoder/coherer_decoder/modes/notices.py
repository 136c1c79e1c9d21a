"""Read callsigns and emergencies from Mode S messages, without the tracks that a parser keeps."""

from collections.abc import Collection, Iterator

import numpy as np

from coherer_core.kernels import Array, kernel
from coherer_decoder.modes import codes
from coherer_decoder.notices import Alarm, Callsign, Notice
from coherer_dsp.modes.address import EMERGENCY_STATUS

# As the 13 bits of an identity code. Each digit has three pulses.
EMERGENCY_CODES = tuple(
    sum((int(squawk, 8) >> 11 - n & 1) << place for n, place in enumerate(codes.SQUAWK_ORDER))
    for squawk in codes.EMERGENCY_SQUAWKS
)
IDENTIFICATION_REGISTER = 0x20
TYPED_CONTROL_FIELDS = (0, 1, 2, 5, 6)  # with which a DF18 has a type code
TARGET_STATE_1 = 29 << 2  # the type code and subtype in which version 1 sends its emergency
MODE_AC_BYTES = 2
NOT_SENT = -1


@kernel
def read_message(data: Array) -> tuple[int, int, bool]:
    """The identity code and the emergency status, or NOT_SENT, and whether it has a callsign."""
    df, first = data[0] >> 3, data[4]
    code, status, named = NOT_SENT, NOT_SENT, df in (20, 21) and first == IDENTIFICATION_REGISTER
    if df in (5, 21):
        code = (data[2] & 0x1F) << 8 | data[3]
    elif df == 17 or (df == 18 and data[0] & 7 in TYPED_CONTROL_FIELDS):
        named = 1 <= first >> 3 <= 4
        if first == EMERGENCY_STATUS:
            status, code = data[5] >> 5, (data[5] & 0x1F) << 8 | data[6]
            code = code if code else NOT_SENT  # as versions before 2 leave it
        elif first >> 1 == TARGET_STATE_1 and not data[5] & 0x20:  # which version 0 sets
            status = data[10] & 7
    return code, status, named


@kernel
def pick(messages: Array, in_emergency: Array, callsigns: bool, rows: Array) -> int:
    """Fill a row for each message that may be news: its index, and what `read_message` gives."""
    count = 0
    for n in range(len(messages)):
        message = messages[n]
        if message.length == MODE_AC_BYTES:
            continue
        code, status, named = read_message(message.payload)
        news = (named and callsigns) or status > 0 or code in EMERGENCY_CODES
        for target in in_emergency:
            news |= target == message.target and max(code, status) != NOT_SENT
        if news:
            rows[count, 0], rows[count, 1], rows[count, 2], rows[count, 3] = n, code, status, named
            count += 1
    return count


def notices(
    messages: Array, in_emergency: Collection[int], callsigns: bool
) -> Iterator[tuple[int, Notice]]:
    rows = np.empty((len(messages), 4), np.int64)
    count = pick(messages, np.array(list(in_emergency), np.int64), callsigns, rows)
    for n, code, status, named in rows[:count].tolist():
        target, data = int(messages["target"][n]), messages["payload"][n]
        if code != NOT_SENT:
            yield n, Alarm(target, "squawk", code in EMERGENCY_CODES)
        if status != NOT_SENT:
            yield n, Alarm(target, "status", status > 0, repeated=True)
        text = codes.callsign(int.from_bytes(data[5:11].tobytes())) if named else ""
        if text and "#" not in text:
            yield n, Callsign(target, text)
