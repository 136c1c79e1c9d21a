"""Detect Mode S bursts on 1090 MHz, and slice them into soft bits.

Mode S is pulse-position modulation at 1 Mbit/s. A chip is half a microsecond, and holds a pulse
or none. Each bit has its pulse in its first chip (1) or its second (0).

    µs    0   1   2   3   4   5   6   7   8   9   10
          █ ▁ █ ▁ ▁ ▁ ▁ █ ▁ █ ▁ ▁ ▁ ▁ ▁ ▁ █ ▁ ▁ █ ...    56 or 112 bits
          └────────── preamble ─────────┘  1   0

`demodulator.py` runs the steps. The thresholds are low, since the queue can drop false alarms.

    magnitude_detector.py  Every effort detects by magnitude, in these four steps.
      segments.py          Find the noise floor, and the few stretches that could hold a burst.
      preamble.py          Compare the preamble's pulses with its quiet chips and the noise floor.
      slicer.py            Reject most false alarms by their first 8 bits, and slice the rest. The
                           noise is the residual of the pulse fit, so a false detection inside a
                           strong message gets a low SNR, and the queue drops it first.
      classifier.py        Read the address and the class, for the queue to rank the frame by.
    coherent_detector.py   `balanced` and `max` subtract the strong bursts, and search the residual.
                           A burst that keeps no phase is not found there, and hides any under it.
    overlaps.py            Flag the frames that overlap, which the spill keeps together. The other
                           policies drop frames singly, since ranking groups kept no more messages.

This stage corrects no errors, and leaves them to the decoder, which shares `carrier.py`,
`matched_filter.py` and `cancellation.py`.
"""
