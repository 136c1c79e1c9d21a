"""Find AIS bursts on 161.975 MHz (channel A) and 162.025 MHz (channel B).

AIS is GMSK at 9,600 bit/s. Ships share each channel in slots of 256 bits, and a burst fills one
to five of them. A 0 changes the frequency and a 1 keeps it (NRZI).

    bits   [ramp 8][training 0101... 24][flag 01111110][data][CRC 16][flag 01111110][idle]

A frame carries its channel's filtered samples, four to a bit. The radio's raw samples would be up
to 260 times as many, and soft bits are of no use to a coherent decoder.

`demodulator.py` runs these steps. A burst may fill five slots, so its frame comes 0.15 s after its
start.

    channeliser.py      Resample both channels in one pass.
    carrier_removal.py  Subtract steady carriers from each channel.
    image_rejection.py  Subtract each channel's image from the other. This compares waveforms, so a
                        message that is sent on both channels still comes out on both.
    burst_detector.py   Make a frame at each rise in power.
    classifier.py       Estimate the MMSI and the class, for the queue to rank the frame by.
"""

BAUD = 9600.0
BIT_SAMPLES = 4
RATE_HZ = BAUD * BIT_SAMPLES
SLOT_BITS = 256
SLOT_SAMPLES = SLOT_BITS * BIT_SAMPLES
NOISE_BANDWIDTH_HZ = 35e3  # the noise bandwidth of the channel filter
