"""The messages that every protocol's decoder returns, and the interfaces that it implements."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from coherer_core.frames.batch import Batch
from coherer_core.kernels import Array
from coherer_core.records.gaps import word
from coherer_core.records.targets import target_key

CLOCK_HZ = 12e6
MAX_MESSAGE_BYTES = 1 << 16
WEIGHT_BYTES = 256


def message_type(payload_bytes: int | None, *own_fields: tuple[str, str]) -> np.dtype[Any]:
    """A kernel can fill a payload of up to 255 bytes. With None, each is a `bytes` object."""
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
            (target_key(target), word(target)) if isinstance(target, str) else (target, "")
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
    if messages.dtype["payload"].hasobject:
        return messages["payload"].tolist()
    data, width = messages["payload"].tobytes(), messages["payload"].shape[1]
    ends = enumerate(np.minimum(messages["length"], width).tolist())
    return [data[n * width : n * width + length] for n, length in ends]


def target_names(messages: Array) -> list[str]:
    """Each message's target name, or an empty list if the protocol's targets are numbers."""
    return messages["name"].tolist() if "name" in (messages.dtype.names or ()) else []


def hidden_behind(messages: Array) -> Array | None:
    """For each message, how many others are likely to be lost if it is."""
    return messages["hidden"] if "hidden" in (messages.dtype.names or ()) else None


def weight(messages: Array) -> int:
    """The number of buffer places that the messages take. A long message takes several."""
    return len(messages) + int(messages["length"].sum()) // WEIGHT_BYTES


class Decoded(NamedTuple):
    messages: Array  # in capture order
    promising: int = 0  # A plug-in may give it, and nothing reads it.


class Observation(NamedTuple):
    """What a message says that central wants to know."""

    target: str
    captured_ns: int
    position: tuple[float, float, int | None] | None  # latitude, longitude, altitude in feet
    name: str
    event: str


class Decoder(Protocol):
    effort: str  # may change between batches

    def decode(self, batch: Batch) -> Decoded: ...


class FieldParser(Protocol):
    """Gives messages their fields. It may remember earlier ones, so give them in capture order.

    A parser may also have `annotate(messages) -> Array`, so that messages are read only once. It
    returns the same messages with more columns, which hold all that depends on earlier ones, and
    it returns annotated messages as they are. They may be joined, sliced and passed between
    threads, and `parse` and `observations` of any such parser take them in any order.
    """

    def parse(self, messages: Array) -> list[dict[str, Any]]: ...

    def observations(self, messages: Array) -> list[Observation]: ...


class Follower(Protocol):
    """Watches a stream's frames and messages over time, and reports events such as a lost lock.

    The methods return the events that they find, for the log and central. Times are capture times.
    """

    def hear(self, frames: Array, messages: Array, late: bool) -> list[Observation]:
        """Take one job's frames and messages, which are `late` if they come from the spill."""

    def tick(self, decoded_ns: int) -> list[Observation]:
        """Note that the frames up to this time have been decoded or dropped."""

    def close(self, at_ns: int) -> list[Observation]:
        """Note that the stream has ended."""

    def shown(self, since_ns: int) -> dict[str, Any]:
        """Return the protocol's own keys of band.json. The HTTP server's thread calls this."""


def common_fields(messages: Array) -> Iterator[tuple[bytes, dict[str, Any]]]:
    """Each message's bytes, and the fields that it has in any protocol."""
    columns = (
        messages["captured_ns"],
        messages["clock"],
        messages["snr_db"].astype(np.float64).round(1),
        (20 * np.log10(messages["level"].astype(np.float64) + 1e-12)).round(1),
        messages["corrected"],
    )
    rows = zip(payloads(messages), *(column.tolist() for column in columns), strict=True)
    for data, captured_ns, clock, snr_db, level_dbfs, corrected in rows:
        yield (
            data,
            {
                "captured_ns": captured_ns,
                "clock": clock,
                "hex": data.hex(),
                "snr_db": snr_db,
                "level_dbfs": level_dbfs,
                "corrected_bits": corrected,
            },
        )
