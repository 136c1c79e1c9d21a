"""Undo the line codes that are sent over BPSK: differential coding and Manchester coding.

    data              1     0     0     1
    differential   +  +     -     +     +      a 0 changes the phase, or with Manchester a 1
    Manchester     +- +-    -+    +-    +-     two chips for each symbol

A Manchester signal is demodulated as BPSK at the rate of its chips. The search for a mode therefore
finds every line code in the symbols of one BPSK demodulation.
"""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from coherer_core.kernels import Array
from coherer_decoder.coding import scramblers
from coherer_decoder.satellite.demodulators import baseband as bb
from coherer_decoder.satellite.symbols import Quality, Symbols
from coherer_dsp.satellite.downlink import LINE_CODED, Mode

# The pairing of chips is judged over this many. More are surer, and follow a slipped chip later.
PAIRING_CHIPS = 400
TWO_CHIPS_DB = 3.01  # A symbol has twice the energy of a chip.


def _paired(chips: Symbols) -> Symbols:
    """Return Manchester symbols. The chips of a symbol always differ, which shows the pairing."""
    soft = np.tanh(chips.llr / 2)
    alternating = 1 - 2 * (np.arange(len(soft) - 1, dtype=np.float32) % 2)
    is_even = bb.smoothed(soft[:-1] * soft[1:] * alternating, PAIRING_CHIPS) <= 0
    starts = np.flatnonzero(is_even == (alternating > 0))
    llr, edges = chips.llr[starts] - chips.llr[starts + 1], np.append(starts, len(soft))

    def measure(first: int, end: int) -> Quality:
        quality = chips.measure(*edges.take([first, end], mode="clip"))
        return quality._replace(snr_db=quality.snr_db + TWO_CHIPS_DB)

    return _independent(chips, llr)._replace(positions=chips.positions[starts], measure=measure)


def _independent(symbols: Symbols, llr: Array) -> Symbols:
    masks = np.ones(len(llr), np.uint32)
    return symbols._replace(llr=llr, error_costs=np.abs(llr), error_masks=masks)


def _differenced(phases: Symbols) -> Symbols:
    """Return a 1 for each change of phase. One wrong phase makes two symbols wrong."""
    costs = np.append(np.abs(phases.llr[:1]), np.abs(phases.llr[:-1]))
    return phases._replace(
        llr=scramblers.descramble(phases.llr, scramblers.DIFFERENTIAL),
        error_costs=costs,
        error_masks=np.full(len(costs), 0b11, np.uint32),
        phase_llr=phases.llr,
    )


def decoded(chips: Symbols, mode: Mode) -> Symbols:
    """Return a mode's symbols, from those of its `chip_waveform`."""
    symbols = _paired(chips) if mode.chips_per_symbol == 2 else chips
    return _differenced(symbols) if mode.modulation.startswith("dbpsk") else symbols


def readings(chips: Symbols, waveform: Mode) -> Iterator[tuple[Mode, Symbols]]:
    """Yield a demodulator's symbols as they are, and as each line code that they may have."""
    yield waveform, chips
    if waveform.modulation != "bpsk":
        return
    for modulation in LINE_CODED:
        mode = replace(waveform, modulation=modulation)
        yield replace(mode, baud=mode.baud / mode.chips_per_symbol), decoded(chips, mode)
