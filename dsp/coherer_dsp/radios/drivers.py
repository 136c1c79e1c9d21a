"""The table of radio drivers, by the name or the URL scheme that `--input` gives."""

import contextlib
import logging
import math
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar
from urllib.parse import urlsplit

from coherer_core.errors import InputError
from coherer_core.frames.signal import SampleFormat
from coherer_dsp.radios import dongles, rtl
from coherer_dsp.radios.libraries import exchange
from coherer_dsp.radios.libraries.exchange import Ranges, covers, list_ranges
from coherer_dsp.radios.libraries.radio import LibraryRadio, ask
from coherer_dsp.radios.libraries.soapy_address import SHORT_FORMS, SOAPY, arguments_of, is_soapy
from coherer_dsp.radios.programs import not_installed
from coherer_dsp.radios.streams import ZmqStream
from coherer_dsp.radios.tuning import Device, RadioError, Tuning
from coherer_dsp.radios.udp import UdpStream

log = logging.getLogger(__name__)

RTL_RATES_HZ = ((225_001, 300_000), (900_001, 3_200_000))
RTL_MAX_GAIN_DB = 60  # people give 60 for the highest step, which deserves no warning
TUNER_CONTROLS = ("gain_db", "ppm", "bias_tee")
HACKRF = "hackrf"
Found = TypeVar("Found")
# A SoapySDR radio's default rate is at least this, as an RTL-SDR's is. A lower rate would leave no
# room to tune beside the signal, and radios filter poorly there.
SOAPY_MIN_DEFAULT_RATE_HZ = 240e3
# SoapySDR's drivers for sound cards and for other machines' radios, which are used only if named.
NOT_SEARCHED = ("audio", "remote", "netsdr", "redpitaya", "rfspace", "rtltcp", "spyserver")


@dataclass(frozen=True)
class Driver:
    """How to open one kind of radio, and what that radio can do."""

    open: Callable[[Tuning], Device]
    sample_format: SampleFormat
    # The ranges of sample rates. There are none if the sender sets the rate and the format.
    rates_hz: Ranges = ()
    controls: tuple[str, ...] = ()  # the fields of `RadioControls` that the radio obeys
    program: str | None = None  # the program that must be installed
    min_default_rate_hz: float = 0.0
    offset_hz: float = 0.0  # how far from the signal to tune, to avoid a spike at the centre
    carries_audio: bool = False  # whether the sender may give a receiver's audio in place of IQ
    frequencies_hz: Ranges = ()  # the ranges to which the radio tunes, where they are known
    absence: str = ""  # why a SoapySDR radio could not be asked for its abilities

    @property
    def is_local(self) -> bool:
        """Return whether the node opens the radio itself, rather than taking another's samples."""
        return "serial" in self.controls

    def default_rate_hz(self, usual_hz: float) -> float | None:
        """Return a protocol's usual rate, or else the radio's next rate above it, or its highest.

        Within a range of rates, a multiple of the usual rate is preferred. Return None if the
        sender sets the rate.
        """
        if not self.rates_hz:
            return None
        rate_hz = max(usual_hz, self.min_default_rate_hz)
        for low, high in self.rates_hz:
            if high >= rate_hz:
                multiple_hz = rate_hz * max(math.ceil(low / rate_hz), 1)
                return multiple_hz if multiple_hz <= high else low
        return self.rates_hz[-1][1]


DRIVERS = {
    "rtlsdr": Driver(
        rtl.RtlSdr, SampleFormat.CU8, RTL_RATES_HZ, (*TUNER_CONTROLS, "device", "serial"), "rtl_tcp"
    ),
    "rtl_tcp://": Driver(rtl.RtlTcp, SampleFormat.CU8, RTL_RATES_HZ, TUNER_CONTROLS),
    HACKRF: Driver(
        LibraryRadio,
        SampleFormat.CS8,
        ((2e6, 20e6),),
        (*TUNER_CONTROLS, "serial", "amp"),
        min_default_rate_hz=8e6,  # the filters and the converter are not specified below this
        offset_hz=2e6,
    ),
    "zmq://": Driver(ZmqStream, SampleFormat.CF32),
    "zmq-pull://": Driver(ZmqStream, SampleFormat.CF32),
    "udp://": Driver(UdpStream, SampleFormat.CS16, carries_audio=True),
}
# These abilities are assumed of a SoapySDR radio until `as_plugged_in` has asked the radio.
ANY_SOAPY_RADIO = Driver(
    LibraryRadio,
    SampleFormat.CS16,
    exchange.ANY,
    (*TUNER_CONTROLS, "serial"),
    min_default_rate_hz=SOAPY_MIN_DEFAULT_RATE_HZ,
)


def driver_for(address: str) -> Driver | None:
    """Return the driver for an input's address, or None if the address is a path."""
    if is_soapy(address):
        is_hackrf = arguments_of(address).get("driver") == HACKRF
        return DRIVERS[HACKRF] if is_hackrf else ANY_SOAPY_RADIO
    scheme, separator, host_port = address.partition("://")
    driver = DRIVERS.get(scheme + separator)
    if separator:
        with contextlib.suppress(ValueError):
            url = urlsplit(f"//{host_port}")
            if driver and url.hostname and (url.port or driver.rates_hz):
                return driver
        known = ", ".join(name + "HOST:PORT" * name.endswith("/") for name in DRIVERS)
        known += f", {', '.join(SHORT_FORMS)}, {SOAPY}:KEY=VALUE,..."
        raise InputError(f"cannot read from {address!r}; give a path, - or one of {known}")
    return driver


def as_plugged_in(driver: Driver, address: str, serial: str | None) -> Driver:
    """Return the driver with a SoapySDR radio's own abilities, and refuse a missing library."""
    if serial and is_soapy(address) and arguments_of(address).get("serial", serial) != serial:
        raise InputError("the input and radio.serial give different serials; leave one out")
    if driver.open is not LibraryRadio:
        return driver
    try:
        if not is_soapy(address):
            serials(address)
            return driver
        offer = ask(exchange.Describe(address, serial), exchange.Offer)
    except exchange.NotInstalledError as error:
        raise InputError(str(error)) from None
    except RadioError as error:
        return replace(driver, absence=str(error)) if driver is ANY_SOAPY_RADIO else driver
    return replace(
        DRIVERS[HACKRF] if offer.driver == HACKRF else driver,
        sample_format=offer.sample_format, rates_hz=offer.rates_hz,
        frequencies_hz=offer.frequencies_hz,
    )  # fmt: skip


def check_rate(rates_hz: Ranges, address: str, rate_hz: float) -> None:
    if rates_hz and not covers(rates_hz, rate_hz):
        raise InputError(
            f"{address} cannot sample at {rate_hz:.0f} Hz; give a --rate of {list_ranges(rates_hz)}"
        )


def check_tuning(driver: Driver, tuning: Tuning) -> None:
    """Refuse settings that can never work, and warn of settings that will be ignored."""
    if driver.program and not shutil.which(driver.program):
        raise InputError(str(not_installed(driver.program)))
    check_rate(driver.rates_hz, tuning.address, tuning.rate_hz)
    if driver.frequencies_hz and not covers(driver.frequencies_hz, tuning.centre_hz):
        raise InputError(
            f"{tuning.address} cannot tune to {tuning.centre_hz:.0f} Hz; "
            f"it covers {list_ranges(driver.frequencies_hz)} Hz"
        )
    if tuning.address == HACKRF and tuning.controls.device is not None:
        raise InputError("a HackRF has no index; give radio.serial, which hackrf_info prints")
    if is_soapy(tuning.address):
        if tuning.controls.device is not None:
            raise InputError(
                "a SoapySDR radio has no index; give radio.serial, which SoapySDRUtil --find prints"
            )
        return
    if (
        driver.sample_format is SampleFormat.CU8
        and tuning.controls.first_gain_db(0) > RTL_MAX_GAIN_DB
    ):
        log.warning("an RTL-SDR's gain range ends at %g dB, so that gain is used", rtl.AGC_GAIN_DB)
    if re.search(r"[@?#]|/.", tuning.address.partition("://")[2]):
        log.warning("only the host and the port of the input's address are used")


def open_radio(tuning: Tuning) -> Device:
    if tuning.absence:
        raise RadioError(tuning.absence)
    driver = driver_for(tuning.address)
    assert driver
    return driver.open(tuning)


def soapy_drivers() -> list[str]:
    """Return the names of SoapySDR's usable drivers. Raise RadioError if it has none."""
    return ask(exchange.ListModules(), exchange.Names).names


def serials(address: str) -> list[str]:
    """Return the serials of the HackRFs or the SoapySDR radios that match an address."""
    return ask(exchange.Find(address), exchange.Names).names


def find_radio() -> str:
    """Return the address of the first kind of radio that is plugged in."""
    causes = []

    def attempt(search: Callable[[], Sequence[Found]]) -> Sequence[Found]:
        try:
            return search()
        except RadioError as error:
            causes.append(f" ({error})")
            return ()

    if attempt(dongles.plugged_in):
        return "rtlsdr"
    if attempt(partial(serials, HACKRF)):
        return HACKRF
    # Each module is asked in a child of its own, so that a broken one hides no other's radio.
    for name in attempt(soapy_drivers):
        address = name if name in SHORT_FORMS else f"{SOAPY}:driver={name}"
        if name not in NOT_SEARCHED and attempt(partial(serials, address)):
            return address
    raise InputError(
        f"found no RTL-SDR, HackRF or SoapySDR radio{''.join(causes)}; plug one in, or give --input"
    )
