"""`python -m coherer_bench.overload FILE [FLAG]...`: replay a recording under each policy.

The flags go to `coherer replay`. The same file, replayed with no limit, gives the true loss.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from coherer_bench.benchmarks.peers import COHERER
from coherer_core.records.reasons import Policy

UNLOADED = ("--max-frames-per-s", "1e9", "--max-frames", "100000", "--max-age", "60")
LONGEST_BURST_MS = 0.12


def replay(arguments: list[str]) -> tuple[dict[str, Any], set[tuple[int, str]], list[float]]:
    """The summary, the messages, and how long after their last sample the live ones came out."""
    with tempfile.TemporaryDirectory() as folder:
        summary = Path(folder, "summary.json")
        command = [*COHERER, "replay", *arguments, "--summary", str(summary)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as node:
            lines = [(time.time_ns(), line) for line in node.stdout or ()]
        if node.returncode:
            sys.exit(f"this failed: coherer replay {' '.join(arguments)}")
        ledger = json.loads(summary.read_text())
    records = [(at_ns, json.loads(line)) for at_ns, line in lines if b'"message"' in line]
    delays_ms = [
        (at_ns - record["captured_ns"]) / 1e6 - LONGEST_BURST_MS
        for at_ns, record in records
        if "late" not in record
    ]
    return ledger, {(record["clock"], record["hex"]) for _, record in records}, delays_ms


def main(arguments: list[str]) -> None:
    runs = {"unloaded": UNLOADED} | {policy.value: ("--policy", policy.value) for policy in Policy}
    print("| policy | messages kept | tries that gave one | lost | estimated | p99 delay, ms |")
    print("| --- | --- | --- | --- | --- | --- |")
    whole: set[tuple[int, str]] = set()
    for name, flags in runs.items():
        ledger, messages, delays_ms = replay([*arguments, *flags])
        whole, frames = whole or messages, ledger["frames"]
        # A coherent demodulation can move a message's clock by a tick or two.
        kept = sum(
            any((clock + n, data) in messages for n in range(-3, 4)) for clock, data in whole
        )
        useful = frames["decoded"] / max(frames["decoded"] + frames["rejected"], 1)
        print(
            f"| `{name}` | {kept:,} ({kept / max(len(whole), 1):.1%}) | {useful:.0%} "
            f"| {len(whole) - len(messages):,} | {ledger['estimated_messages_lost']:,} "
            f"| {np.percentile(delays_ms or [0], 99):.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:])
