"""A radio's settings, and the interface of an open radio."""

from dataclasses import dataclass
from typing import Annotated, Final, Literal, Protocol, runtime_checkable

import msgspec

from coherer_core.frames.signal import SampleFormat
from coherer_core.sections import Section, about

AUTO: Final = "auto"
GAIN_MEANING = (
    "The gain in dB, or `auto` to set it from the noise floor and clipping. "
    "Unset: 49.6 for an RTL-SDR, 72 for a HackRF's LNA and VGA, and a usual gain for any other."
)


class RadioControls(Section, frozen=True):
    """The settings that choose a radio, and set its gain and its other controls."""

    device: (
        Annotated[
            int,
            about("The index of the RTL-SDR to use, counting from 0.", title="INDEX", ge=0, le=255),
        ]
        | None
    ) = None
    serial: (
        Annotated[
            str,
            about(
                "The serial number of the radio to use.",
                title="SERIAL",
                pattern=r"^[ -~]+\Z",
            ),
        ]
        | None
    ) = None
    gain_db: Annotated[
        Annotated[float, msgspec.Meta(ge=0, le=102)] | Literal["auto"] | None, about(GAIN_MEANING)
    ] = None
    ppm: (
        Annotated[
            int,
            about(
                "The radio's frequency error in ppm. Unset: 0, or an rtl_tcp server's own value.",
                ge=-999,
                le=999,
            ),
        ]
        | None
    ) = None
    bias_tee: Annotated[
        bool | None,
        about(
            "Power an amplifier through the antenna's cable. "
            "Unset: off, or an rtl_tcp server's own setting."
        ),
    ] = None
    amp: Annotated[bool, about("Turn on a HackRF's own amplifier.")] = False

    def __post_init__(self) -> None:
        if self.device is not None and self.serial is not None:
            raise ValueError("give `device` or `serial`, not both")

    def first_gain_db(self, usual_db: float) -> float:
        """Return the gain with which to open the radio: the fixed gain, or else `usual_db`."""
        return usual_db if self.gain_db is None or isinstance(self.gain_db, str) else self.gain_db


@dataclass(frozen=True)
class Tuning:
    """Everything that is needed to open a radio."""

    address: str  # the input, as the user gave it
    centre_hz: float
    rate_hz: float
    controls: RadioControls
    bandwidth_hz: float = 0.0  # the width around the centre that the signal needs
    audio: bool = False  # whether the stream is one channel of 16-bit audio, and not IQ
    sample_format: SampleFormat = SampleFormat.CS16  # where the kind of radio does not fix it
    identity: str = ""  # that of the device that was opened before, which must be opened again
    # Why the radio could not be asked for its sample rates. `rate_hz` is then only a guess, and the
    # radio is not opened with this tuning.
    absence: str = ""


class RadioError(Exception):
    """The radio is absent or unusable. The text gives the cause, and then any fix."""


class Device(Protocol):
    """An open radio.

    A device that waits for a sender has a true attribute `listens`. Such a device stays open while
    no samples come. A device that can count its losses has an attribute `lost_samples`: the samples
    that are missing just before the bytes of the latest `read`.

    A device that could be mistaken for another has an attribute `identity`, a text that the next
    opening gets in its `Tuning`.
    """

    overruns: int  # how many overruns the radio has reported so far

    def read(self, timeout_s: float) -> bytes:
        """Return any bytes that have arrived. Raise RadioError or OSError if the radio fails."""

    def close(self) -> None: ...


@runtime_checkable
class Tuner(Protocol):
    """An open radio whose gain can be set without interrupting its samples."""

    @property
    def steps_db(self) -> tuple[float, ...]:
        """Return the gains that the radio offers, in rising order."""

    @property
    def gain_db(self) -> float | None:
        """Return the gain in use, or None if that is not known."""

    def set_gain(self, gain_db: float) -> None: ...
