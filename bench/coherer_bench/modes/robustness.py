"""`python -m coherer_bench.robustness`: right (and false) messages under each real fault."""

import tempfile
from pathlib import Path

from coherer_bench.benchmarks import peers
from coherer_bench.modes.radio import TRIALS
from coherer_bench.modes.scene import Scene
from coherer_core.frames.signal import SampleFormat, Signal

EFFORTS = "fast", "balanced", "max"


def main() -> None:
    commands = peers.contestants(Signal("modes", SampleFormat.CU8, 2.4e6), EFFORTS)
    print(f"| fault | {' | '.join(commands)} |\n|{' --- |' * (1 + len(commands))}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "scene.cu8")
        for name, faults in TRIALS.items():
            Scene(seconds=4, faults=faults).write(path)
            scores = peers.score_all(path, "modes", commands).values()
            cells = (f"{len(score.right):,} ({len(score.false)})" for score in scores)
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
