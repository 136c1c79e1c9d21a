"""Count each Mode S decoder's right and false messages under each fault of real radios.

Usage: python -m coherer_bench.modes.robustness

The output is a Markdown table, with the false messages in brackets.
"""

import tempfile
from pathlib import Path

from coherer_bench.benchmarks import peers
from coherer_bench.modes.radio import TRIALS
from coherer_bench.modes.scene import Scene
from coherer_core.efforts import EFFORTS
from coherer_core.frames.signal import SampleFormat, Signal

SCENE_S = 4


def main() -> None:
    commands = peers.command_lines(Signal("modes", SampleFormat.CU8, 2.4e6), EFFORTS)
    print(f"| fault | {' | '.join(commands)} |\n|{' --- |' * (1 + len(commands))}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "scene.cu8")
        for name, faults in TRIALS.items():
            Scene(seconds=SCENE_S, faults=faults).write(path)
            scores = peers.score_all(path, "modes", commands).values()
            cells = (f"{len(score.right):,} ({len(score.false)})" for score in scores)
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
