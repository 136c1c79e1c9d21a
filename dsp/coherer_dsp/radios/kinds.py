"""The table of radios, by the name or the scheme that `--input` gives."""

import contextlib
import pkgutil
import shutil
from dataclasses import dataclass
from urllib.parse import urlsplit

from coherer_dsp.radios import hackrf, rtl
from coherer_dsp.radios.programs import missing
from coherer_dsp.radios.tuning import Opened, RadioError, Tuning
from coherer_queues.errors import InputError
from coherer_queues.samples import SampleFormat

RTL_RATES_HZ = ((225_001, 300_000), (900_001, 3_200_000))


@dataclass(frozen=True)
class Kind:
    opener: str
    sample_format: SampleFormat
    rates_hz: tuple[tuple[float, float], ...] = ()  # none if we do not set the rate or the format
    program: str | None = None
    least_usual_hz: float = 0.0


KINDS = {
    "rtlsdr": Kind("rtl:RtlSdr", SampleFormat.CU8, RTL_RATES_HZ, "rtl_sdr"),
    "rtl_tcp://": Kind("rtl:RtlTcp", SampleFormat.CU8, RTL_RATES_HZ),
    # Below 8 Msps a HackRF's filters and converter are outside their specification.
    "hackrf": Kind("hackrf:HackRf", SampleFormat.CS8, ((2e6, 20e6),), "hackrf_transfer", 8e6),
    "zmq://": Kind("streams:ZmqStream", SampleFormat.CF32),
    "zmq-pull://": Kind("streams:ZmqStream", SampleFormat.CF32),
}


def kind_of(address: str) -> Kind | None:
    """None for a path."""
    scheme, marks, place = address.partition("://")
    kind = KINDS.get(scheme + marks)
    if marks:
        with contextlib.suppress(ValueError):
            url = urlsplit(f"//{place}")
            if kind and url.hostname and (url.port or kind.rates_hz):
                return kind
        known = ", ".join(name + "HOST:PORT" * name.endswith("/") for name in KINDS)
        raise InputError(f"cannot read from {address!r}; give a path, - or one of {known}")
    return kind


def check(kind: Kind, tuning: Tuning) -> None:
    """Refuse what no amount of reopening would mend."""
    if kind.program and not shutil.which(kind.program):
        raise InputError(str(missing(kind.program)))
    if kind.rates_hz and not any(low <= tuning.rate_hz <= high for low, high in kind.rates_hz):
        ranges = " or ".join(f"{low:.0f} to {high:.0f}" for low, high in kind.rates_hz)
        raise InputError(f"{tuning.address} cannot give {tuning.rate_hz:.0f} Hz; use {ranges}")
    if tuning.address == "hackrf" and tuning.controls.device is not None:
        raise InputError("a HackRF has no index; give radio.serial, which hackrf_info prints")


def open_radio(tuning: Tuning) -> Opened:
    kind = kind_of(tuning.address)
    assert kind
    return pkgutil.resolve_name(f"{__package__}.{kind.opener}")(tuning)


def find_radio() -> str:
    causes = []
    for name, present in (("rtlsdr", rtl.dongles), ("hackrf", hackrf.present)):
        try:
            if present():
                return name
        except RadioError as error:
            causes.append(f" ({error})")
    raise InputError(f"found no RTL-SDR or HackRF{''.join(causes)}; plug one in, or give --input")
