"""The table of radio drivers, by the name or the URL scheme that `--input` gives."""

import contextlib
import logging
import math
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import urlsplit

from coherer_core.errors import InputError
from coherer_core.frames.signal import SampleFormat
from coherer_dsp.radios import dongles, hackrf, rtl
from coherer_dsp.radios.programs import not_installed
from coherer_dsp.radios.streams import ZmqStream
from coherer_dsp.radios.tuning import Device, RadioError, Tuning
from coherer_dsp.radios.udp import UdpStream

log = logging.getLogger(__name__)

RTL_RATES_HZ = ((225_001, 300_000), (900_001, 3_200_000))
RTL_MAX_GAIN_DB = 60  # people give 60 for the highest step, which deserves no warning
TUNER_CONTROLS = ("gain_db", "ppm", "bias_tee")


@dataclass(frozen=True)
class Driver:
    """How to open one kind of radio, and what that radio can do."""

    open: Callable[[Tuning], Device]
    sample_format: SampleFormat
    # The ranges of sample rates. There are none if the sender sets the rate and the format.
    rates_hz: tuple[tuple[float, float], ...] = ()
    controls: tuple[str, ...] = ()  # the fields of `RadioControls` that the radio obeys
    program: str | None = None  # the program that must be installed
    min_default_rate_hz: float = 0.0
    offset_hz: float = 0.0  # how far from the signal to tune, to avoid a spike at the centre
    carries_audio: bool = False  # whether the sender may give a receiver's audio in place of IQ

    def default_rate_hz(self, usual_hz: float) -> float | None:
        """Return a protocol's usual rate, or its first multiple that is high enough.

        Return None if the sender sets the rate.
        """
        if not self.rates_hz:
            return None
        rate_hz = max(usual_hz, self.min_default_rate_hz)
        return rate_hz * math.ceil(self.rates_hz[0][0] / rate_hz)


DRIVERS = {
    "rtlsdr": Driver(
        rtl.RtlSdr, SampleFormat.CU8, RTL_RATES_HZ, (*TUNER_CONTROLS, "device", "serial"), "rtl_tcp"
    ),
    "rtl_tcp://": Driver(rtl.RtlTcp, SampleFormat.CU8, RTL_RATES_HZ, TUNER_CONTROLS),
    "hackrf": Driver(
        hackrf.HackRf,
        SampleFormat.CS8,
        ((2e6, 20e6),),
        (*TUNER_CONTROLS, "serial", "amp"),
        "hackrf_transfer",
        min_default_rate_hz=8e6,  # the filters and the converter are not specified below this
        offset_hz=2e6,
    ),
    "zmq://": Driver(ZmqStream, SampleFormat.CF32),
    "zmq-pull://": Driver(ZmqStream, SampleFormat.CF32),
    "udp://": Driver(UdpStream, SampleFormat.CS16, carries_audio=True),
}


def driver_for(address: str) -> Driver | None:
    """Return the driver for an input's address, or None if the address is a path."""
    scheme, separator, host_port = address.partition("://")
    driver = DRIVERS.get(scheme + separator)
    if separator:
        with contextlib.suppress(ValueError):
            url = urlsplit(f"//{host_port}")
            if driver and url.hostname and (url.port or driver.rates_hz):
                return driver
        known = ", ".join(name + "HOST:PORT" * name.endswith("/") for name in DRIVERS)
        raise InputError(f"cannot read from {address!r}; give a path, - or one of {known}")
    return driver


def check_tuning(driver: Driver, tuning: Tuning) -> None:
    """Refuse settings that can never work, and warn of settings that will be ignored."""
    if driver.program and not shutil.which(driver.program):
        raise InputError(str(not_installed(driver.program)))
    if driver.rates_hz and not any(low <= tuning.rate_hz <= high for low, high in driver.rates_hz):
        ranges = " or ".join(f"{low:.0f} to {high:.0f}" for low, high in driver.rates_hz)
        raise InputError(
            f"{tuning.address} cannot sample at {tuning.rate_hz:.0f} Hz; give a --rate of {ranges}"
        )
    if tuning.address == "hackrf" and tuning.controls.device is not None:
        raise InputError("a HackRF has no index; give radio.serial, which hackrf_info prints")
    if (
        driver.sample_format is SampleFormat.CU8
        and tuning.controls.first_gain_db(0) > RTL_MAX_GAIN_DB
    ):
        log.warning("an RTL-SDR's gain range ends at %g dB, so that gain is used", rtl.AGC_GAIN_DB)
    if re.search(r"[@?#]|/.", tuning.address.partition("://")[2]):
        log.warning("only the host and the port of the input's address are used")


def open_radio(tuning: Tuning) -> Device:
    driver = driver_for(tuning.address)
    assert driver
    return driver.open(tuning)


def find_radio() -> str:
    """Return the address of the first kind of radio that is plugged in."""
    causes = []
    for name, present in (("rtlsdr", dongles.plugged_in), ("hackrf", hackrf.present)):
        try:
            if present():
                return name
        except RadioError as error:
            causes.append(f" ({error})")
    raise InputError(f"found no RTL-SDR or HackRF{''.join(causes)}; plug one in, or give --input")
