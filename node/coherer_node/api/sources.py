"""Check the API's arguments, and turn them into a plan and a stream of samples."""

import contextlib
import io
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any, TypedDict

import numpy as np

from coherer_core.efforts import EffortChoice
from coherer_core.errors import InputError
from coherer_core.kernels import Array
from coherer_dsp.recordings.recording import FORMATS, Recording
from coherer_node.config import loading
from coherer_node.config.plan import Plan, make_plan
from coherer_node.config.settings import FormatName, ProtocolName
from coherer_node.config.times import Time, checked_time, parse_time
from coherer_node.protocols.registry import DEFAULT

Source = str | os.PathLike[str] | Array | Iterable[Array]

# The sample format of each dtype, whose code is given without its byte order.
ARRAY_FORMATS = {"u1": "cu8", "i1": "cs8", "i2": "cs16"} | dict.fromkeys(
    ("f4", "f8", "c8", "c16"), "cf32"
)
ARRAY_CHUNK = 1 << 16  # elements that are converted at a time


class Options(TypedDict, total=False):
    """The keyword arguments of `decode` that `frames` and `simulate` also take."""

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
    """Turn an error in converting an argument into an InputError that says what `name` must be."""
    try:
        yield
    except (TypeError, ValueError, AttributeError, OverflowError):
        raise InputError(f"`{name}` must be {kind}") from None


def as_float(name: str, value: Any) -> float | None:
    with argument(name, "a number"):
        return None if value is None else float(value)


def as_time(name: str, value: Any) -> Time | None:
    """Convert an argument to an offset from a recording's start, or to a time with a zone."""
    with argument(name, "seconds from the start, a timedelta, a datetime, or a text like '1:30'"):
        if value is None or isinstance(value, str):
            return None if value is None else parse_time(value)
        is_time = isinstance(value, datetime | timedelta)
        return checked_time(value if is_time else timedelta(seconds=float(value)))


def _format_of(samples: object, expected: str | None) -> str:
    """Return the name of an array's sample format, or raise InputError if it is not usable."""
    if not isinstance(samples, np.ndarray):
        raise InputError(f"the source holds a {type(samples).__name__}; give NumPy arrays")
    if (name := ARRAY_FORMATS.get(samples.dtype.str[1:])) is None:
        raise InputError(
            f"cannot decode an array of {samples.dtype}; use complex, float, uint8, int8 or int16"
        )
    if expected not in (None, name):
        raise InputError(
            f"an array of {samples.dtype} is {name}, not {expected}; "
            "leave the format out, and give arrays of one type"
        )
    if samples.ndim != 1 and (samples.shape[1:] != (2,) or samples.dtype.kind == "c"):
        raise InputError(
            f"cannot decode an array of shape {samples.shape}; "
            "give one run of samples, or I and Q columns"
        )
    return name


class _ArrayReader(io.RawIOBase):
    """A stream of arrays' samples. It converts a chunk at a time, so a memory map stays on disk."""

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


def open_source(plan: Plan, samples: Array | Iterable[Array] | None) -> io.RawIOBase:
    """Open the arrays as a stream of bytes, or the plan's recording if there are no arrays."""
    if samples is None:
        return plan.recording.open()
    return _ArrayReader([samples] if isinstance(samples, np.ndarray) else samples, plan)


def _as_settings(options: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the keyword arguments of `decode` to settings, by dotted name."""
    if unknown := options.keys() - Options.__annotations__.keys():
        raise InputError(f"there is no argument `{min(unknown)}`; see help(coherer.decode)")
    given, protocol = options.get, options.get("protocol", DEFAULT)
    with argument("receiver", "a latitude and a longitude"):
        place = given("receiver")
        lat, lon = (None, None) if place is None else map(float, np.asarray(place))
    with argument("settings", "a dict of the protocol's own settings"):
        protocol_settings = {
            f"{protocol}.{name}": os.fspath(value) if isinstance(value, os.PathLike) else value
            for name, value in ({} if given("settings") is None else options["settings"]).items()
        }
    return protocol_settings | {
        "input.protocol": protocol,
        "input.rate_hz": as_float("rate_hz", given("rate_hz")),
        "input.format": given("format"),
        "input.centre_hz": as_float("centre_hz", given("centre_hz")),
        "input.swap_iq": given("swap_iq"),
        "decoder.effort": given("effort"),
        "decoder.lat": lat,
        "decoder.lon": lon,
    }


def plan_source(
    source: Source, options: Mapping[str, Any], extra_settings: Mapping[str, Any] | None = None
) -> tuple[Plan, Iterable[Array] | None]:
    """Return the plan for a source, and the source's arrays, or None if the source is a path.

    `extra_settings` are given by dotted name. The first array of an iterable is read here, since
    the plan needs its sample format.
    """
    settings = loading.load(None, _as_settings(options) | dict(extra_settings or {}))
    if isinstance(source, str | os.PathLike):
        if "\0" in (path := os.fsdecode(source)):
            raise InputError("a path cannot contain a NUL character")
        return make_plan(settings, path), None
    if isinstance(source, bytes | bytearray | memoryview):
        raise InputError("bytes have no sample format; give numpy.frombuffer(data, numpy.uint8)")
    if isinstance(source, io.IOBase):
        raise InputError(
            "cannot decode an open file; give its path, or arrays that are read from it"
        )
    with argument("source", "a path, an array or an iterable of arrays"):
        arrays = iter([source] if isinstance(source, np.ndarray) else source)
    first, requested = list(itertools.islice(arrays, 1)), settings.input.format
    format_name = _format_of(first[0], requested) if first else requested or "cf32"
    recording = Recording("", FORMATS[format_name], settings.input.rate_hz)
    return make_plan(settings, recording), itertools.chain(first, arrays)
