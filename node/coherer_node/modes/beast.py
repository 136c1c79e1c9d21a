"""The Beast format: 0x1A, a type, 6 bytes of clock, a level, and the message.

The types "1", "2" and "3" have messages of 2 (Mode A/C), 7 and 14 bytes. Each 0x1A after the
first is doubled. The level is 255 times the RMS amplitude, and 0 means that it is not known.
"""

import re

import numpy as np

from coherer_core.kernels import Array, kernel

ESCAPE = 0x1A
HEAD_BYTES = 7  # the clock and the level
MESSAGE_BYTES = 2, 7, 14  # by type
FIRST_TYPE = ord("1")
SHORTEST_FRAME = 2 + HEAD_BYTES + 2
LONGEST_FRAME = 2 + 2 * (HEAD_BYTES + 14)
ROW_BYTES = 2 + HEAD_BYTES + 14  # of a long frame, before any byte is doubled
# For each length of message, a 1 for each byte of a row that its frame has.
USED_BY_LENGTH = np.tri(15, ROW_BYTES, 1 + HEAD_BYTES, np.uint8)
# This matches a long message, or else a doubled escape byte, which must be skipped as a pair.
LONG_FRAME = re.compile(rb"\x1a3((?:[^\x1a]|\x1a\x1a){21})|\x1a\x1a")


def beast(messages: Array) -> bytes:
    """Encode messages in the Beast format."""
    # The escape and the type overwrite the top two of the clock's eight bytes.
    rows, length = np.empty((len(messages), ROW_BYTES), np.uint8), messages["length"]
    rows[:, :8] = messages["clock"].astype(">u8").view(np.uint8).reshape(-1, 8)
    rows[:, 0], rows[:, 1] = ESCAPE, FIRST_TYPE + length // 7
    rows[:, 8] = np.minimum(
        np.maximum(np.rint(255 * messages["level"]), messages["level"] > 0), 255
    )
    rows[:, 9:] = messages["payload"]
    repeats = USED_BY_LENGTH.take(length, 0) << (rows == ESCAPE)
    repeats[:, 0] = 1
    return rows.ravel().repeat(repeats.ravel()).tobytes()


@kernel
def unescape_frames(data: Array, bodies: Array, lengths: Array) -> tuple[int, int]:
    """Fill a row with each frame's clock, level and message, and skip all other bytes.

    Return the number of frames, and the offset at which an incomplete last frame starts.
    """
    count = start = 0
    while start < len(data):
        if data[start] != ESCAPE:
            start += 1
            continue
        if start + 1 == len(data):
            break
        kind = data[start + 1] - FIRST_TYPE
        if not 0 <= kind < len(MESSAGE_BYTES):
            start += 1
            continue
        at, filled, wanted = start + 2, 0, HEAD_BYTES + MESSAGE_BYTES[kind]
        while filled < wanted:
            if at == len(data) or (data[at] == ESCAPE and at + 1 == len(data)):
                return count, start
            if data[at] == ESCAPE:
                if data[at + 1] != ESCAPE:  # The frame was cut short, and another starts here.
                    break
                at += 1
            bodies[count, filled] = data[at]
            at, filled = at + 1, filled + 1
        if filled == wanted:
            bodies[count, filled:] = 0
            lengths[count] = MESSAGE_BYTES[kind]
            count += 1
        start = at
    return count, start


def read_long_messages(data: bytes) -> tuple[list[tuple[int, bytes]], bytes]:
    """Return each long message's clock and bytes, and the tail that may start another message."""
    found, end = [], 0
    for match in LONG_FRAME.finditer(data):
        if match[1]:
            body, end = match[1].replace(b"\x1a\x1a", b"\x1a"), match.end()
            found.append((int.from_bytes(body[:6]), body[HEAD_BYTES:]))
    return found, data[end:][-LONGEST_FRAME:]
