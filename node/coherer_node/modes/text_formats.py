"""Write Mode S messages as lines of text: AVR, raw and SBS."""

import base64
import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.modes.codes import EMERGENCY_SQUAWKS
from coherer_decoder.modes.field_list import by_field
from coherer_decoder.modes.field_numbers import SCHEMA

# The SBS transmission type of a reply, and of a squitter. The type 0 has no line.
SBS_BY_DF, SBS_BY_TYPE_CODE = np.zeros((2, 32), np.intp)
SBS_BY_DF[[4, 20, 5, 21, 0, 16, 11]] = 5, 5, 6, 6, 7, 7, 8
SBS_BY_TYPE_CODE[1:5], SBS_BY_TYPE_CODE[5:9], SBS_BY_TYPE_CODE[9:19] = 1, 2, 3
SBS_BY_TYPE_CODE[19] = 4
SBS_HEADS = np.array([f"MSG,{kind},1,1" for kind in range(9)], object)
SBS_MILLISECONDS = np.array([f".{ms:03d}" for ms in range(1000)], object)
SBS_FLAGS = {False: "0", True: "-1"}
# The key and the writer of each of a line's values. All but the address come after the times.
SBS_VALUES: list[tuple[str, Callable[[Any], str]]] = [
    ("address", lambda address: f"{address.upper()},1"),
    ("callsign", "{:8}".format),
    ("altitude_ft", str),
    ("ground_speed_kt", "{:.0f}".format),
    ("track_deg", lambda degrees: str(round(degrees) % 360)),
    ("lat", "{:.5f}".format),
    ("lon", "{:.5f}".format),
    ("vertical_rate_fpm", str),
    ("squawk", str),
    ("alert", SBS_FLAGS.__getitem__),
    ("squawk", lambda squawk: SBS_FLAGS[squawk in EMERGENCY_SQUAWKS]),
    ("ident", SBS_FLAGS.__getitem__),
    ("on_ground", SBS_FLAGS.__getitem__),
]
SBS_KEYS = ["df", "type_code", "anonymous", "register", *dict(SBS_VALUES)]
# Each field's place among those keys. All other fields share one more place.
SBS_PLACES = np.array([[*SBS_KEYS, key].index(key) for key in SCHEMA.keys])
# A Comm-B register is only inferred, and SBS cannot say so.
COMM_B_MOTION = ("ground_speed_kt", "track_deg", "vertical_rate_fpm")  # SBS leaves these out.
UNREPEATED = "lat", "lon"  # A cache of these values' texts would not pay.
CACHED_TEXTS = 1024  # for each other value; a busy sky has fewer aircraft


def _hex_lines(mark: bytes, head: Array, messages: Array) -> bytes:
    """Return a line for each message: `mark`, its row of `head` and its bytes in hex, and `;`."""
    data = np.hstack([head, messages["payload"]])
    text = np.empty((len(data), 2 * data.shape[1] + 3), np.uint8)
    text[:, 0], text[:, -2], text[:, -1] = mark + b";\n"
    digits = np.frombuffer(base64.b16encode(data.tobytes()), np.uint8)
    text[:, 1:-2] = digits.reshape(text[:, 1:-2].shape)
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
    return time.strftime(",%Y/%m/%d,%H:%M:%S", time.gmtime(seconds))


def _sbs_writer(key: str, write: Callable[[Any], str]) -> Callable[[float], str]:
    """Return a function from a value in a list of fields to a comma and the value's text."""
    convert = SCHEMA.converters[SCHEMA.keys.index(key)]

    def text(value: float) -> str:
        return "," + write(convert(value))

    return text if key in UNREPEATED else functools.lru_cache(CACHED_TEXTS)(text)


_SBS_WRITERS = [(key, _sbs_writer(key, write)) for key, write in SBS_VALUES]


def _texts(write: Callable[[Any], str], values: Array) -> Array:
    return np.fromiter(map(write, values.tolist()), object, len(values))


def sbs(messages: Array) -> bytes:
    """Return a line of BaseStation's 22 fields for each annotated message, with times in UTC.

    The format has no line for some kinds of message, nor for any non-ICAO address.
    """
    matrix = by_field(messages, SBS_PLACES)
    df, type_code, anonymous = np.fmax(matrix[:3], 0).astype(np.intp)
    kinds = SBS_BY_DF[df] + SBS_BY_TYPE_CODE[type_code]
    (shown,) = ((kinds > 0) & (anonymous == 0) & ~np.isnan(matrix[0])).nonzero()
    matrix = matrix.take(shown, 1)
    values = dict(zip(SBS_KEYS, matrix, strict=False))
    present = dict(zip(SBS_KEYS, ~np.isnan(matrix), strict=False))
    for key in COMM_B_MOTION:
        present[key] &= ~present["register"]
    cells = np.empty((len(_SBS_WRITERS), len(shown)), object)
    cells.fill(",")
    for row, (key, write) in zip(cells, _SBS_WRITERS, strict=True):
        if len(chosen := present[key].nonzero()[0]):
            row[chosen] = _texts(write, values[key].take(chosen))
    seconds, ms = np.divmod(np.maximum(messages["captured_ns"].take(shown), 0) // 10**6, 1000)
    # The capture time stands in for the logging time too, so that `decode` is repeatable.
    when = _texts(_sbs_second, seconds), SBS_MILLISECONDS.take(ms)
    parts = SBS_HEADS.take(kinds.take(shown)), cells[0], *when, *when, *cells[1:]
    lines = map("".join, zip(*(part.tolist() for part in parts), strict=True))
    return "\r\n".join([*lines, ""]).encode()
