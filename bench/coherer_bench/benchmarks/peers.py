"""Measure the yield and the CPU time of coherer and of its peers, the other decoders on PATH."""

import resource
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from coherer_bench.inspection import COHERER
from coherer_bench.sim.scenes import read_truth, scoring
from coherer_bench.sim.truth import DecoderSetup
from coherer_core.frames.signal import Signal
from coherer_node.protocols.truth import Score

# The timed file holds the scene this many times, so that decoding outweighs the noise in the time
# that a decoder takes to start.
REPEATS = 6
SHORT_FILE_BYTES = 1024  # A file this short measures the start-up alone.


@dataclass(frozen=True)
class Result:
    """One decoder's score and CPU time on a scene."""

    name: str
    score: Score
    cpu_s: list[float]  # the time to decode the scene once, as measured in each round
    startup_s: float  # CPU time


def command_lines(
    signal: Signal, efforts: Sequence[str], setup: DecoderSetup | None = None
) -> dict[str, list[str]]:
    """Return the command of each peer on PATH, and of coherer at each effort, by name.

    Each command reads samples from standard input, and writes messages to standard output.
    """
    scorer = scoring(signal.protocol)
    flags, peers, _ = setup or DecoderSetup([], scorer.peers(signal))
    commands = {name: command for name, command in peers.items() if shutil.which(command[0])}
    for effort in efforts:
        commands[f"coherer {effort}"] = [
            *COHERER, "decode", "-", "--protocol", signal.protocol, "--effort", effort,
            "--output", scorer.OUTPUT, *flags,
            "--rate", str(signal.rate_hz), "--format", signal.sample_format.name.lower(),
        ]  # fmt: skip
    return commands


def _run(command: list[str], samples: Path) -> tuple[str, float]:
    """Run a decoder, and return its output and the user and system time of all its threads."""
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
    """Run each decoder on the recording, and score its output against the recording's truth."""
    scorer, truth = scoring(protocol), read_truth(recording, protocol)
    return {
        name: scorer.score(truth, _run(command, recording)[0]) for name, command in commands.items()
    }


class _InputFiles(NamedTuple):
    scored: Path  # the scene once
    long: Path  # the scene REPEATS times
    short: Path  # next to no samples


def compare(
    recording: Path, protocol: str, commands: dict[str, list[str]], rounds: int,
    setup: DecoderSetup | None = None,
) -> list[Result]:  # fmt: skip
    """Score and time each decoder on the recording.

    A decoder's CPU time is its time on a long file less its time on an empty one. The decoders take
    turns in each round, so that a change in the machine's speed affects them alike. If the peers
    need another kind of file, the conversion is not counted.
    """
    scorer, truth = scoring(protocol), read_truth(recording, protocol)
    long_s: dict[str, list[float]] = {name: [] for name in commands}
    short_s: dict[str, list[float]] = {name: [] for name in commands}
    with tempfile.TemporaryDirectory() as folder:
        originals = _InputFiles(recording, Path(folder, "long"), Path(folder, "short"))
        originals.short.write_bytes(bytes(SHORT_FILE_BYTES))
        with originals.long.open("wb") as target:
            for _ in range(REPEATS):
                with recording.open("rb") as source:
                    shutil.copyfileobj(source, target)
        files = dict.fromkeys(commands, originals)
        if setup and setup.convert and (peers := commands.keys() & setup.peers):
            converted = _InputFiles(*(Path(folder, f"converted-{n}") for n in originals._fields))
            for original, path in zip(originals, converted, strict=True):
                setup.convert(original, path)
            files |= dict.fromkeys(peers, converted)
        scores = {
            name: scorer.score(truth, _run(command, files[name].scored)[0])
            for name, command in commands.items()
        }
        for _ in range(rounds):
            for name, command in commands.items():
                long_s[name].append(_run(command, files[name].long)[1])
                short_s[name].append(_run(command, files[name].short)[1])
    results = []
    for name in commands:
        startup_s = statistics.median(short_s[name])
        cpu_s = [(total_s - startup_s) / REPEATS for total_s in long_s[name]]
        results.append(Result(name, scores[name], cpu_s, startup_s))
    return results


def table(results: list[Result], sent: int) -> str:
    """Format the results as a table, whose ratios are relative to the first decoder."""
    first = results[0]
    lines = [
        f"{sent:,} messages sent (simulated); ratios are to {first.name}",
        f"{'decoder':<22}{'right':>8}{'ratio':>7}{'false':>7}{'twice':>7}"
        f"{'CPU s':>8}{'ratio':>7}{'start-up s':>12}",
    ]
    for result in results:
        right = len(result.score.right)
        cpu_ratio = statistics.median(
            a / max(b, 1e-6) for a, b in zip(result.cpu_s, first.cpu_s, strict=True)
        )
        lines.append(
            f"{result.name:<22}{right:>8,}{right / max(len(first.score.right), 1):>7.2f}"
            f"{len(result.score.false):>7}{result.score.duplicates:>7}"
            f"{statistics.median(result.cpu_s):>8.3f}{cpu_ratio:>7.2f}{result.startup_s:>12.2f}"
        )
    return "\n".join(lines)
