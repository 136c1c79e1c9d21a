"""The outputs that carry raw Mode S messages, and so need no fields."""

import numpy as np

from coherer_queues.kernels import Array

DIGITS = np.frombuffer(b"0123456789ABCDEF", np.uint8)


def avr(messages: Array) -> bytes:
    """For each message: `@`, 12 hex digits of the clock, the message, `;`."""
    clock = messages["clock"].astype(">u8").view(np.uint8).reshape(-1, 8)[:, 2:]
    data = np.hstack([clock, messages["payload"]])
    text = np.empty((len(data), 2 * data.shape[1] + 3), np.uint8)
    text[:, 0], text[:, -2], text[:, -1] = b"@;\n"
    text[:, 1:-2:2], text[:, 2:-2:2] = DIGITS[data >> 4], DIGITS[data & 15]
    used = np.arange(text.shape[1]) <= 12 + 2 * messages["length"][:, None]
    used[:, -2:] = True
    return text[used].tobytes()
