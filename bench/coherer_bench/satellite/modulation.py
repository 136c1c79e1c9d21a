"""Modulate channel bits into a burst's samples, and turn those into a receiver's audio."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from coherer_core.kernels import Array
from coherer_dsp.satellite.downlink import RATE_HZ, Mode

STEPS = 32  # A waveform is computed at this many steps in a symbol, and interpolated between them.
PULSE_SYMBOLS = 6  # A pulse reaches this far to each side of its peak.
BELL_202_DEVIATION_HZ = 500.0  # for AFSK whose mode gives none
FILTER_REACH = 64  # A receiver's filter reaches this many samples to each side.
AUDIO_LEVEL = 0.25  # the RMS of SSB audio, which leaves room for its peaks


def root_raised_cosine(roll_off: float) -> Array:
    """Return the pulse at STEPS in a symbol, scaled so that random symbols have a power of 1."""
    count = 2 * PULSE_SYMBOLS * STEPS + 1
    edge = (np.fft.rfftfreq(count, 1 / STEPS) - 0.5) / roll_off
    spectrum = np.sqrt(0.5 - 0.5 * np.sin(np.pi * np.clip(edge, -0.5, 0.5)))
    pulse = np.fft.fftshift(np.fft.irfft(spectrum, count))
    return np.asarray(pulse / math.sqrt(np.sum(pulse**2) / STEPS))


def _centred(values: Array, taps: Array) -> Array:
    """Return the convolution of the values with the taps, without the taps' delay."""
    size = 1 << (len(values) + len(taps)).bit_length()
    whole = np.fft.irfft(np.fft.rfft(values, size) * np.fft.rfft(taps, size), size)
    return whole[len(taps) // 2 :][: len(values)]


def _integral(steps: Array, symbols: Array) -> Array:
    """Integrate a waveform that is constant in each step, from its start to each of `symbols`."""
    running = np.concatenate([[0], np.cumsum(steps)]) / STEPS
    return np.asarray(np.interp(symbols * STEPS, np.arange(len(running)), running))


def _line_coded(levels: Array, mode: Mode) -> Array:
    """Return BPSK's chips. A FUNcube changes its phase for a 0, and AO-40 did so for a 1."""
    is_manchester = mode.modulation.endswith("manchester")
    if mode.modulation.startswith("dbpsk"):
        levels = np.cumprod(-levels if is_manchester else levels)
    return np.kron(levels, [1, -1]) if is_manchester else levels


@dataclass(frozen=True)
class Transmitter:
    offset_hz: float = 0.0  # at the first symbol
    drift_hz_per_s: float = 0.0
    baud_error: float = 0.0  # as a share of the baud rate
    index: float = 0.5  # FSK: half turns in a symbol. A 1 is the higher frequency.
    bandwidth_time: float = 0.5  # FSK: the Gaussian filter's BT, or math.inf for no filter
    fm_deviation_hz: float = 3000.0  # AFSK: the carrier's, at the louder tone's peak
    twist: float = 1.0  # AFSK: the amplitude of the tone for a 1, over that for a 0
    roll_off: float = 0.35  # BPSK: of the root-raised-cosine pulse

    def burst(self, bits: Array, mode: Mode, rate_hz: float = RATE_HZ, delay: float = 0.0) -> Array:
        """Return a burst's samples at a power of 1. The first symbol starts at sample `delay`."""
        baud, levels = mode.baud * (1 + self.baud_error), 2.0 * np.asarray(bits) - 1
        time_s = (np.arange(math.ceil(len(levels) / baud * rate_hz + delay)) - delay) / rate_hz
        if len(levels) == 0:
            return np.zeros(len(time_s), np.complex64)
        symbols, held = time_s * baud, np.repeat(levels, STEPS)
        turns = (self.offset_hz + self.drift_hz_per_s * time_s / 2) * time_s
        envelope = (symbols >= 0).astype(float)
        if mode.modulation == "fsk":
            turns += self.index / 2 * _integral(self._smoothed(held), symbols)
        elif mode.modulation == "afsk":
            # As in Bell 202, a 1 is the lower tone.
            tones_hz = mode.af_carrier_hz - (mode.deviation_hz or BELL_202_DEVIATION_HZ) * held
            audio = np.sin(2 * np.pi * _integral(tones_hz / baud, np.arange(len(held)) / STEPS))
            audio *= np.where(held > 0, self.twist, 1) / max(self.twist, 1)
            turns += self.fm_deviation_hz / baud * _integral(audio, symbols)
        else:
            chips = _line_coded(levels, mode)
            impulses = np.zeros(STEPS * len(chips))
            impulses[STEPS // 2 :: STEPS] = chips
            shaped = _centred(impulses, root_raised_cosine(self.roll_off))
            steps = symbols * STEPS * mode.chips_per_symbol
            envelope *= np.interp(steps, np.arange(len(shaped)), shaped)
        return np.asarray(envelope * np.exp(2j * np.pi * turns), np.complex64)

    def _smoothed(self, held: Array) -> Array:
        if self.bandwidth_time == math.inf:
            return held
        width = math.sqrt(math.log(2)) / (2 * math.pi * self.bandwidth_time) * STEPS
        bell = np.exp(-0.5 * (np.arange(-3 * STEPS, 3 * STEPS + 1) / width) ** 2)
        return _centred(held, bell / bell.sum())


def white_noise(count: int, rng: np.random.Generator) -> Array:
    """Return complex Gaussian noise with a power of 1."""
    return rng.standard_normal(2 * count, np.float32).view(np.complex64) * np.float32(0.5**0.5)


def modulate(
    bits: Array, mode: Mode, rng: np.random.Generator, snr_db: float = math.inf,
    lead: float = 0.0, tail: int = 0, **transmitter: Any,
) -> Array:  # fmt: skip
    """Return a burst at RATE_HZ with a power of 1 and a random phase, at an Es/N0 of `snr_db`.

    The burst starts at sample `lead`, and `tail` samples follow it. The other keywords are the
    fields of `Transmitter`.
    """
    burst = Transmitter(**transmitter).burst(bits, mode, delay=lead % 1)
    samples = np.pad(burst * np.complex64(np.exp(2j * np.pi * rng.random())), (int(lead), tail))
    if snr_db < math.inf:
        samples += white_noise(len(samples), rng) * math.sqrt(
            RATE_HZ / mode.baud / 10 ** (snr_db / 10)
        )
    return samples


def _band_pass(samples: Array, low_hz: float, high_hz: float) -> Array:
    at = np.arange(-FILTER_REACH, FILTER_REACH + 1) / RATE_HZ
    taps = np.sinc((high_hz - low_hz) * at) * np.hamming(len(at))
    taps = taps / taps.sum() * np.exp(1j * np.pi * (low_hz + high_hz) * at)
    return np.convolve(np.pad(samples, FILTER_REACH), taps.astype(np.complex64), "valid")


def fm_audio(samples: Array, bandwidth_hz: float = 20e3, de_emphasis_s: float = 0.0) -> Array:
    """Return a discriminator's output after a filter of that width. Full scale is RATE_HZ / 2."""
    passed = _band_pass(samples, -bandwidth_hz / 2, bandwidth_hz / 2)
    audio = np.angle(passed * np.concatenate([passed[:1], passed[:-1]]).conj()) / np.pi
    if de_emphasis_s:
        decay = np.exp(-np.arange(8 * de_emphasis_s * RATE_HZ) / (de_emphasis_s * RATE_HZ))
        audio = np.convolve(audio, decay / decay.sum())[: len(audio)]
    return np.asarray(audio, np.float32)


def ssb_audio(samples: Array, carrier_hz: float) -> Array:
    """Return an upper-sideband receiver's audio, in which the signal's 0 Hz is at `carrier_hz`.

    The passband is twice `carrier_hz` wide.
    """
    shifted = samples * np.exp(2j * np.pi * carrier_hz / RATE_HZ * np.arange(len(samples)))
    audio = _band_pass(shifted, 0, min(2 * carrier_hz, RATE_HZ / 2)).real
    return np.asarray(audio * (AUDIO_LEVEL / max(audio.std(), 1e-9)), np.float32)
