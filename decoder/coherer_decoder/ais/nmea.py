"""AIS messages as NMEA 0183 sentences."""

import base64
import functools
import operator
from collections.abc import Iterator

from coherer_queues.kernels import Array

PART = 60  # characters of a message in one sentence, which keeps it within 82
CHANNELS = "AB"
_BASE64 = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_ARMOUR = bytes.maketrans(_BASE64, bytes([*range(48, 88), *range(96, 120)]))


def armour(data: bytes) -> tuple[str, int]:
    """Six bits to a character, and the number of bits that fill the last one."""
    return base64.b64encode(data).rstrip(b"=").translate(_ARMOUR).decode(), -8 * len(data) % 6


def _checked(text: str) -> str:
    return f"{text}*{functools.reduce(operator.xor, text.encode()):02X}"


def sentences(data: bytes, channel: int, clock: int) -> list[str]:
    """The parts of a long message share a digit, which comes from its clock."""
    text, fill = armour(data)
    parts = [text[at : at + PART] for at in range(0, len(text), PART)]
    digit = clock // 5000 % 10 if len(parts) > 1 else ""
    head, name = f"AIVDM,{len(parts)}", CHANNELS[channel & 1]
    return [
        "!" + _checked(f"{head},{n},{digit},{name},{part},{fill * (n == len(parts))}")
        for n, part in enumerate(parts, 1)
    ]


def _each_message(messages: Array) -> Iterator[list[str]]:
    columns = (messages[name].tolist() for name in ("length", "channel", "clock"))
    for payload, length, channel, clock in zip(messages["payload"], *columns, strict=True):
        yield sentences(payload[:length].tobytes(), channel, clock)


def nmea(messages: Array) -> bytes:
    return "".join(f"{line}\r\n" for lines in _each_message(messages) for line in lines).encode()


def nmea_tagged(messages: Array) -> bytes:
    """Each sentence after a tag block, with its capture time in Unix seconds."""
    tags = (_checked(f"c:{max(at_ns, 0) // 10**9}") for at_ns in messages["captured_ns"].tolist())
    return "".join(
        f"\\{tag}\\{line}\r\n"
        for tag, lines in zip(tags, _each_message(messages), strict=True)
        for line in lines
    ).encode()
