"""From the API's arguments to a plan and its samples."""

import contextlib
import io
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypedDict

import numpy as np

from coherer_core.efforts import EffortChoice
from coherer_core.errors import InputError
from coherer_core.kernels import Array
from coherer_dsp.recordings.recording import FORMATS, Recording
from coherer_node.config import loading
from coherer_node.config.plan import Plan, make_plan
from coherer_node.config.settings import FormatName, ProtocolName
from coherer_node.protocols.registry import DEFAULT

Source = str | os.PathLike[str] | Array | Iterable[Array]

ARRAY_FORMATS = {"u1": "cu8", "i1": "cs8", "i2": "cs16"} | dict.fromkeys(
    ("f4", "f8", "c8", "c16"), "cf32"
)
ARRAY_CHUNK = 1 << 16


class Options(TypedDict, total=False):
    """Those of `decode`."""

    protocol: ProtocolName
    rate_hz: float | None
    format: FormatName | None
    effort: EffortChoice
    receiver: tuple[float, float] | None
    centre_hz: float | None
    swap_iq: bool
    settings: Mapping[str, Any] | None


@contextlib.contextmanager
def argument(name: str, kind: str) -> Iterator[None]:
    """For the lines that convert it."""
    try:
        yield
    except (TypeError, ValueError, AttributeError, OverflowError):
        raise InputError(f"`{name}` must be {kind}") from None


def number(name: str, value: Any) -> float | None:
    with argument(name, "a number"):
        return None if value is None else float(value)


def _format_of(samples: object, expected: str | None) -> str:
    if not isinstance(samples, np.ndarray):
        raise InputError(f"cannot decode a part of the type {type(samples).__name__}; give arrays")
    if (own := ARRAY_FORMATS.get(samples.dtype.str[1:])) is None:
        raise InputError(
            f"cannot decode an array of {samples.dtype}; use complex, float, uint8, int8 or int16"
        )
    if expected not in (None, own):
        raise InputError(
            f"an array of {samples.dtype} is {own}, not {expected}; "
            "leave the format out, and give arrays of one type"
        )
    if samples.ndim != 1 and (samples.shape[1:] != (2,) or samples.dtype.kind == "c"):
        raise InputError(
            f"cannot decode an array of shape {samples.shape}; "
            "give one run of samples, or I and Q columns"
        )
    return own


class _ArrayReader(io.RawIOBase):
    """Arrays' samples as bytes, a part at a time, so that a mapped file stays on disk."""

    def __init__(self, arrays: Iterable[Array], plan: Plan) -> None:
        self._parts, self._part = self._bytes(arrays, plan), io.BytesIO()

    @staticmethod
    def _bytes(arrays: Iterable[Array], plan: Plan) -> Iterator[bytes]:
        form = plan.signal.sample_format
        for samples in arrays:
            _format_of(samples, form.name.lower())
            kind = "<c8" if samples.dtype.kind == "c" else form.dtype
            for at in range(0, len(samples), ARRAY_CHUNK):
                yield samples[at : at + ARRAY_CHUNK].astype(kind).tobytes()

    def readinto(self, buffer: Any) -> int:
        if count := self._part.readinto(buffer):
            return count
        self._part = io.BytesIO(next(self._parts, b""))
        return self._part.readinto(buffer)


def opened(plan: Plan, samples: Array | Iterable[Array] | None) -> io.RawIOBase:
    if samples is None:
        return plan.recording.open()
    return _ArrayReader([samples] if isinstance(samples, np.ndarray) else samples, plan)


def _flags(options: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise InputError(f"there is no argument `{min(unknown)}`; see docs/python.md")
    given, protocol = options.get, options.get("protocol", DEFAULT)
    with argument("receiver", "a latitude and a longitude"):
        place = given("receiver")
        lat, lon = (None, None) if place is None else map(float, np.asarray(place))
    with argument("settings", "a dict of the protocol's own"):
        own = {
            f"{protocol}.{name}": os.fspath(value) if isinstance(value, os.PathLike) else value
            for name, value in ({} if given("settings") is None else options["settings"]).items()
        }
    return own | {
        "input.protocol": protocol,
        "input.rate_hz": number("rate_hz", given("rate_hz")),
        "input.format": given("format"),
        "input.centre_hz": number("centre_hz", given("centre_hz")),
        "input.swap_iq": given("swap_iq"),
        "decoder.effort": given("effort"),
        "decoder.lat": lat,
        "decoder.lon": lon,
    }


def planned(
    source: Source, options: Mapping[str, Any], more: Mapping[str, Any] | None = None
) -> tuple[Plan, Iterable[Array] | None]:
    """`more` has other settings, by dotted name. An iterable's first array is taken now."""
    chosen = loading.load(None, _flags(options) | dict(more or {}))
    if isinstance(source, str | os.PathLike):
        if "\0" in (path := os.fsdecode(source)):
            raise InputError("a path cannot hold a NUL")
        return make_plan(chosen, path), None
    if isinstance(source, bytes | bytearray | memoryview):
        raise InputError("bytes do not say their format; give numpy.frombuffer(data, numpy.uint8)")
    if isinstance(source, io.IOBase):
        raise InputError(
            "cannot decode an open file; give its path, or arrays that are read from it"
        )
    with argument("source", "a path, an array or an iterable of arrays"):
        arrays = iter([source] if isinstance(source, np.ndarray) else source)
    first, name = list(itertools.islice(arrays, 1)), chosen.input.format
    name_used = _format_of(first[0], name) if first else name or "cf32"
    recording = Recording("", FORMATS[name_used], chosen.input.rate_hz)
    return make_plan(chosen, recording), itertools.chain(first, arrays)
