"""AIS messages as NMEA 0183 sentences."""

import base64
import functools
import operator

PART = 60  # characters of a message in one sentence, which keeps it within 82
CHANNELS = "AB"
_BASE64 = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_ARMOUR = bytes.maketrans(_BASE64, bytes([*range(48, 88), *range(96, 120)]))


def armour(data: bytes) -> tuple[str, int]:
    """Six bits to a character, and the number of bits that fill the last one."""
    return base64.b64encode(data).rstrip(b"=").translate(_ARMOUR).decode(), -8 * len(data) % 6


def with_checksum(text: str) -> str:
    return f"{text}*{functools.reduce(operator.xor, text.encode()):02X}"


def sentences(data: bytes, channel: int, clock: int) -> list[str]:
    """The parts of a long message share a digit, which comes from its clock."""
    text, fill = armour(data)
    parts = [text[at : at + PART] for at in range(0, len(text), PART)]
    digit = clock // 5000 % 10 if len(parts) > 1 else ""
    head, name = f"AIVDM,{len(parts)}", CHANNELS[channel & 1]
    return [
        "!" + with_checksum(f"{head},{n},{digit},{name},{part},{fill * (n == len(parts))}")
        for n, part in enumerate(parts, 1)
    ]
