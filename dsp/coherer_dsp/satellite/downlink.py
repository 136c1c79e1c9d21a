"""Describe a downlink, its modes and the layout of its frames. This module loads no NumPy.

    span   [─ span_lead ─][───────── owned ─────────][─ TAIL_SAMPLES ─]
                          ▲ sample

A frame carries its channel's samples, and gives the packets that end in the part that it owns.
Its soft bytes hold its `Downlink` as JSON, so a spilled frame can be decoded after the settings
have changed. The JSON names of the fields of `Downlink` and `Mode` are therefore a stored format.

A wide channel's span has its downlink's `oversampling` times RATE_HZ. The span's lead and tail are
counted in its own samples, and the frame's `sample` at RATE_HZ. Its header is marked OVERSAMPLED.

A channel that was shed for lack of memory gives frames with the flag GIVEN_UP. Such a frame has no
body, and its `span_lead` is the number of samples that it would have owned.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, Literal

import msgspec

from coherer_dsp.satellite.contents import Contents
from coherer_dsp.satellite.framings import Framing, described_framing, find_framing
from coherer_dsp.satellite.framings import Modulation as Modulation
from coherer_dsp.satellite.layouts import MAX_BLOCK_BYTES, MAX_LAYOUTS, Layout

RATE_HZ = 48_000.0
# This is 100 symbols at 1,200 baud, enough to close a packet and flush a trellis.
TAIL_SAMPLES = 4096
# The decoder skips a longer frame. A frame's body may have 16 MB, which is 43.7 s.
MAX_SPAN_SAMPLES = 43 * int(RATE_HZ)
MIN_BAUD, MAX_BAUD = 200.0, 60_000.0
SLOW_BAUD = 1_000.0  # Under this rate, Doppler drift within a packet rivals the baud rate.
# A mode over this rate needs a wide channel, which has WIDE times RATE_HZ.
FAST_BAUD, WIDE = 21_000.0, 4
MAX_MODES = 16
MAX_DOWNLINKS = 256  # A frame's `channel` is one byte.
# The default limit on all the channels' samples. A continuous downlink takes up to 3.8 MB if its
# mode is not given.
DEFAULT_CHANNEL_BYTES = 150_000_000
MAX_OFFSET_HZ = 13e3  # the Doppler shift on 70 cm, plus a tuning error
DRIFT_HZ_PER_S = 150.0  # the Doppler rate of a low orbit, overhead, at 437 MHz
# Downlinks within a low orbit's Doppler shift of each other cannot be told apart by frequency, so
# they share a channel.
SAME_CHANNEL_HZ = 10e3
MAX_NAME_CHARACTERS = 64

# These are BPSK with a line code, so BPSK's demodulator serves them.
LINE_CODED: tuple[Modulation, ...] = "dbpsk", "bpsk-manchester", "dbpsk-manchester"
Convolutional = Literal["CCSDS", "NASA-DSN", "CCSDS uninverted", "NASA-DSN uninverted"]


class Mode(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A modulation, a baud rate, and a framing with its options."""

    modulation: Modulation
    baud: Annotated[float, msgspec.Meta(ge=MIN_BAUD, le=MAX_BAUD)]
    framing: str  # a name in the table of framings
    # For FSK this is only a hint. For AFSK it is the distance of each tone from `af_carrier_hz`.
    deviation_hz: Annotated[float, msgspec.Meta(ge=-RATE_HZ / 2, le=RATE_HZ / 2)] | None = None
    af_carrier_hz: Annotated[float, msgspec.Meta(ge=300, le=RATE_HZ / 4)] = 1700.0
    randomised: bool = True  # for AX100 ASM+Golay and CCSDS
    # The remaining fields are for CCSDS.
    frame_size: Annotated[int, msgspec.Meta(ge=1, le=8 * 223)] = 223
    dual_basis: bool = False
    interleaving: Annotated[int, msgspec.Meta(ge=1, le=8)] = 1
    differential: bool = False
    convolutional: Convolutional = "CCSDS"
    # The framing's parts, if the user described it. A frame then needs no settings to be decoded.
    described: Layout | None = None

    def __post_init__(self) -> None:
        if self.modulation == "afsk" and self.is_wide:
            raise ValueError(f"AFSK's baud rate must be at most {FAST_BAUD:g}")
        line = self.declaration
        if line.layout and "frame_size" in line.options:
            least = line.layout.crc_bytes + 1
            if not least <= self.frame_size <= MAX_BLOCK_BYTES:
                raise ValueError(f"`frame_size` must be from {least} to {MAX_BLOCK_BYTES}")

    @property
    def declaration(self) -> Framing:
        """The framing's line in the table."""
        line = described_framing(self.described) if self.described else find_framing(self.framing)
        if line is None:
            raise ValueError(f"there is no framing {self.framing[:MAX_NAME_CHARACTERS]!r}")
        return line

    @property
    def layout(self) -> Layout | None:
        """The parts of a simple framing. If its size is an option, that size includes the CRC."""
        line = self.declaration
        if line.layout and "frame_size" in line.options:
            return msgspec.structs.replace(
                line.layout, length=self.frame_size - line.layout.crc_bytes
            )
        return line.layout

    @property
    def waveform(self) -> "Mode":
        """The same signal with plain AX.25 framing. A demodulator needs no more than this."""
        return Mode(self.modulation, self.baud, "ax25", self.deviation_hz, self.af_carrier_hz)

    @property
    def is_wide(self) -> bool:
        return self.baud * self.chips_per_symbol > FAST_BAUD

    def nyquist_rate_hz(self, audio: bool) -> float:
        """Return the sample rate that must be exceeded for samples to carry the mode."""
        is_passband = audio and self.modulation not in ("fsk", "afsk")
        return self.baud * self.chips_per_symbol * (2 if is_passband else 1)

    def slowed(self, factor: float) -> "Mode":
        """Return the mode as it would look if time ran `factor` times more slowly."""
        deviation_hz = self.deviation_hz and self.deviation_hz / factor
        return msgspec.structs.replace(self, baud=self.baud / factor, deviation_hz=deviation_hz)

    @property
    def chips_per_symbol(self) -> int:
        return 2 if self.modulation.endswith("manchester") else 1

    @property
    def chip_waveform(self) -> "Mode":
        """The waveform without its line code. A spectrum shows no more than this."""
        if self.modulation not in LINE_CODED:
            return self.waveform
        return Mode("bpsk", self.baud * self.chips_per_symbol, "ax25")

    @property
    def longest_packet_s(self) -> float:
        symbols = self.declaration.longest_symbols
        return (symbols(self) if callable(symbols) else symbols) / self.baud


Name = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_NAME_CHARACTERS)]


class Downlink(msgspec.Struct, frozen=True, omit_defaults=True):
    """One frequency of a satellite, with the modes that are sent on it."""

    name: Name  # the satellite's name, or several names joined by "or"
    frequency_hz: Annotated[float, msgspec.Meta(ge=0, le=1e11)] = 0.0  # 0 if unknown
    # With no modes, the decoder identifies them.
    modes: Annotated[tuple[Mode, ...], msgspec.Meta(max_length=MAX_MODES)] = ()
    # The offset of the channel's centre from `frequency_hz`.
    tuned_hz: Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)] = 0.0
    # If several satellites share the downlink, this names those that send each of the modes.
    mode_satellites: Annotated[tuple[Name, ...], msgspec.Meta(max_length=MAX_MODES)] = (
        msgspec.field(name="senders", default=())
    )
    # The framings that the user described. A frame with no modes carries them for the search.
    layouts: Annotated[tuple[Layout, ...], msgspec.Meta(max_length=MAX_LAYOUTS)] = ()
    oversampling: Literal[1, 4] = 1  # In a frame from a wide channel, this is WIDE.

    @property
    def has_wide_mode(self) -> bool:
        return any(mode.is_wide for mode in self.modes)

    def with_modes(self, is_kept: Callable[[Mode], bool]) -> "Downlink":
        """Return the downlink with only some of its modes."""
        kept = [n for n, mode in enumerate(self.modes) if is_kept(mode)]
        names = tuple(self.mode_satellites[n] for n in kept if self.mode_satellites)
        modes = tuple(self.modes[n] for n in kept)
        return msgspec.structs.replace(self, modes=modes, mode_satellites=names)

    @property
    def centre_hz(self) -> float:
        return self.frequency_hz + self.tuned_hz

    def satellite_name(self, mode: Mode) -> str:
        return dict(zip(self.modes, self.mode_satellites, strict=False)).get(mode, self.name)


UNKNOWN = Downlink("unknown")


def _joined_names(downlinks: Sequence[Downlink]) -> str:
    return " or ".join(sorted({downlink.name for downlink in downlinks}))[:MAX_NAME_CHARACTERS]


def merged_downlink(downlinks: Sequence[Downlink]) -> Downlink:
    """Return one downlink that stands for several. If any has no modes, the result has none."""
    name, first_hz = _joined_names(downlinks), downlinks[0].frequency_hz
    modes = tuple(dict.fromkeys(mode for d in downlinks for mode in d.modes))[:MAX_MODES]
    modes = modes if all(downlink.modes for downlink in downlinks) else ()
    names = tuple(_joined_names([d for d in downlinks if mode in d.modes]) for mode in modes)
    frequencies_agree = all(abs(d.frequency_hz - first_hz) < SAME_CHANNEL_HZ for d in downlinks)
    return Downlink(
        name, first_hz * frequencies_agree, modes, 0.0, names if set(names) - {name} else ()
    )


class Elements(msgspec.Struct, frozen=True):
    """One set of a satellite's mean orbital elements, as a TLE or an OMM gives them for SGP4."""

    name: str
    numbers: tuple[int, ...]  # the catalogue number, if any, and then any other that it goes by
    epoch_s: float  # in Unix seconds
    orbits_a_day: float
    eccentricity: float
    inclination_deg: float
    node_deg: float  # the right ascension of the ascending node
    perigee_deg: float  # the argument of perigee
    anomaly_deg: float  # the mean anomaly
    drag: float  # B*, in inverse Earth radii


ElementSets = tuple[Elements, ...]  # of one satellite, for different epochs


class OrbitFile(msgspec.Struct, frozen=True):
    """The file that the orbital elements came from, for a running node to read again."""

    path: str
    checksum: int  # of the file as it was read
    wanted: dict[str, int | None]  # each satellite's listed catalogue number, by name


class Candidate(msgspec.Struct, frozen=True):
    """A downlink that a burst may be attributed to, with its satellite's orbital elements."""

    downlink: Downlink
    elements: ElementSets = ()


class ListedSatellite(msgspec.Struct, frozen=True):
    """The facts about a listed satellite that are needed once its frames are decoded."""

    norad: int | None = None  # its catalogue number
    transmitters: tuple[tuple[float, Mode, Contents], ...] = ()  # each with its frequency

    def sending(self, mode: Mode, frequency_hz: float) -> tuple[float, Contents] | None:
        """Return the frequency and the contents of the nearest transmitter with this mode."""
        found = [(hz, contents) for hz, sent, contents in self.transmitters if sent == mode]
        return min(found, key=lambda each: abs(each[0] - frequency_hz), default=None)


class Band(msgspec.Struct, frozen=True):
    """The channels to receive, in the order of their frames' `channel`."""

    frequency_hz: float = 0.0  # This frequency lies at the signal's `offset_hz` in the samples.
    downlinks: tuple[Downlink, ...] = (UNKNOWN,)
    # The downlinks as they were listed, if a burst may be from more than one of them.
    candidates: tuple[Candidate, ...] = msgspec.field(name="senders", default=())
    # The downlinks as they were listed, for the node's page, if some of them share a channel.
    listed: tuple[Downlink, ...] = ()
    # The station's latitude and longitude, for orbits.
    station: tuple[float, float] | None = msgspec.field(name="place", default=None)
    start_ns: int | None = None  # a recording's start, for orbits; None if the samples are live
    orbit_file: OrbitFile | None = None
    survey: bool = False  # whether to open more channels wherever signals appear
    found_path: str | None = None  # the CSV file in which to list the downlinks received
    layouts: tuple[Layout, ...] = ()  # the framings that the user described
    max_bytes: int = DEFAULT_CHANNEL_BYTES  # Past this, channels are shed by priority.
    weights: dict[str, float] = {}  # factors on the channels' priorities, by name, where not 1
    satellites: dict[str, ListedSatellite] = {}  # by name
