"""What a satellite sends, and how its frames are laid out. It loads no NumPy.

    span   [─ span_lead ─][───────── owned ─────────][─ TAIL ─]
                          ▲ sample

A frame carries its channel's samples, and gives the packets that end in the part that it owns.
Its soft bytes are its `Downlink` as JSON, so a spilled frame outlives a change of settings.

The frame of a channel that was shed for lack of memory is GIVEN_UP. It has no body, and its
`span_lead` is the number of samples that it would have owned.
"""

from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec

RATE_HZ = 48_000.0
TAIL = 4096  # samples: 100 symbols at 1,200 baud, which close a packet and flush a trellis
MAX_SPAN = 24 * int(RATE_HZ)  # samples of a frame, beyond which it is not read
MIN_BAUD, MAX_BAUD = 1_000.0, 21_000.0
MAX_MODES = 16
MAX_DOWNLINKS = 256  # since a frame's `channel` is a byte
# Of all channels' samples. A downlink that never stops takes up to 3.8 MB if its mode is not given.
CHANNEL_BYTES = 150_000_000
MAX_OFFSET_HZ = 13e3  # Doppler on 70 cm, and a tuning error
DRIFT_HZ_PER_S = 150.0  # the Doppler of a low orbit, overhead, at 437 MHz
SAME_CHANNEL_HZ = 10e3  # a low orbit's Doppler shift, within which frequency tells nothing
MAX_NAME = 64  # characters
MAX_AX25_BYTES = 400
SYNC_BITS, RS_BYTES, RS_PARITY_BYTES = 32, 255, 32

Modulation = Literal["fsk", "afsk", "bpsk"]
Framing = Literal[
    "ax25", "ax25-g3ruh", "ax100-golay", "ax100-rs", "u482c", "ccsds-rs", "ccsds-concatenated"
]
Convolutional = Literal["CCSDS", "NASA-DSN", "CCSDS uninverted", "NASA-DSN uninverted"]


class Mode(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    modulation: Modulation
    baud: Annotated[float, msgspec.Meta(ge=MIN_BAUD, le=MAX_BAUD)]
    framing: Framing
    # A hint. For AFSK it is that of the tones, from `af_carrier_hz`.
    deviation_hz: Annotated[float, msgspec.Meta(ge=-RATE_HZ / 2, le=RATE_HZ / 2)] | None = None
    af_carrier_hz: Annotated[float, msgspec.Meta(ge=300, le=RATE_HZ / 4)] = 1700.0
    randomised: bool = True  # for AX100 ASM+Golay and CCSDS
    # The rest are for CCSDS.
    frame_size: Annotated[int, msgspec.Meta(ge=1, le=8 * 223)] = 223
    dual_basis: bool = False
    interleaving: Annotated[int, msgspec.Meta(ge=1, le=8)] = 1
    differential: bool = False
    convolutional: Convolutional = "CCSDS"

    @property
    def longest_packet_s(self) -> float:
        coded_bytes = self.frame_size + self.interleaving * RS_PARITY_BYTES
        symbols = {
            "ax25": 8.5 * MAX_AX25_BYTES,  # with stuffed bits
            "ax25-g3ruh": 8.5 * MAX_AX25_BYTES,
            "ccsds-rs": SYNC_BITS + 8 * coded_bytes,
            "ccsds-concatenated": 2 * (SYNC_BITS + 8 * coded_bytes),
        }
        return symbols.get(self.framing, SYNC_BITS + 8 * (3 + RS_BYTES)) / self.baud


Name = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_NAME)]


class Downlink(msgspec.Struct, frozen=True, omit_defaults=True):
    name: Name  # of the satellite, or of several with "or" between them
    frequency_hz: Annotated[float, msgspec.Meta(ge=0, le=1e11)] = 0.0  # 0 if unknown
    modes: Annotated[tuple[Mode, ...], msgspec.Meta(max_length=MAX_MODES)] = ()  # none: find it
    tuned_hz: Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)] = (
        0.0  # its samples' centre, from that
    )
    # If it has several satellites: those that send each mode.
    senders: Annotated[tuple[Name, ...], msgspec.Meta(max_length=MAX_MODES)] = ()

    @property
    def centre_hz(self) -> float:
        return self.frequency_hz + self.tuned_hz

    def sender_of(self, mode: Mode) -> str:
        return dict(zip(self.modes, self.senders, strict=False)).get(mode, self.name)


UNKNOWN = Downlink("unknown")


def _either(downlinks: Sequence[Downlink]) -> str:
    return " or ".join(sorted({downlink.name for downlink in downlinks}))[:MAX_NAME]


def joined(downlinks: Sequence[Downlink]) -> Downlink:
    """One that stands for them all. If any has no mode, all modes are to be found."""
    name, first_hz = _either(downlinks), downlinks[0].frequency_hz
    modes = tuple(dict.fromkeys(mode for d in downlinks for mode in d.modes))[:MAX_MODES]
    modes = modes if all(downlink.modes for downlink in downlinks) else ()
    senders = tuple(_either([d for d in downlinks if mode in d.modes]) for mode in modes)
    agree = all(abs(d.frequency_hz - first_hz) < SAME_CHANNEL_HZ for d in downlinks)
    return Downlink(name, first_hz * agree, modes, 0.0, senders if set(senders) - {name} else ())


class Elements(msgspec.Struct, frozen=True):
    """A two-line element set (TLE)."""

    name: str
    first: str
    second: str


class Sender(msgspec.Struct, frozen=True):
    downlink: Downlink
    elements: Elements | None = None


class Band(msgspec.Struct, frozen=True):
    """The channels to receive, in the order of their frames' `channel`."""

    frequency_hz: float = 0.0  # which the signal's `offset_hz` places in the samples
    downlinks: tuple[Downlink, ...] = (UNKNOWN,)
    senders: tuple[Sender, ...] = ()  # as they were listed, if a burst may be from several
    place: tuple[float, float] | None = None  # the station's latitude and longitude, for orbits
    start_ns: int | None = None  # of a recording, for orbits. Without it the samples are live.
    survey: bool = False  # more channels are opened wherever signals appear
    found_path: str | None = None  # where the downlinks that were heard are written
    max_bytes: int = CHANNEL_BYTES  # past which the least promising channels are shed
    weights: dict[str, float] = {}  # by a channel's name, where not 1. They multiply its promise.
