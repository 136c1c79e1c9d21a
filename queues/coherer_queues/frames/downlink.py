"""What a satellite sends, and how its frames are laid out. It loads no NumPy.

    span   [─ span_lead ─][───────── owned ─────────][─ TAIL ─]
                          ▲ sample

A frame carries its channel's samples, and gives the packets that end in the part that it owns.
Its soft bytes are its `Downlink` as JSON, so a spilled frame outlives a change of settings.
"""

from typing import Annotated, Literal

import msgspec

RATE_HZ = 48_000.0
TAIL = 4096  # samples: 100 symbols at 1,200 baud, which close a packet and flush a trellis
MAX_SPAN = 24 * int(RATE_HZ)  # samples of a frame, beyond which it is not read
MIN_BAUD, MAX_BAUD = 1_000.0, 21_000.0
MAX_MODES = 16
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


class Downlink(msgspec.Struct, frozen=True, omit_defaults=True):
    name: Annotated[str, msgspec.Meta(min_length=1, max_length=64)]  # of the satellite
    frequency_hz: Annotated[float, msgspec.Meta(ge=0, le=1e11)] = 0.0  # 0 if unknown
    modes: Annotated[tuple[Mode, ...], msgspec.Meta(max_length=MAX_MODES)] = ()  # none: find it


UNKNOWN = Downlink("unknown")


class Band(msgspec.Struct, frozen=True):
    """The downlinks to receive, in the order of their frames' `channel`."""

    frequency_hz: float = 0.0  # which the signal's `offset_hz` places in the samples
    downlinks: tuple[Downlink, ...] = (UNKNOWN,)
