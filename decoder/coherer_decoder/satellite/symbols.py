"""The types that pass from a demodulator to a deframer, and from there to the decoder."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array
from coherer_dsp.satellite.downlink import RATE_HZ, Mode
from coherer_dsp.satellite.layouts import Layout

MIN_SYMBOLS = 64  # A span with fewer symbols holds no packet.


class Span(NamedTuple):
    """A frame's samples. They may hold noise, silence and any number of bursts."""

    samples: Array  # complex64, or float32 if they are a receiver's audio
    offset_hz: float  # the signal's offset, as the DSP stage estimated it; 0 for audio
    rate_hz: float = RATE_HZ  # A demodulator is only ever given RATE_HZ.
    # It is given every attempt at the span, with its waveform, before any line code is undone.
    on_symbols: "Callable[[Symbols, Mode], None] | None" = None
    layouts: tuple[Layout, ...] = ()  # the user's framings, which a search for the mode also tries

    @property
    def duration_s(self) -> float:
        return len(self.samples) / self.rate_hz

    @property
    def audio(self) -> bool:
        return self.samples.dtype.kind == "f"


class Quality(NamedTuple):
    """A signal's measurements. Each is NaN if the samples cannot show it."""

    offset_hz: float  # of the carrier
    snr_db: float  # Es/N0; for an FM receiver's audio, the SNR of the symbols in it


class Symbols(NamedTuple):
    """A run of channel symbols, in either polarity.

    A sequence detector's errors come in groups. Each symbol k therefore also has the likeliest
    *error event* that ends there. Bit j of the event's mask flips symbol k - j, and its cost is the
    log of how much less likely the flipped sequence is. For a detector without memory, each mask is
    1 and each cost is |llr|.
    """

    llr: Array  # float32: ln(P(1) / P(0)), and near 0 where there is no signal
    error_costs: Array  # float32
    error_masks: Array  # uint32
    positions: Array  # float64: where in the span each symbol starts, in samples at RATE_HZ
    # It measures the symbols from `first` up to `end`.
    measure: Callable[[int, int], Quality]
    # For DBPSK, the LLRs of the phases. Symbol k is 1 if phase k differs from phase k - 1.
    phase_llr: Array | None = None


class Packet(NamedTuple):
    data: bytes
    first: int  # the symbol that starts its sync word or opening flag
    end: int  # the symbol after its check sequence or parity
    corrected_bits: int  # the number of channel symbols that differ from their hard decisions
    mode: Mode
    is_whole: bool = True  # False if its bytes mark a part that failed its check


class Reception(NamedTuple):
    """A packet, with its place in the span."""

    packet: Packet
    first_sample: float
    end_sample: float
    quality: Quality
    is_joined: bool = False  # whether the packet was joined from the pieces in several frames

    @classmethod
    def of(cls, packet: Packet, symbols: Symbols) -> "Reception":
        """Place a packet. A strong code recovers one that reaches beyond the symbols' ends."""
        ends = np.array([packet.first, packet.end - 1])
        inside = ends.clip(0, len(symbols.llr) - 1)
        places = symbols.positions[inside]
        first, last = places + (ends - inside) * np.diff(places) / np.maximum(np.diff(inside), 1)
        quality = symbols.measure(max(packet.first, 0), packet.end)
        return cls(packet, float(first), float(last), quality)


Deframe = Callable[[Symbols, Mode, str], list[Packet]]


class Deframer(NamedTuple):
    """A framing's code. Its functions take symbols with bounded LLRs, a mode and the effort."""

    deframe: Deframe  # It returns the mode's packets, in the order in which they were sent.
    # With no mode given, this is called on every attempt, noise included, so it must be cheap. Its
    # mode has the framing's default options, and each packet's mode has the options found.
    recognise: Deframe
    # A bound on the chance that the decoding at one sync word or flag gives a false packet.
    false_packet_chance: float
    warm_up: Callable[[], None] = lambda: None  # It loads the kernels that noise may never reach.
