"""Remove steady carriers from the two AIS channels, after the channeliser.

A burst that fills its channel may occupy a thousandth of the radio's band. The burst stands out
from the noise only after the channel filter, and carrier tracking must see a burst to coast through
it. The channels also have far fewer samples, and need no requantising. The channel filter stops DC
and all other carriers, or leaves a weak alias of them.
"""

import math
from functools import partial

from coherer_core.frames.signal import SampleFormat, Signal
from coherer_core.kernels import Array
from coherer_dsp.ais import RATE_HZ
from coherer_dsp.ais.channeliser import CHANNEL_HZ
from coherer_dsp.frontend.correction import Corrector
from coherer_dsp.frontend.front_end import OnceLog

LONGEST_TONE_S = 0.15  # five slots of equal bits are the longest tone that a ship can send
DC_TOLERANCE_HZ = 5.0  # a carrier this near the radio's centre is logged as a DC offset


class CarrierRemover:
    """Runs one carrier corrector on each channel."""

    def __init__(self, signal: Signal) -> None:
        self._offset_hz, self._log = signal.offset_hz, OnceLog()
        self._correctors = [
            Corrector(
                SampleFormat.CF32, RATE_HZ, LONGEST_TONE_S, partial(self._log_carrier, name, hz)
            )
            for name, hz in (("A", -CHANNEL_HZ), ("B", CHANNEL_HZ))
        ]

    def _log_carrier(self, channel: str, channel_hz: float, frequency_hz: float) -> None:
        """Log a carrier's channel. Its frequency is left out, since the carrier may be an alias."""
        from_dc_hz = math.remainder(self._offset_hz + channel_hz + frequency_hz, RATE_HZ)
        fault = (
            "a DC offset"
            if abs(from_dc_hz) < DC_TOLERANCE_HZ
            else f"a carrier from channel {channel}"
        )
        self._log.info(f"removing {fault}")

    def resume(self) -> None:
        for corrector in self._correctors:
            corrector.resume()

    def remove(self, channels: Array, is_last: bool) -> int:
        """Remove carriers from both channels in place, and return how many samples are done.

        The remaining samples are unchanged, and must be passed again in the next call.
        """
        count = channels.shape[1]
        if not is_last:
            count -= count % self._correctors[0].segment_samples
        for corrector, samples in zip(self._correctors, channels, strict=True):
            corrector.correct(samples.view("u1"), 0, count, in_place=True)
        return count
