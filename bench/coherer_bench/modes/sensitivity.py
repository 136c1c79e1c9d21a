"""Plot the share of Mode S messages that each decoder gets against their SNR.

Usage: python -m coherer_bench.modes.sensitivity SCENE.cu8 PLOT.png

The plot needs matplotlib, which is in the extra `dev`.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from coherer_bench.benchmarks import peers
from coherer_bench.sim.scenes import read_truth
from coherer_core.efforts import EFFORTS
from coherer_core.frames.signal import SampleFormat, Signal

BIN_DB = 1.5
EDGES_DB = np.arange(2, 27, BIN_DB)


def main(scene: str, plot: str) -> None:
    truth = read_truth(Path(scene), "modes")
    commands = peers.command_lines(Signal("modes", SampleFormat.CU8, 2.4e6), EFFORTS[::-1])
    sent = np.histogram([message.snr_db for message in truth], EDGES_DB)[0]
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    for name, score in peers.score_all(Path(scene), "modes", commands).items():
        right = np.histogram([message.snr_db for message in score.right], EDGES_DB)[0]
        style = "-" if name.startswith("coherer") else "--"
        axes.plot(EDGES_DB[1:] - BIN_DB / 2, 100 * right / np.maximum(sent, 1), style, label=name)
    axes.set(
        xlabel="SNR in dB (pulse power over the noise in 2.4 MHz)", ylabel="messages decoded, %"
    )
    axes.set(title=f"Simulated: {len(truth):,} Mode S messages at 2.4 Msps", ylim=(0, 100))
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(plot, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
