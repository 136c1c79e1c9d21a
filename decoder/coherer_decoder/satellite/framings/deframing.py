"""Find the packets of a known framing in channel symbols."""

import numpy as np

from coherer_decoder.coding import convolutional, soft_reed_solomon
from coherer_decoder.satellite.framings import ax25, ccsds, gomspace
from coherer_decoder.satellite.symbols import Packet, Symbols
from coherer_dsp.satellite.downlink import Mode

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


def deframe(symbols: Symbols, mode: Mode, effort: str) -> list[Packet]:
    """Return the packets in the symbols, in the order in which they were sent."""
    symbols = bounded(symbols)
    if mode.framing.startswith("ax25"):
        return ax25.deframe_with_risk(symbols, mode, effort)[0]
    if mode.framing.startswith("ccsds"):
        return ccsds.deframe(symbols.llr, mode, effort)
    return gomspace.deframe(symbols, mode, effort)


def warm_up() -> None:
    """Compile the kernels, which noise alone may never reach."""
    ax25.warm_up()
    convolutional.decode(np.zeros(2), np.zeros(1), "CCSDS")
    soft_reed_solomon.warm_up()
