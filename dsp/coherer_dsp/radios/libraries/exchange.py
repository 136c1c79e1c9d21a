"""The messages between the node and the child that reads a radio, and the child's view of a radio.

The child's argument is a request. It writes samples to stdout, and reads gains from stdin, one in
each line. Its reports are marked lines of stderr, since libraries print their own text there too.
"""

import ctypes
import ctypes.util
import threading
from collections.abc import Callable, Sequence
from typing import Protocol

import msgspec

from coherer_core.frames.signal import SampleFormat
from coherer_dsp.radios.tuning import RadioError, Tuning

MARK = "\x1ereport "
Ranges = tuple[tuple[float, float], ...]
ANY: Ranges = ((1.0, 1e12),)  # stands in for ranges that are not known


class NotInstalledError(RadioError):
    """A library or a module is missing, so waiting for the radio would not help."""


class Find(msgspec.Struct, tag=True):
    """Ask for the serial of each radio that matches `address`, without opening any."""

    address: str


class ListModules(msgspec.Struct, tag=True):
    """Ask for the names of SoapySDR's installed drivers."""


class Describe(msgspec.Struct, tag=True):
    """Ask for a SoapySDR radio's `Offer`."""

    address: str
    serial: str | None


class Receive(msgspec.Struct, tag=True):
    """Ask for samples. The first answer is `Opened`."""

    tuning: Tuning
    # The first gain travels apart, since the automatic gain may be beyond the setting's limits.
    gain_db: float | None


class Names(msgspec.Struct, tag=True):
    names: list[str]


class Offer(msgspec.Struct, tag=True):
    """The abilities of a SoapySDR radio."""

    driver: str
    sample_format: SampleFormat
    rates_hz: Ranges
    frequencies_hz: Ranges


class Opened(msgspec.Struct, tag=True):
    serial: str  # empty if the radio has none
    steps_db: tuple[float, ...]
    gain_db: float


class Overruns(msgspec.Struct, tag=True):
    total: int


class Notice(msgspec.Struct, tag=True):
    """A warning for the node's log."""

    text: str


class Fault(msgspec.Struct, tag=True):
    text: str
    not_installed: bool = False


Request = Find | ListModules | Describe | Receive
Report = Names | Offer | Opened | Overruns | Notice | Fault


class Sink(Protocol):
    """Takes a radio's samples and news, from any thread and without waiting."""

    stop: threading.Event  # set when the radio should stop

    def add_samples(self, data: bytes) -> None: ...

    def add_overruns(self, count: int) -> None: ...


class Receiver(Protocol):
    """A radio that the child has opened."""

    def start(self, tuning: Tuning, gain_db: float | None, sink: Sink) -> Opened:
        """Tune the radio, set its gain or else its usual gain, and start its samples."""

    def run(self, sink: Sink) -> None:
        """Pass on samples until the sink says to stop. Raise RadioError if the radio fails."""

    def set_gain(self, gain_db: float) -> None:
        """Set one of the radio's steps of gain, while another thread is in `run`."""

    def close(self) -> None: ...


Warn = Callable[[str], None]


def load_library(name: str, version: str, fix: str) -> ctypes.CDLL:
    """Load Debian's version of a library, or else any other version that the system has."""
    try:
        return ctypes.CDLL(f"lib{name}.so.{version}")
    except OSError as error:
        if path := ctypes.util.find_library(name):
            return ctypes.CDLL(path)
        raise NotInstalledError(f"the library lib{name} is not installed; {fix}") from error


def covers(ranges: Ranges, value: float) -> bool:
    return any(low <= value <= high for low, high in ranges)


def list_ranges(ranges: Sequence[tuple[float, float]]) -> str:
    """Write ranges for a person, as in "250000 or 900001 to 3200000"."""
    return " or ".join(f"{low:.0f}" + f" to {high:.0f}" * (high > low) for low, high in ranges)


def corrected_centre_hz(tuning: Tuning) -> float:
    """Return the frequency to ask of a radio that cannot correct its own crystal's error."""
    return tuning.centre_hz / (1 + (tuning.controls.ppm or 0) * 1e-6)
