"""Find the signals in a cut, and rid each one's samples of carriers and of the other signals."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array, Record
from coherer_dsp.satellite import CELL_SAMPLES
from coherer_dsp.satellite.burst_detector import BurstDetector
from coherer_dsp.satellite.burst_sums import BurstSums
from coherer_dsp.satellite.carriers import COMB_LINES
from coherer_dsp.satellite.cutting import TAIL_CELLS
from coherer_dsp.satellite.downlink import RATE_HZ
from coherer_dsp.satellite.notch import notch, remove_carriers
from coherer_dsp.satellite.occupancy import Occupancy
from coherer_dsp.satellite.separation import apply_gains, separate
from coherer_dsp.satellite.spectrogram import OVERHANG_SAMPLES, cell_spectra

MAX_ENVELOPE_SPREAD = 0.3  # as a share of the mean; noise, or several equal carriers, give 0.5


class Cleaning(NamedTuple):
    """The steps that leave one signal in a span."""

    carriers: Sequence[float] = ()
    gains: Array | None = None  # the filter that suppresses the other signals

    def apply(self, span: Array) -> None:
        notch(span, self.carriers)
        if self.gains is not None:
            apply_gains(span, self.gains)


class Found(NamedTuple):
    sums: BurstSums  # They show only this signal.
    cleaning: Cleaning = Cleaning()


def _detect_again(span: Array, modes: Sequence[Occupancy]) -> Array:
    """Return a reading for each cell of a span. The cells at its ends are left empty."""
    detector = BurstDetector(RATE_HZ)
    detector.add(modes)
    first = int((span != 0).argmax()) // CELL_SAMPLES + 1
    end = (len(span) - int((span[::-1] != 0).argmax())) // CELL_SAMPLES - 1
    inside = span[first * CELL_SAMPLES - OVERHANG_SAMPLES :][
        : max(end - first, 0) * CELL_SAMPLES + 2 * OVERHANG_SAMPLES
    ]
    readings = detector.read(cell_spectra(inside[None]), slice(1))[0]
    return np.concatenate([np.zeros(first, readings.dtype), readings])


def _is_repeated_data(
    read_span: Callable[[], Array], carriers: Sequence[float], reading: Record
) -> bool:
    """Return whether a span's lines are those of FSK or AFSK that repeats a byte.

    Such lines are absent between bursts, and their sum has a steady envelope. Carriers beat.
    """
    if len(carriers) < COMB_LINES or (reading["carriers"]["ratio"] > 1).any():
        return False
    envelope = np.abs(read_span())
    return bool(envelope.std() < MAX_ENVELOPE_SPREAD * envelope.mean())


def find_signals(
    read_span: Callable[[], Array], sums: BurstSums, reading: Record, modes: Sequence[Occupancy],
    lead_cells: int, is_unbroken: bool,
) -> list[Found]:  # fmt: skip
    """Return the signals in a cut, given the sums of its owned cells and its last cell's reading.

    The whole cut is the last of them, since its parts may yet be those of one signal.

    In an unbroken signal the detector has no pause in which to learn the carriers, and may be
    detecting only them. So if any is found there, the bursts are detected again without it.
    """
    span, carriers = functools.cache(read_span), []
    if is_unbroken or (reading["carriers"]["ratio"] > 1).any():
        carriers = remove_carriers(span(), reading)
    if is_unbroken and carriers:
        whole = sums
        sums = sums.replaced(_detect_again(span(), modes)[max(lead_cells - TAIL_CELLS, 0) :])
        if not sums.cells:
            return [Found(whole)] if _is_repeated_data(read_span, carriers, reading) else []
    parts = [
        Found(sums.only(part.bins), Cleaning(carriers, part.gains))
        for part in separate(sums.highest(), sums.averaged_cells, span)
    ]
    return [*parts, Found(sums, Cleaning(carriers))]
