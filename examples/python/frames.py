"""Compare the soft bits and amplitudes of decoded and of rejected frames.

Usage: python frames.py sky.cu8
"""

import sys

import numpy as np

import coherer

frames = list(coherer.frames(sys.argv[1], rate_hz=2.4e6))
for fate in ("decoded", "rejected"):
    group = [frame for frame in frames if frame.fate == fate]
    llr = np.median([np.abs(frame.soft_bits[:56]).mean() for frame in group])
    peak = np.median([np.abs(frame.samples).max() for frame in group])
    print(f"{len(group)} {fate}: a median |LLR| of {llr:.1f}, and a median peak of {peak:.2f}")
