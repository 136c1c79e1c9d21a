"""Detect Mode S bursts on 1090 MHz, and slice them into soft bits.

Mode S is pulse-position modulation at 1 Mbit/s. A chip is half a microsecond, and holds a pulse
or none. Each bit has its pulse in its first chip (1) or its second (0).

    µs    0   1   2   3   4   5   6   7   8   9   10
          █ ▁ █ ▁ ▁ ▁ ▁ █ ▁ █ ▁ ▁ ▁ ▁ ▁ ▁ █ ▁ ▁ █ ...    56 or 112 bits
          └────────── preamble ─────────┘  1   0

`demodulator.py` runs the steps. This stage corrects no errors, and leaves them to the decoder,
which shares `carrier.py`, `matched_filter.py` and `cancellation.py`.
"""
