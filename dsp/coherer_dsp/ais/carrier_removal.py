"""Remove steady carriers from the two channels, after the channeliser.

A burst that fills its channel may be a thousandth of the radio's band. Only here does it stand out
from the noise, so that tracking can coast through it. There are also far fewer samples here, and
none to requantise. The channel filter stops the other carriers and DC, or leaves a weak alias.
"""

import math
from functools import partial

from coherer_core.frames.signal import SampleFormat, Signal
from coherer_core.kernels import Array
from coherer_dsp.ais import RATE_HZ
from coherer_dsp.ais.channeliser import CHANNEL_HZ
from coherer_dsp.frontend.correction import Corrector
from coherer_dsp.frontend.front_end import Notices

LONGEST_TONE_S = 0.15  # five slots of equal bits
DC_HZ = 5.0  # from the radio's centre


class CarrierRemover:
    def __init__(self, signal: Signal) -> None:
        self._offset_hz, self._notices = signal.offset_hz, Notices()
        self._correctors = [
            Corrector(SampleFormat.CF32, RATE_HZ, LONGEST_TONE_S, partial(self._say, name, hz))
            for name, hz in (("A", -CHANNEL_HZ), ("B", CHANNEL_HZ))
        ]

    def _say(self, channel: str, channel_hz: float, frequency_hz: float) -> None:
        """A carrier's frequency is not given, since it may be an alias."""
        from_dc_hz = math.remainder(self._offset_hz + channel_hz + frequency_hz, RATE_HZ)
        what = "a DC offset" if abs(from_dc_hz) < DC_HZ else f"a carrier from channel {channel}"
        self._notices.say(f"removing {what}")

    def resume(self) -> None:
        for corrector in self._correctors:
            corrector.resume()

    def remove(self, channels: Array, is_last: bool) -> int:
        """Clean both channels in place. Returns how many samples are done.

        The others are left as they were, and must be given again.
        """
        count = channels.shape[1]
        if not is_last:
            count -= count % self._correctors[0].segment
        for corrector, samples in zip(self._correctors, channels, strict=True):
            corrector.correct(samples.view("u1"), 0, count, in_place=True)
        return count
