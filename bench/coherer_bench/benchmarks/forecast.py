"""Check a load test's forecast against replays that are slowed in other ways.

Usage: python -m coherer_bench.benchmarks.forecast RECORDING --slower 6 [OPTION]... [FLAG]...

Flags that are not this program's go to every coherer command. The recording must be raw samples.
Each replay has the settings of one row of the forecast. The table gives the messages kept on time.

    paused     The node's stages are stopped by signal for all but one part in `--slower` of every
               few milliseconds. This is the machine that the load test models.
    max-cpu    The stages share the cores divided by `--slower`, so one stage may take more.
    speed      The recording plays `--slower` times faster, which does not slow the fixed costs.
"""

import argparse
import contextlib
import json
import math
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil

from coherer_bench.benchmarks.cpu_curve import unloaded_messages
from coherer_bench.inspection import COHERER, node_processes
from coherer_node.system.cores import usable_cores

WAYS = "paused", "max-cpu", "speed"
RUNNING_S = 0.004  # between pauses. A shorter time would spend a larger share on waking up.


def _pause_until_end(node: "subprocess.Popen[bytes]", output: Path, slower: float) -> None:
    """Let the stages run for one part in `slower` of the time, from their first output on."""
    while node.poll() is None and not output.stat().st_size:
        time.sleep(RUNNING_S)
    stages = [p for name, p in node_processes(node.pid).items() if name != "supervisor"]

    def send(action: str) -> None:
        for stage in stages:
            with contextlib.suppress(psutil.Error):
                getattr(stage, action)()

    began_s, ran_s = time.monotonic(), 0.0
    try:
        while node.poll() is None:
            send("resume")
            resumed_s = time.monotonic()
            time.sleep(RUNNING_S)
            ran_s += time.monotonic() - resumed_s
            send("suspend")
            time.sleep(max(began_s + slower * ran_s - time.monotonic(), 0))
    finally:
        send("resume")


def replay(way: str, arguments: Sequence[object], slower: float, folder: Path) -> int:
    """Run `coherer replay`, slowed in one of the WAYS, and return its messages on time."""
    summary, output = folder / "summary.json", folder / "output"
    slowing = {"max-cpu": ["--max-cpu", usable_cores() / slower], "speed": ["--speed", slower]}
    command = [
        *COHERER,
        *map(str, ["replay", *arguments, *slowing.get(way, [])]),
        "--summary",
        str(summary),
    ]
    with (
        output.open("wb") as lines,
        subprocess.Popen(command, stdout=lines, stderr=subprocess.DEVNULL) as node,
    ):
        if way == "paused":
            _pause_until_end(node, output, slower)
    if node.returncode:
        raise SystemExit(f"this command failed: {' '.join(command)}")
    totals = json.loads(summary.read_text())
    return int(totals["messages"] - totals["late_messages"])


def load_test(arguments: Sequence[object], folder: Path, simulated: bool) -> dict[str, Any]:
    """Run `coherer loadtest` with one policy and one queue, and return its report."""
    brief = "--policy", "snr", "--max-frames", 1000, "--shape", "steady", "--peak", 1
    command = ["loadtest", *arguments, *brief, "--out", folder, *["--simulated"] * simulated]
    subprocess.run([*COHERER, *map(str, command)], check=True, capture_output=True)
    name = "simulated.json" if simulated else "report.json"
    return dict(json.loads((folder / name).read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("recording", type=Path)
    parser.add_argument("--slower", type=float, required=True)
    parser.add_argument("--denser", type=float, default=1)
    parser.add_argument(
        "--busier", type=Path, help="a real recording with --denser times the traffic"
    )
    parser.add_argument("--seconds", type=float, default=20, help="the least length of a replay")
    parser.add_argument("--effort", action="append", help="check only this effort's row")
    parser.add_argument(
        "--way", action="append", choices=WAYS, help="slow the replay only this way"
    )
    given, flags = parser.parse_known_args()
    if (given.denser > 1) != bool(given.busier):
        parser.error("give both --denser and --busier, or neither")
    played, ways = given.busier or given.recording, given.way or WAYS
    with tempfile.TemporaryDirectory() as name:
        folder, config = Path(name), Path(name, "node.toml")
        tested = [given.recording, *flags, "--slower", given.slower, "--denser", given.denser]
        reports = [load_test(tested, folder, simulated) for simulated in (False, True)]
        real, simulated = ({r["effort"]: r for r in each["sweep"]} for each in reports)
        length_s = reports[0]["seconds"] * played.stat().st_size / given.recording.stat().st_size
        print(f"| effort | forecast | simulated | {' | '.join(ways)} | other programs' cores |")
        print("| --- " * (4 + len(ways)) + "|")
        for effort in given.effort or real:
            config.write_text(real[effort]["settings"])
            shares = [each[effort]["messages_on_time"] for each in (real, simulated)]
            possible = unloaded_messages(played, [*flags, "--effort", effort], folder)
            for way in ways:
                loops = math.ceil(
                    given.seconds * (given.slower if way == "speed" else 1) / length_s
                )
                arguments = played, *flags, "--config", config, "--loop", loops
                shares.append(replay(way, arguments, given.slower, folder) / possible(loops))
            cells = effort, *(f"{share:.1%}" for share in shares), real[effort]["other_cores"]
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if __name__ == "__main__":
    main()
