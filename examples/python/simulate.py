"""Compare a ranking of your own, here by SNR alone, with the built-in policies.

Usage: python simulate.py sky.cu8
"""

import sys

import coherer

outcomes = coherer.simulate(
    sys.argv[1], rate_hz=2.4e6, load=2, max_frames=100, value=lambda frames: frames["snr_db"]
)
for name, outcome in outcomes.items():
    print(f"{name}: {outcome.on_time} on time, {outcome.late} late and {outcome.lost} lost")
