"""Measure the CPU time of each output format and of each way to read messages in Python.

Usage: python -m coherer_bench.benchmarks.interfaces RECORDING [PROTOCOL [MESSAGES [ROUNDS]]]

The recording is a file of raw samples at the protocol's usual rate. It is repeated until it holds
about MESSAGES messages. Each interface decodes that at `fast` in a process of its own. The
interfaces take turns in each round, and the least time is printed. The last column leaves out the
process's start and end, which are timed on a short file.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from coherer_bench.inspection import COHERER
from coherer_bench.sim.scenes import scoring
from coherer_node.api import decode
from coherer_node.protocols.registry import DEFAULT, PROTOCOLS

MAX_BYTES = 1 << 30  # The repeated recording holds fewer messages if it would be larger.
SHORT_BYTES = 1 << 20  # A file this short has a few messages, and takes next to no time.
OPENING = (
    "import sys, coherer; found = coherer.decode(sys.argv[1], protocol=sys.argv[2], effort='fast')"
)
PROGRAMS = {
    "iterator": "for m in found: pass",
    "iterator, fields read": "for m in found: m.data, m.target, m.captured_ns, m.fields.get('lat')",
    "columns()": "found.columns()",
    "batches()": "for batch in found.batches(): pass",
}


def _commands(path: Path, protocol: str) -> dict[str, list[str]]:
    """Return each interface's command. The first is the format in which the peers are compared."""
    parsed = [name for name in PROTOCOLS[protocol].formats if PROTOCOLS[protocol].has_fields(name)]
    parquet = ["parquet"] if importlib.util.find_spec("pyarrow") else []
    start = [*COHERER, "decode", str(path), "--protocol", protocol, "--effort", "fast", "--output"]
    names = scoring(protocol).OUTPUT, "jsonl", *parsed, "csv", *parquet
    return {name: [*start, name] for name in names} | {
        name: [sys.executable, "-P", "-c", f"{OPENING}\n{program}", str(path), protocol]
        for name, program in PROGRAMS.items()
    }


def _cpu_s(command: list[str]) -> float:
    before = os.times()
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    after = os.times()
    return (after.children_user - before.children_user) + (
        after.children_system - before.children_system
    )


def main(
    recording: str, protocol: str = DEFAULT, messages: str = "144000", rounds: str = "2"
) -> None:
    samples = Path(recording).read_bytes()
    found = sum(1 for _ in decode(recording, protocol=protocol, effort="fast"))
    if not found:
        sys.exit(f"{recording} holds no messages")
    repeats = max(min(round(int(messages) / found), MAX_BYTES // len(samples)), 1)
    with tempfile.TemporaryDirectory() as folder:
        long, short = (Path(folder, name + Path(recording).suffix) for name in ("long", "short"))
        with long.open("wb") as file:
            file.writelines([samples] * repeats)
        short.write_bytes(samples[:SHORT_BYTES])
        commands = _commands(long, protocol)
        both = [*commands.values(), *_commands(short, protocol).values()]
        times = [[*map(_cpu_s, both)] for _ in range(int(rounds))]
    whole_s, start_s = np.min(times, axis=0).reshape(2, -1)
    over_s, first = whole_s - whole_s[0], next(iter(commands))
    print(f"about {found * repeats:,} messages")
    print(f"{'interface':<22}{'CPU s':>8}{'over ' + first:>12}{'less start and end':>20}")
    for row in zip(commands, whole_s, over_s, over_s - (start_s - start_s[0]), strict=True):
        print("{:<22}{:>8.2f}{:>12.2f}{:>20.2f}".format(*row))


if __name__ == "__main__":
    main(*sys.argv[1:])
