"""What the `coherer` package exports."""

import contextlib
import io
import os
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from coherer_decoder.messages import payloads, target_names
from coherer_dsp.recordings.recording import FORMATS, Recording
from coherer_node.config import loading
from coherer_node.config.plan import Plan, make_plan
from coherer_node.config.settings import FormatName, ProtocolName
from coherer_node.pipeline.offline import Pipeline
from coherer_node.pipeline.warm_up import warm_fields
from coherer_queues.errors import InputError
from coherer_queues.kernels import Array
from coherer_queues.ledger.totals import Totals
from coherer_queues.uplink.exchange import EffortName

ARRAY_FORMATS = {
    "u1": "cu8",
    "i1": "cs8",
    "i2": "cs16",
    "f4": "cf32",
    "f8": "cf32",
    "c8": "cf32",
    "c16": "cf32",
}
ARRAY_CHUNK = 1 << 16


@dataclass(frozen=True)
class Message:
    data: bytes
    """The message as it was sent, after error correction."""
    target: int
    """The aircraft's address, the ship's MMSI, or the CRC-32 of a target's name.

    An address that is not an ICAO one has 2**24 added.
    """
    captured_ns: int
    """Unix nanoseconds, or nanoseconds into the recording if its start is not known."""
    snr_db: float
    fields: Mapping[str, Any]
    """All that a line of `coherer decode` holds."""
    target_name: str = ""
    """If its protocol's targets are names."""


class _ArrayReader(io.RawIOBase):
    """An array's samples as bytes, a part at a time, so that a mapped file stays on disk."""

    def __init__(self, samples: Array, dtype: str) -> None:
        kind = "<c8" if samples.dtype.kind == "c" else dtype
        parts = range(0, len(samples), ARRAY_CHUNK)
        self._parts = (samples[at : at + ARRAY_CHUNK].astype(kind).tobytes() for at in parts)
        self._part = io.BytesIO()

    def readinto(self, buffer: Any) -> int:
        if count := self._part.readinto(buffer):
            return count
        self._part = io.BytesIO(next(self._parts, b""))
        return self._part.readinto(buffer)


class Decoding:
    """An iterator of messages, in capture order. Close it, or use `with`, to stop early."""

    def __init__(self, plan: Plan, samples: Array | None) -> None:
        self._pipeline: Pipeline | None = None
        self._messages = self._run(plan, samples)

    def _run(self, plan: Plan, samples: Array | None) -> Generator[Message, None, None]:
        warm_fields(plan)
        parser = plan.part("parser")(plan.settings.decoder.receiver)
        stream = (
            plan.recording.open()
            if samples is None
            else _ArrayReader(samples, plan.signal.sample_format.dtype)
        )
        segments = plan.recording.segments
        with contextlib.closing(stream), Pipeline(plan, stream, segments) as self._pipeline:
            for messages in self._pipeline:
                rows = zip(payloads(messages), parser.parse(messages), strict=True)
                names = target_names(messages)
                for n, (data, fields) in enumerate(rows):
                    target, name = int(messages["target"][n]), names[n] if names else ""
                    yield Message(
                        data, target, fields["captured_ns"], fields["snr_db"], fields, name
                    )

    def __iter__(self) -> Iterator[Message]:
        return self

    def __next__(self) -> Message:
        return next(self._messages)

    def __enter__(self) -> "Decoding":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._messages.close()

    def summary(self) -> dict[str, Any]:
        """The ledger so far, as `--summary` writes it."""
        return self._pipeline.summary() if self._pipeline else Totals().summary()


def _describe_array(samples: Array, format_name: str | None, rate_hz: float | None) -> Recording:
    own = ARRAY_FORMATS.get(samples.dtype.str[1:])
    if own is None:
        raise InputError(
            f"cannot decode an array of {samples.dtype}; use complex, float, uint8, int8 or int16"
        )
    if format_name not in (None, own):
        raise InputError(
            f"an array of {samples.dtype} is {own}, not {format_name}; leave the format out"
        )
    if not (
        samples.ndim == 1
        or (samples.ndim == 2 and samples.shape[1] == 2 and samples.dtype.kind != "c")
    ):
        raise InputError(
            f"cannot decode an array of shape {samples.shape}; "
            "give one run of samples, or I and Q columns"
        )
    return Recording("", FORMATS[own], rate_hz)


def decode(
    source: str | os.PathLike[str] | Array,
    *,
    protocol: ProtocolName = "modes",
    rate_hz: float | None = None,
    format: FormatName | None = None,
    effort: EffortName = "balanced",
    receiver: tuple[float, float] | None = None,
    centre_hz: float | None = None,
    swap_iq: bool = False,
    settings: Mapping[str, Any] | None = None,
) -> Decoding:
    """Decode a recording or an array, as `coherer decode` does.

    An array is complex, or holds I and Q interleaved or in two columns. `receiver` is a latitude
    and a longitude, and `settings` are the protocol's own. Raises InputError at once if the source
    or an argument cannot be used.
    """
    lat, lon = map(float, receiver) if receiver is not None else (None, None)
    given = {
        "input.protocol": protocol,
        "input.rate_hz": None if rate_hz is None else float(rate_hz),
        "input.format": format,
        "input.centre_hz": None if centre_hz is None else float(centre_hz),
        "input.swap_iq": swap_iq,
        "decoder.effort": effort,
        "decoder.lat": lat,
        "decoder.lon": lon,
    }
    chosen = loading.load(None, given | {f"{protocol}.{k}": v for k, v in (settings or {}).items()})
    if isinstance(source, np.ndarray):
        return Decoding(
            make_plan(chosen, _describe_array(source, format, chosen.input.rate_hz)), source
        )
    return Decoding(make_plan(chosen, os.fspath(source)), None)
