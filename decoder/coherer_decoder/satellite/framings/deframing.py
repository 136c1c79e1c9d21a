"""Find packets in channel symbols, with the deframers that the table of framings names."""

import functools
import pkgutil

import numpy as np
from msgspec.structs import replace

from coherer_decoder.satellite.symbols import Deframer, Packet, Symbols
from coherer_dsp.satellite.downlink import Mode
from coherer_dsp.satellite.framings import framings

# With a larger LLR, one symbol could outweigh a known bit, or a sum could overflow.
MAX_LLR = 60.0


def bounded(symbols: Symbols) -> Symbols:
    """Return the symbols with finite LLRs. Large LLRs are compressed, which keeps their order."""
    llr = np.clip(symbols.llr, -1e9, 1e9).astype(np.float32, copy=False)
    llr[np.isnan(llr)] = 0
    sizes = np.abs(llr)
    large = sizes > MAX_LLR / 2
    llr[large] *= MAX_LLR / (sizes[large] + MAX_LLR / 2)
    costs = np.fmax(np.fmin(symbols.error_costs, MAX_LLR), 0).astype(np.float32, copy=False)
    return symbols._replace(llr=llr, error_costs=costs)


@functools.cache
def load_deframer(reference: str) -> Deframer:
    deframer: Deframer = pkgutil.resolve_name(reference)
    return deframer


def deframe(symbols: Symbols, mode: Mode, effort: str) -> list[Packet]:
    """Return the packets in the symbols, in the order in which they were sent."""
    return load_deframer(mode.declaration.deframer).deframe(bounded(symbols), mode, effort)


def recognise(symbols: Symbols, waveform: Mode, effort: str) -> list[Packet]:
    """Return the packets of any framing, each with its mode. The waveform's framing is ignored."""
    symbols, packets = bounded(symbols), []
    for framing in framings().values():
        if waveform.modulation in framing.modulations:
            mode = replace(waveform.waveform, framing=framing.name, **framing.defaults)
            packets += load_deframer(framing.deframer).recognise(symbols, mode, effort)
    return sorted(packets, key=lambda packet: packet.first)


def warm_up() -> None:
    """Load every deframer, with the kernels that noise alone may never reach."""
    for load in dict.fromkeys(load_deframer(f.deframer).warm_up for f in framings().values()):
        load()
