"""Run coherer beside the other decoders on PATH, and measure yield and CPU."""

import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from coherer_bench.sim.scenes import read_truth, scoring
from coherer_bench.sim.truth import Contest
from coherer_core.frames.signal import Signal
from coherer_node.protocols.truth import Score

COHERER = (sys.executable, "-P", "-m", "coherer_node")
REPEATS = 6  # of the scene, in the long file


@dataclass(frozen=True)
class Result:
    name: str
    score: Score
    cpu_s: list[float]  # for one play of the scene, in each round
    start_s: float


def contestants(
    signal: Signal, efforts: Sequence[str], contest: Contest | None = None
) -> dict[str, list[str]]:
    rules = scoring(signal.protocol)
    flags, peers, _ = contest or Contest([], rules.peers(signal))
    commands = {name: words for name, words in peers.items() if shutil.which(words[0])}
    for effort in efforts:
        commands[f"coherer {effort}"] = [
            *COHERER, "decode", "-", "--protocol", signal.protocol, "--effort", effort,
            "--output", rules.OUTPUT, *flags,
            "--rate", str(signal.rate_hz), "--format", signal.sample_format.name.lower(),
        ]  # fmt: skip
    return commands


def _run(command: list[str], samples: Path) -> tuple[str, float]:
    """Its output, and the user and system time of all its threads."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with samples.open("rb") as source, tempfile.TemporaryFile("w+", errors="replace") as output:
        done = subprocess.run(
            command, stdin=source, stdout=output, stderr=subprocess.PIPE, text=True, check=False
        )
        output.seek(0)
        text = output.read()
    if done.returncode and not text:
        raise OSError(f"{command[0]} failed: {done.stderr.strip()[-300:]}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return text, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def score_all(recording: Path, protocol: str, commands: dict[str, list[str]]) -> dict[str, Score]:
    rules = scoring(protocol)
    truth = read_truth(recording, protocol)
    return {name: rules.score(truth, _run(words, recording)[0]) for name, words in commands.items()}


def compare(
    recording: Path, protocol: str, commands: dict[str, list[str]], rounds: int,
    contest: Contest | None = None,
) -> list[Result]:  # fmt: skip
    """CPU is the time for a long file less that for an empty one. Decoders take turns.

    A peer that needs another kind of file is given it ready made.
    """
    rules, truth = scoring(protocol), read_truth(recording, protocol)
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in commands}
    with tempfile.TemporaryDirectory() as folder:
        long, short = Path(folder, "long"), Path(folder, "short")
        short.write_bytes(bytes(1024))
        with long.open("wb") as target:
            for _ in range(REPEATS):
                with recording.open("rb") as source:
                    shutil.copyfileobj(source, target)
        files = {name: [recording, long, short] for name in commands}
        if contest and contest.convert and (peers := commands.keys() & contest.peers):
            converted = [Path(folder, f"converted-{n}") for n in range(3)]
            for original, path in zip([recording, long, short], converted, strict=True):
                contest.convert(original, path)
            files |= dict.fromkeys(peers, converted)
        scores = {
            name: rules.score(truth, _run(command, files[name][0])[0])
            for name, command in commands.items()
        }
        for _ in range(rounds):
            for name, command in commands.items():
                long_s, short_s = (_run(command, path)[1] for path in files[name][1:])
                times[name].append((long_s, short_s))
    results = []
    for name, pairs in times.items():
        start_s = statistics.median(short_s for _, short_s in pairs)
        results.append(
            Result(
                name, scores[name], [(long_s - start_s) / REPEATS for long_s, _ in pairs], start_s
            )
        )
    return results


def table(results: list[Result], sent: int) -> str:
    """Ratios are to the first row."""
    first = results[0]
    lines = [
        f"{sent:,} messages sent (simulated); ratios are to {first.name}",
        f"{'decoder':<22}{'right':>8}{'ratio':>7}{'false':>7}{'twice':>7}"
        f"{'CPU s':>8}{'ratio':>7}{'start-up s':>12}",
    ]
    for result in results:
        right = len(result.score.right)
        cost = statistics.median(
            a / max(b, 1e-6) for a, b in zip(result.cpu_s, first.cpu_s, strict=True)
        )
        lines.append(
            f"{result.name:<22}{right:>8,}{right / max(len(first.score.right), 1):>7.2f}"
            f"{len(result.score.false):>7}{result.score.duplicates:>7}"
            f"{statistics.median(result.cpu_s):>8.3f}{cost:>7.2f}{result.start_s:>12.2f}"
        )
    return "\n".join(lines)
