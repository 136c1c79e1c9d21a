"""BPSK, on IQ or on an SSB receiver's audio."""

from collections.abc import Iterator

import numpy as np

from coherer_decoder.satellite.demodulators import baseband as bb
from coherer_decoder.satellite.demodulators.lines import Agility, follow_line
from coherer_decoder.satellite.demodulators.timing import Clock
from coherer_decoder.satellite.symbols import Quality, Span, Symbols
from coherer_queues.frames.downlink import RATE_HZ, Mode


def demodulate(span: Span, mode: Mode, effort: str) -> Iterator[Symbols]:
    baud = mode.baud
    if len(span.samples) < 64 * RATE_HZ / baud:
        return
    centre_hz = (1500.0 if baud < 2400 else 12000.0) if span.audio else span.offset_hz
    band = bb.resampled(
        bb.normalised(span.samples),
        4 * baud,
        lambda hz: bb.low_pass(hz, 0.6 * baud, baud / 2),
        centre_hz,
    )
    line = follow_line(bb.block_sums(band.samples**2, 2), int(baud / 9), 0.4, Agility(1.0, 20.0))
    steady = band.samples * bb.phasors(
        -np.repeat(line.cycles(len(band.samples) // 2 + 1), 2)[: len(band.samples)] / 2
    )
    centres = Clock(bb.power(steady), band.rate_hz / baud).centres(700)
    values = bb.interpolated(steady, centres)
    cycles = np.unwrap(np.angle(bb.smoothed(values**2, baud / 30))) / (4 * np.pi)
    values *= bb.phasors(-cycles)
    noise = np.abs(bb.smoothed(values.imag**2, 256)) + bb.TINY
    level = np.sqrt(np.maximum(bb.smoothed(values.real**2, 256) - noise, 0))
    llr = np.clip(2 * level * values.real / noise, -40, 40).astype(np.float32)
    positions = centres * RATE_HZ / band.rate_hz - RATE_HZ / baud / 2
    yield Symbols(
        llr,
        np.abs(llr),
        np.ones(len(llr), np.uint32),
        positions,
        lambda *_: Quality(np.nan, np.nan),
    )
