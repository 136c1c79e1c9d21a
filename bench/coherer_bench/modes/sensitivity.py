"""`python -m coherer_bench.sensitivity SCENE.cu8 PLOT.png`: the share decoded against SNR.

It needs matplotlib, which is in the extra `dev`.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from coherer_bench.benchmarks import peers
from coherer_bench.sim.scenes import read_truth
from coherer_core.frames.signal import SampleFormat, Signal

EDGES_DB = np.arange(2, 27, 1.5)


def main(scene: str, plot: str) -> None:
    truth = read_truth(Path(scene))
    commands = peers.contestants(
        Signal("modes", SampleFormat.CU8, 2.4e6), ("max", "balanced", "fast")
    )
    sent = np.histogram([message.snr_db for message in truth], EDGES_DB)[0]
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    for name, score in peers.score_all(Path(scene), "modes", commands).items():
        heard = np.histogram([message.snr_db for message in score.right], EDGES_DB)[0]
        style = "-" if name.startswith("coherer") else "--"
        axes.plot(EDGES_DB[1:] - 0.75, 100 * heard / np.maximum(sent, 1), style, label=name)
    axes.set(
        xlabel="SNR in dB (pulse power over the noise in 2.4 MHz)", ylabel="messages decoded, %"
    )
    axes.set(title=f"Simulated: {len(truth):,} Mode S messages at 2.4 Msps", ylim=(0, 100))
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(plot, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
