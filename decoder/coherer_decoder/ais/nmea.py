"""Format AIS messages as NMEA 0183 sentences."""

import base64
import functools
import operator

PART_CHARACTERS = 60  # this much payload keeps a sentence within NMEA's 82 characters
TICKS_PER_ID = 5000  # the sequential message id advances after this many ticks of the clock
CHANNELS = "AB"
_BASE64 = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_ARMOUR = bytes.maketrans(_BASE64, bytes([*range(48, 88), *range(96, 120)]))


def armour(data: bytes) -> tuple[str, int]:
    """Return the data as text of six bits a character, and the number of fill bits."""
    return base64.b64encode(data).rstrip(b"=").translate(_ARMOUR).decode(), -8 * len(data) % 6


def with_checksum(text: str) -> str:
    return f"{text}*{functools.reduce(operator.xor, text.encode()):02X}"


def sentences(data: bytes, channel: int, clock: int) -> list[str]:
    """Return a message's sentences. Several parts share an id, which comes from the clock."""
    text, fill = armour(data)
    parts = [text[at : at + PART_CHARACTERS] for at in range(0, len(text), PART_CHARACTERS)]
    message_id = clock // TICKS_PER_ID % 10 if len(parts) > 1 else ""
    head, name = f"AIVDM,{len(parts)}", CHANNELS[channel & 1]
    return [
        "!" + with_checksum(f"{head},{n},{message_id},{name},{part},{fill * (n == len(parts))}")
        for n, part in enumerate(parts, 1)
    ]
