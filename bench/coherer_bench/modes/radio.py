"""Simulate imperfect transponders, and the samples that a receiver makes of their pulses."""

import math
from dataclasses import dataclass

import numpy as np

from coherer_core.kernels import Array

FILTER_HALF_US = 2.0  # half the length of the receiver's filter
KAISER_BETA = 4  # of that filter's window. More lowers the sidelobes, and softens the band's edge.
STEPS_PER_US = 100  # the resolution of the filter's step response
PASSBAND = 0.9  # of the sample rate
MAX_BANDWIDTH_HZ = 8e6  # A transponder's pulses are no sharper than this allows.
MAX_PULSE_US = 1.2  # two merged pulses, with room for errors of width


@dataclass(frozen=True)
class Faults:
    """The imperfections of the transponders, the path and the receiver.

    The defaults give ordinary traffic. Each transponder draws its offset and its error of pulse
    width at random, up to these limits.
    """

    offset_hz: float = 150e3  # of the carrier
    incoherent_share: float = 0.1  # of the transponders, whose pulses each start at a new phase
    phase_drift_rad: float = 0.2  # the standard deviation of the phase's random walk in 100 µs
    width_error_us: float = 0.02
    jitter_us: float = 0.01  # of each pulse
    droop_db: float = 0.3  # over a long message
    echo_db: float = -math.inf  # the level of an echo that comes 0.2 to 2 µs later
    gain_db: float = 0.0  # A high gain clips the samples.
    dc_offset: float = 0.0  # over the noise's amplitude
    iq_imbalance: float = 0.0  # of gain, and of phase in radians
    carrier_db: float = -math.inf  # the level of a steady interfering carrier, over the noise
    carriers_hz: tuple[float, ...] = (300e3,)  # the offset of each such carrier
    carrier_drift_hz_per_s: float = 0.0


# The standard allows 1 MHz of offset, 0.05 µs of width and timing, and 2 dB of droop.
TRIALS = {
    "none": Faults(),
    "offset": Faults(offset_hz=1e6),
    "incoherent": Faults(incoherent_share=1),
    "drift": Faults(phase_drift_rad=4),
    "width": Faults(width_error_us=0.08),
    "jitter": Faults(jitter_us=0.07),
    "droop": Faults(droop_db=3),
    "echo": Faults(echo_db=-6),
    "clipping": Faults(gain_db=14),
    "dc": Faults(dc_offset=2),
    "iq": Faults(iq_imbalance=0.2),
    "carrier": Faults(carrier_db=6),
    "carriers": Faults(carrier_db=3, carriers_hz=(-700e3, 20e3), carrier_drift_hz_per_s=500),
    "beating": Faults(carrier_db=6, carriers_hz=(300e3, 300.2e3)),
}


class Transmitter:
    """One transponder, with its own random faults, as seen through the receiver's filter."""

    def __init__(self, rate_hz: float, faults: Faults, random: np.random.Generator) -> None:
        self._rate_hz, self._faults, self._random = rate_hz, faults, random
        self._offset_hz = faults.offset_hz * random.uniform(-1, 1)
        self._coherent = random.random() >= faults.incoherent_share
        self._widening_us = faults.width_error_us * random.uniform(-1, 1)
        self._echo_us = random.uniform(0.2, 2.0)
        # The filter's response to switching this carrier on, with the carrier's rotation removed.
        self._step_us = np.arange(-FILTER_HALF_US, FILTER_HALF_US, 1 / STEPS_PER_US)
        impulse = np.sinc(min(PASSBAND * rate_hz, MAX_BANDWIDTH_HZ) * 1e-6 * self._step_us)
        impulse *= np.kaiser(len(self._step_us), KAISER_BETA)
        shifted = (
            impulse / impulse.sum() * np.exp(-2j * np.pi * self._offset_hz * 1e-6 * self._step_us)
        )
        self._step_response = np.cumsum(shifted) - shifted / 2

    def send(
        self, air: Array, start_s: float, rises_us: Array, falls_us: Array, amplitude: float
    ) -> None:
        """Add a burst to the samples `air`, starting `start_s` after their first."""
        faults, random, count = self._faults, self._random, len(rises_us)
        jitter_us = random.uniform(-faults.jitter_us, faults.jitter_us, count)
        drift = np.cumsum(
            random.normal(0, faults.phase_drift_rad / 100**0.5, count)
            * np.diff(rises_us, prepend=0) ** 0.5
        )
        phase = drift + 2 * np.pi * random.random(1 if self._coherent else count)
        weights = amplitude * 10 ** (-faults.droop_db * rises_us / 120 / 20) * np.exp(1j * phase)
        edges_us = (
            np.stack([rises_us - self._widening_us / 2, falls_us + self._widening_us / 2])
            + jitter_us
        )
        self._add(air, start_s * 1e6 + edges_us, weights)
        if faults.echo_db > -math.inf:
            gain = 10 ** (faults.echo_db / 20) * np.exp(2j * np.pi * random.random())
            self._add(air, start_s * 1e6 + self._echo_us + edges_us, gain * weights)

    def _add(self, air: Array, edges_us: Array, weights: Array) -> None:
        """Add filtered pulses, given a row of their rising edges and a row of their falling."""
        per_us = self._rate_hz * 1e-6
        at = np.ceil((edges_us[0] - FILTER_HALF_US) * per_us).astype(int)[:, None]
        at = at + np.arange(math.ceil((2 * FILTER_HALF_US + MAX_PULSE_US) * per_us))
        on, off = (
            np.interp(at / per_us - edge[:, None], self._step_us, self._step_response)
            for edge in edges_us
        )
        carrier = np.exp(2j * np.pi * self._offset_hz / self._rate_hz * at)
        np.add.at(
            air, at.ravel(), ((on - off) * weights[:, None] * carrier).astype(air.dtype).ravel()
        )


def receive(air: Array, first_sample: int, rate_hz: float, noise: float, faults: Faults) -> Array:
    """Add the receiver's own faults. `noise` is the amplitude of the noise in 2.4 MHz."""
    if faults.carrier_db > -math.inf:
        at_s = (first_sample + np.arange(len(air))) / rate_hz
        for carrier_hz in faults.carriers_hz:
            turns = (carrier_hz + faults.carrier_drift_hz_per_s * at_s / 2) * at_s
            air = air + noise * 10 ** (faults.carrier_db / 20) * np.exp(2j * np.pi * turns)
    if skew := faults.iq_imbalance:
        air = air.real + 1j * (1 + skew) * (air.imag * math.cos(skew) + air.real * math.sin(skew))
    return ((air + faults.dc_offset * noise) * 10 ** (faults.gain_db / 20)).astype(np.complex64)
