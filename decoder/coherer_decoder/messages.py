"""The messages that every protocol's decoder returns, and the interfaces that it implements."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from coherer_core.frames.batch import Batch
from coherer_core.kernels import Array
from coherer_core.records.gaps import to_word
from coherer_core.records.targets import target_key
from coherer_decoder.columns import COMMON_KINDS, Column

CLOCK_HZ = 12e6  # the rate of every message's `clock`, which is that of the Beast format
MAX_MESSAGE_BYTES = 1 << 16
WEIGHT_BYTES = 256  # the payload bytes that take one more place in a buffer


def message_type(payload_bytes: int | None, *own_fields: tuple[str, str]) -> np.dtype[Any]:
    """Return the dtype of a protocol's messages, with its own fields after the common ones.

    `payload_bytes`, up to 255, gives a payload of fixed size that a kernel can fill. With None,
    each payload is a `bytes` object.
    """
    count = "u1" if payload_bytes else "u4"
    return np.dtype(
        [
            ("frame", "i8"),  # index in the batch
            ("clock", "i8"),  # ticks of 12 MHz since the stream's first sample
            ("captured_ns", "i8"),
            ("snr_db", "f4"),
            ("level", "f4"),
            ("target", "u4"),
            ("corrected", count),  # bits
            ("channel", "u1"),
            ("length", count),  # bytes
            ("payload", "u1", payload_bytes) if payload_bytes else ("payload", "O"),
            *own_fields,
        ],
        align=True,
    )


ANY_MESSAGE = message_type(None, ("offset_hz", "f4"), ("name", "O"))


def new_messages(batch: Batch, found: Iterable[tuple[int, bytes, int | str]]) -> Array:
    """Make messages from (frame index, bytes, target). The other fields come from the frame."""
    rows = sorted(found, key=lambda row: row[0])
    messages = np.zeros(len(rows), ANY_MESSAGE)
    for message, (index, data, target) in zip(messages, rows, strict=True):
        if len(data) > MAX_MESSAGE_BYTES:
            raise ValueError(f"a message has {len(data)} bytes, and may have {MAX_MESSAGE_BYTES}")
        message["frame"], message["payload"], message["length"] = index, bytes(data), len(data)
        message["target"], message["name"] = (
            (target_key(target), to_word(target)) if isinstance(target, str) else (target, "")
        )
    frames = batch.frames.take(messages["frame"])
    for name in ("captured_ns", "snr_db", "level", "channel", "offset_hz"):
        messages[name] = frames[name]
    start = frames["sample"] + frames["fraction"].astype(np.float64)
    messages["clock"] = np.rint(start * (CLOCK_HZ / batch.signal.rate_hz))
    return messages


def joined(arrays: list[Array]) -> Array:
    """Concatenate arrays of messages."""
    if len(arrays) == 1:
        return arrays[0]
    dtype = arrays[0].dtype
    if dtype.hasobject or any(array.dtype is not dtype for array in arrays):
        return np.concatenate(arrays)
    # Joining the bytes is quicker, since NumPy would compare the arrays' types field by field.
    return np.frombuffer(bytearray().join(array.tobytes() for array in arrays), dtype)


def payloads(messages: Array) -> list[bytes]:
    """Return each message's bytes."""
    if messages.dtype["payload"].hasobject:
        return messages["payload"].tolist()
    data, width = messages["payload"].tobytes(), messages["payload"].shape[1]
    ends = enumerate(np.minimum(messages["length"], width).tolist())
    return [data[n * width : n * width + length] for n, length in ends]


def target_names(messages: Array) -> list[str]:
    """Return each message's target name, or an empty list if the targets are numbers."""
    return messages["name"].tolist() if "name" in (messages.dtype.names or ()) else []


def dependent_message_counts(messages: Array) -> Array | None:
    """Return, for each message, how many other messages are likely to be lost with it.

    The result is None if the protocol does not estimate this.
    """
    return messages["hidden"] if "hidden" in (messages.dtype.names or ()) else None


def buffer_weight(messages: Array) -> int:
    """Return the number of buffer places that the messages take. A long message takes several."""
    return len(messages) + int(messages["length"].sum()) // WEIGHT_BYTES


class Decoded(NamedTuple):
    """The result of decoding one batch."""

    messages: Array  # in capture order
    promising: int = 0  # A plug-in may set this field, which the node ignores.


class Observation(NamedTuple):
    """The position, name, event or details that one message gives, for central."""

    target: str
    captured_ns: int
    position: tuple[float, float, int | None] | None  # latitude, longitude, altitude in feet
    name: str
    event: str
    # Short texts by name, such as `kind` or `callsign`. An empty text withdraws an earlier one.
    # A node keeps the first 8 names for each target, with the newest text of each.
    details: Mapping[str, str] | None = None


class Decoder(Protocol):
    """The interface of a protocol's decoder, which turns a batch of frames into messages.

    The class is called with `(signal, effort, executor, threads)`. The caller's thread is among the
    `threads`, and the executor, which may be None, runs the others.

    A decoder may have `overhear(frames)`, which is given the headers of the CLEAN frames that were
    dropped or spilled.

    A decoder may also have `begin(batch, executor)`, which takes the place of `decode` when samples
    can be read ahead. It gives the executor the work that needs no earlier batch's result, and
    returns a function that gives the `Decoded`. One thread begins the batches in order, and another
    finishes them in order. If the decoder's `holds_gil` is true, the executor may run processes, so
    its tasks must be ones that `pickle` can send.
    """

    effort: str  # may change between batches

    def decode(self, batch: Batch) -> Decoded: ...


class FieldParser(Protocol):
    """The interface of a protocol's parser, which reads the fields of messages.

    A parser may remember earlier messages, so give it messages in capture order.

    A parser may also have `annotate(messages) -> Array`, so that messages are read only once. That
    method returns the same messages with more columns, which hold everything that depends on
    earlier messages. It returns messages that are already annotated unchanged. Annotated messages
    may be joined, sliced and passed between threads, and any such parser's `parse` and
    `observations` take them in any order.

    A parser may also have `columns(messages)`, which returns the fields of `parse` as a `Column`
    for each key, without making a dict for each message. Likewise `field_lists(messages)` returns
    the fields that follow the common ones as `FieldLists`, from which JSON lines are written.
    """

    def parse(self, messages: Array) -> list[dict[str, Any]]: ...

    def observations(self, messages: Array) -> list[Observation]: ...


def annotated(parser: FieldParser, messages: Array) -> Array:
    """Return the messages with the parser's annotations, if the parser makes any."""
    annotate = getattr(parser, "annotate", None)
    return annotate(messages) if annotate else messages


class Follower(Protocol):
    """Watches a stream's frames and messages over time, and reports events such as a lost lock.

    The methods return the events that they find, for the log, central and a live node's JSON lines.
    An event's `details` are further fields of its line. Times are capture times.
    """

    def hear(self, frames: Array, messages: Array, late: bool) -> list[Observation]:
        """Take one job's frames and messages, which are `late` if they come from the spill."""

    def tick(self, decoded_ns: int) -> list[Observation]:
        """Note that the frames up to this time have been decoded or dropped."""

    def close(self, at_ns: int) -> list[Observation]:
        """Note that the stream has ended."""

    def shown(self, since_ns: int) -> dict[str, Any]:
        """Return the protocol's own keys of band.json. The HTTP server's thread calls this."""


def _common_numbers(messages: Array) -> tuple[Array, ...]:
    return (
        messages["captured_ns"],
        messages["clock"],
        messages["snr_db"].astype(np.float64).round(1),
        (20 * np.log10(messages["level"].astype(np.float64) + 1e-12)).round(1),
        messages["corrected"].astype(np.int64),
    )


def common_columns(messages: Array) -> dict[str, Column]:
    """Return the fields of `common_fields` as columns."""
    hexes = np.fromiter(map(bytes.hex, payloads(messages)), object, len(messages))
    captured_ns, clock, *measured = _common_numbers(messages)
    arrays, rows = (captured_ns, clock, hexes, *measured), np.arange(len(messages))
    return {key: Column(rows, array) for key, array in zip(COMMON_KINDS, arrays, strict=True)}


def common_dicts(messages: Array) -> list[dict[str, Any]]:
    """Return, for each message, the fields that messages of every protocol have."""
    numbers = (array.tolist() for array in _common_numbers(messages))
    return [
        {
            "captured_ns": captured_ns,
            "clock": clock,
            "hex": data.hex(),
            "snr_db": snr_db,
            "level_dbfs": level_dbfs,
            "corrected_bits": corrected,
        }
        for data, captured_ns, clock, snr_db, level_dbfs, corrected in zip(
            payloads(messages), *numbers, strict=True
        )
    ]


def common_fields(messages: Array) -> Iterator[tuple[bytes, dict[str, Any]]]:
    """Yield each message's bytes, and the fields that messages of every protocol have."""
    return zip(payloads(messages), common_dicts(messages), strict=True)
