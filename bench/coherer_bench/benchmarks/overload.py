"""Replay a recording under each policy, and compare the estimated loss with the true loss.

Usage: python -m coherer_bench.benchmarks.overload RECORDING [FLAG]...

The flags go to `coherer replay`, and should limit the decoder, as --max-frames-per-s does. A first
replay with no limit gives the messages from which the true loss is counted.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from coherer_bench.inspection import COHERER
from coherer_core.records.reasons import Policy

UNLIMITED_FLAGS = ("--max-frames-per-s", "1e9", "--max-frames", "100000", "--max-age", "60")
MAX_CLOCK_SHIFT = 3  # ticks; a coherent demodulation can move a message's clock by one or two


def replay(arguments: list[str]) -> tuple[dict[str, Any], set[tuple[int, str]], list[float]]:
    """Run `coherer replay`, and return its summary, its messages and their delays.

    A message is its clock and its hex. A delay runs from the start of the burst until the message
    is read here. Messages from the spill have no delay in the list.
    """
    with tempfile.TemporaryDirectory() as folder:
        summary = Path(folder, "summary.json")
        command = [*COHERER, "replay", *arguments, "--summary", str(summary)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as node:
            lines = [(time.time_ns(), line) for line in node.stdout or ()]
        if node.returncode:
            sys.exit(f"this command failed: coherer replay {' '.join(arguments)}")
        ledger = json.loads(summary.read_text())
    records = [(at_ns, json.loads(line)) for at_ns, line in lines if b'"message"' in line]
    delays_ms = [
        (at_ns - record["captured_ns"]) / 1e6 for at_ns, record in records if "late" not in record
    ]
    return ledger, {(record["clock"], record["hex"]) for _, record in records}, delays_ms


def main(arguments: list[str]) -> None:
    runs = {"unloaded": UNLIMITED_FLAGS} | {p.value: ("--policy", p.value) for p in Policy}
    shifts = range(-MAX_CLOCK_SHIFT, MAX_CLOCK_SHIFT + 1)
    print("| policy | messages kept | tries that gave one | lost | estimated | p99 delay, ms |")
    print("| --- | --- | --- | --- | --- | --- |")
    unloaded: set[tuple[int, str]] = set()
    for name, flags in runs.items():
        ledger, messages, delays_ms = replay([*arguments, *flags])
        unloaded, frames = unloaded or messages, ledger["frames"]
        kept = sum(any((clock + n, data) in messages for n in shifts) for clock, data in unloaded)
        decoded_share = frames["decoded"] / max(frames["decoded"] + frames["rejected"], 1)
        print(
            f"| `{name}` | {kept:,} ({kept / max(len(unloaded), 1):.1%}) | {decoded_share:.0%} "
            f"| {len(unloaded) - len(messages):,} | {ledger['estimated_messages_lost']:,} "
            f"| {np.percentile(delays_ms or [0], 99):.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:])
