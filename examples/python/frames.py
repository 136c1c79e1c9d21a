"""How the frames that were rejected differ from the rest: python frames.py sky.cu8"""

import sys

import numpy as np

import coherer

frames = list(coherer.frames(sys.argv[1], rate_hz=2.4e6))
for fate in ("decoded", "rejected"):
    own = [frame for frame in frames if frame.fate == fate]
    llr = np.median([np.abs(frame.soft_bits[:56]).mean() for frame in own])
    peak = np.median([np.abs(frame.samples).max() for frame in own])
    print(f"{len(own)} {fate}: a median |LLR| of {llr:.1f}, and a median peak of {peak:.2f}")
