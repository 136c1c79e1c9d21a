"""The DSP stage for satellites: a channel for each downlink, and a frame for each burst in it.

    survey ─► channeliser ─► spectrogram ─► noise floor ─► burst detector ─► cutting
                                           ─► first look ─► attribution ─► notch ─► batching

The envelope test tells modulation from noise, for the first look and for shedding.
Time is counted in cells, on a grid that starts with the stream.
"""

from coherer_dsp.satellite.downlink import RATE_HZ

CELL = 1024  # samples
BINS = 512  # of a cell's spectrum, from -RATE_HZ / 2 up. A carrier is then narrower than any mode.
BIN_HZ = RATE_HZ / BINS
# Independent values in a bin of a cell: CELL / BINS, less what the window loses.
LOOKS = 1.6
