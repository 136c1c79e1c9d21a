"""The names that declare a framing in a plug-in. They load no NumPy."""

from coherer_dsp.satellite.downlink import Mode
from coherer_dsp.satellite.framings import Framing
from coherer_dsp.satellite.layouts import CRCS, Crc, Layout

__all__ = ["CRCS", "Crc", "Framing", "Layout", "Mode"]
