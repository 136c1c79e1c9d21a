"""Write Mode S messages as lines of text: AVR, raw and SBS."""

import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.modes.codes import EMERGENCY_SQUAWKS, Fields

DIGITS = np.frombuffer(b"0123456789ABCDEF", np.uint8)

# The SBS transmission type of a reply, and of a squitter.
SBS_BY_DF = {4: 5, 20: 5, 5: 6, 21: 6, 0: 7, 16: 7, 11: 8}
SBS_BY_TYPE_CODE = {
    **dict.fromkeys(range(1, 5), 1),
    **dict.fromkeys(range(5, 9), 2),
    **dict.fromkeys(range(9, 19), 3),
    19: 4,
}
SBS_VALUES: dict[str, Callable[[Any], str]] = {
    "callsign": "{:8}".format, "altitude_ft": str, "ground_speed_kt": "{:.0f}".format,
    "track_deg": lambda degrees: str(round(degrees) % 360), "lat": "{:.5f}".format,
    "lon": "{:.5f}".format, "vertical_rate_fpm": "{:.0f}".format, "squawk": str,
}  # fmt: skip
SBS_FLAGS = {None: "", False: "0", True: "-1"}
# A Comm-B register is only inferred, and SBS cannot say so.
COMM_B_MOTION = ("ground_speed_kt", "track_deg", "vertical_rate_fpm")  # SBS leaves these out.


def _hex_lines(mark: bytes, head: Array, messages: Array) -> bytes:
    """Return a line for each message: `mark`, its row of `head` and its bytes in hex, and `;`."""
    data = np.hstack([head, messages["payload"]])
    text = np.empty((len(data), 2 * data.shape[1] + 3), np.uint8)
    text[:, 0], text[:, -2], text[:, -1] = mark + b";\n"
    text[:, 1:-2:2], text[:, 2:-2:2] = DIGITS[data >> 4], DIGITS[data & 15]
    used = np.arange(text.shape[1]) <= 2 * (head.shape[1] + messages["length"][:, None])
    used[:, -2:] = True
    return text[used].tobytes()


def avr(messages: Array) -> bytes:
    """Return a line for each message: `@`, 12 hex digits of the clock, the message, `;`."""
    clock = messages["clock"].astype(">u8").view(np.uint8).reshape(-1, 8)[:, 2:]
    return _hex_lines(b"@", clock, messages)


def raw(messages: Array) -> bytes:
    """Return a line for each message: `*`, the message, `;`."""
    return _hex_lines(b"*", np.empty((len(messages), 0), np.uint8), messages)


@functools.lru_cache(1)
def _sbs_second(seconds: int) -> str:
    return time.strftime("%Y/%m/%d,%H:%M:%S", time.gmtime(seconds))


def _sbs_time(at_ns: int) -> str:
    seconds, ms = divmod(at_ns // 10**6, 1000)
    return f"{_sbs_second(seconds)}.{ms:03d}"


def sbs(messages: list[Fields]) -> bytes:
    """Return a line of BaseStation's 22 fields for each message, with times in UTC.

    The format has no line for some kinds of message, nor for any non-ICAO address.
    """
    lines = []
    for message in messages:
        df, type_code = message.get("df", -1), message.get("type_code", 0)
        kind = SBS_BY_DF.get(df) or SBS_BY_TYPE_CODE.get(type_code)
        if kind is None or message.get("anonymous"):
            continue
        shown = message.keys() - COMM_B_MOTION if "register" in message else message
        values = [write(message[n]) if n in shown else "" for n, write in SBS_VALUES.items()]
        emergency = message["squawk"] in EMERGENCY_SQUAWKS if "squawk" in message else None
        flags = message.get("alert"), emergency, message.get("ident"), message.get("on_ground")
        # The capture time stands in for the logging time too, so that `decode` is repeatable.
        when = _sbs_time(max(message["captured_ns"], 0))
        head = f"MSG,{kind},1,1,{message['address'].upper()},1,{when},{when}"
        lines.append(",".join([head, *values, *(SBS_FLAGS[flag] for flag in flags)]) + "\r\n")
    return "".join(lines).encode()
