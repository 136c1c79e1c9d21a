"""Write messages as JSON lines straight from their lists of fields, with no dict for each.

msgspec encodes one long list, in which each value follows the ready text of its key. It ends each
item with a line feed, and those are then deleted. JSON holds no other line feed and no carriage
return, so a carriage return can stand for the end of a line until then.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

import msgspec
import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.columns import FieldLists
from coherer_decoder.messages import common_columns

MANY_MESSAGES = 64  # For fewer, dicts cost less than the calls to NumPy in `json_lines`.

encode_lines = msgspec.json.Encoder().encode_lines
_RETURN_TO_LINE_FEED = bytes.maketrans(b"\r", b"\n")


@cache
def _key_texts(keys: tuple[str, ...]) -> Array:
    texts = (msgspec.Raw(b",%b:" % msgspec.json.encode(key)) for key in keys)
    return np.fromiter(texts, object, len(keys))


def _boxed(text: bytes) -> Array:
    """Return ready text as one item of an array. NumPy would otherwise take it for its bytes."""
    return np.fromiter([msgspec.Raw(text)], object, 1)


def json_lines(first: Mapping[str, Any], messages: Array, own: FieldLists) -> bytes:
    """Return a line for each message, with `first`, the common fields, and its `own` fields.

    `first` must have a key, and no key may occur twice.
    """
    common = common_columns(messages)
    heads = np.empty((len(messages), 2 * len(common) + 1), object)
    heads[:, 0] = _boxed(b"}\r" + (opening := msgspec.json.encode(first)[:-1]))
    heads[:1, 0] = _boxed(opening)
    heads[:, 1::2] = _key_texts(tuple(common))
    for n, column in enumerate(common.values(), 1):
        heads[:, 2 * n] = column.values
    rows, width = np.arange(len(messages)), heads.shape[1]
    items = np.empty(heads.size + 2 * len(own.values), object)
    starts = width * rows + 2 * (own.counts.cumsum() - own.counts)
    items[starts[:, None] + np.arange(width)] = heads
    places = width * (rows.repeat(own.counts) + 1) + 2 * np.arange(len(own.values))
    items[places], items[places + 1] = _key_texts(own.keys).take(own.numbers), own.values
    text = encode_lines(items.tolist()).translate(_RETURN_TO_LINE_FEED, b"\n")
    return text and text + b"}\n"
