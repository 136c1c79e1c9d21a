"""Measure the CPU time of each output format and of each way to read messages in Python.

Usage: python -m coherer_bench.benchmarks.interfaces RECORDING [PROTOCOL [MESSAGES [ROUNDS]]]

The recording is a file of raw samples at the protocol's usual rate. It is repeated until it holds
about MESSAGES messages. Each interface decodes that at `fast` in a process of its own, so a time
includes the start. The interfaces take turns in each round, and the least time is printed.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from coherer_bench.inspection import COHERER
from coherer_bench.sim.scenes import scoring
from coherer_node.api import decode
from coherer_node.protocols.registry import DEFAULT, PROTOCOLS

MAX_BYTES = 1 << 30  # The repeated recording holds fewer messages if it would be larger.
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
        path = Path(folder, Path(recording).name)
        with path.open("wb") as file:
            file.writelines([samples] * repeats)
        commands = _commands(path, protocol)
        times = [[*map(_cpu_s, commands.values())] for _ in range(int(rounds))]
    least_s, first = [*map(min, zip(*times, strict=True))], next(iter(commands))
    print(f"about {found * repeats:,} messages\n{'interface':<22}{'CPU s':>8}{'over ' + first:>12}")
    for name, cpu_s in zip(commands, least_s, strict=True):
        print(f"{name:<22}{cpu_s:>8.2f}{cpu_s - least_s[0]:>12.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
