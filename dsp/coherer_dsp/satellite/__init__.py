"""The DSP stage for satellites makes a channel for each downlink, and a frame for each burst.

    survey ─► channeliser ─► spectrogram ─► noise floor ─► burst detector ─► cutting
                ─► interference ─► burst estimate ─► attribution ─► batching

`demodulator` opens the channels, and `bank` runs their steps.
 `envelope` tells a modulated carrier from a hump of noise, for the
burst estimate and for shedding. Time is counted in *cells* of 21 ms, on a grid that starts with
the stream.
"""

from coherer_dsp.satellite.downlink import RATE_HZ

CELL_SAMPLES = 1024
# The bins of a cell's spectrum, from -RATE_HZ / 2 up. At this resolution a steady carrier is
# narrower than any mode.
BINS = 512
BIN_HZ = RATE_HZ / BINS
# The independent spectra that a cell averages: CELL_SAMPLES / BINS, less what the window loses.
AVERAGES = 1.6
