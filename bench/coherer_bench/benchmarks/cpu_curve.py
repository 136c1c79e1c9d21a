"""Plot the messages decoded against the CPU available, under each policy.

A node at the effort `max` is limited to LIMIT_CORES, and the scene is played faster and faster. At
twice real time, the node has half as much CPU for each second of the scene. A peer cannot shed
work, so its line is a model: it gets its usual yield from the samples for which it has the CPU, and
nothing from the rest.
"""

import json
import math
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import leather
import numpy as np

from coherer_bench.benchmarks.peers import Result
from coherer_bench.inspection import COHERER
from coherer_core.frames.signal import Signal
from coherer_core.records.reasons import Policy

LIMIT_CORES = 0.8  # One stage alone can use this much, and a machine with one core can give it.
POINTS = 7
# The curve runs from a little less CPU than `fast` needs to well over what `max` needs.
LOWEST_TIMES_FAST, HIGHEST_TIMES_MAX = 0.7, 1.5
# Frames expire after a second, so that the node gains little from CPU after the last sample.
NODE_SETTINGS = "[queue]\nmax_age_s = 1.0\n[spill]\nmax_age_s = 1.0\n"
POLICY_COLOURS = ("#d55e00", "#9a7b00", "#0072b2", "#56b4e9", "#00875f", "#b0569a")
PEER_COLOURS = ("#000000", "#777777", "#444444", "#aaaaaa")
SIZE_PX = 820, 480


class Unloaded(NamedTuple):
    """A decoder's cost and yield when it has all the CPU that it needs."""

    cores: float  # the CPU needed to decode the scene in real time
    share: float  # the messages decoded, as a share of those sent

    def modelled_share(self, cores: float) -> float:
        return self.share * min(cores / self.cores, 1)


class Curves(NamedTuple):
    cores: list[float]  # the CPU at each point, scaled to the scene in real time
    policies: dict[str, list[float]]  # at each point, the share of messages decoded on time
    peers: dict[str, Unloaded]


def _run_for_summary(
    arguments: Sequence[object], folder: Path, samples: bytes = b""
) -> dict[str, Any]:
    """Run a coherer command with `samples` on its standard input, and return its summary."""
    path = folder / "summary.json"
    command = [*COHERER, *map(str, arguments), "--output", "none", "--summary", str(path)]
    done = subprocess.run(command, input=samples, capture_output=True, check=False)
    if done.returncode:
        raise OSError(f"coherer {arguments[0]} failed: {done.stderr.decode().strip()[-300:]}")
    return json.loads(path.read_text())


def unloaded_messages(scene: Path, flags: Sequence[object], folder: Path) -> Callable[[int], int]:
    """Return a function that gives the messages of an unloaded decode of a number of loops.

    A decoder gets more messages from later loops, since it already knows their targets.
    """
    one_loop, two_loops = (
        int(_run_for_summary(["decode", "-", *flags], folder, n * scene.read_bytes())["messages"])
        for n in (1, 2)
    )
    return lambda loops: max(one_loop + (loops - 1) * (two_loops - one_loop), 1)


def measure(
    scene: Path, signal: Signal, flags: Sequence[str], results: Sequence[Result], sent: int,
    policies: Sequence[Policy], seconds: float, progress: Callable[[str], object],
) -> Curves:  # fmt: skip
    """Replay the scene for about `seconds` at each point of each policy's curve.

    `results` must include coherer at `fast` and `max`. `sent` is the scene's number of messages.
    """
    scene_s = scene.stat().st_size / signal.sample_format.sample_bytes / signal.rate_hz
    unloaded = {
        result.name: Unloaded(
            cores=max(statistics.median(result.cpu_s), 1e-3) / scene_s,
            share=len(result.score.right) / sent,
        )
        for result in results
    }
    at_fast, at_max = unloaded["coherer fast"], unloaded["coherer max"]
    cores = np.geomspace(
        LOWEST_TIMES_FAST * at_fast.cores, HIGHEST_TIMES_MAX * at_max.cores, POINTS
    ).tolist()
    node_flags = [
        "--protocol", signal.protocol, "--rate", signal.rate_hz, "--effort", "max",
        "--format", signal.sample_format.name.lower(), *flags,
    ]  # fmt: skip
    shares: dict[str, list[float]] = {policy.value: [] for policy in policies}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (config := folder / "node.toml").write_text(NODE_SETTINGS)
        possible = unloaded_messages(scene, node_flags, folder)
        for policy, curve in shares.items():
            progress(f"replaying under {policy}")
            replay = ["replay", scene, *node_flags, "--policy", policy, "--config", config]
            for speed in (LIMIT_CORES / point for point in cores):
                loops = math.ceil(speed * seconds / scene_s)
                load = "--speed", speed, "--loop", loops, "--max-cpu", LIMIT_CORES
                summary = _run_for_summary([*replay, *load], folder)
                on_time = summary["messages"] - summary["late_messages"]
                curve.append(at_max.share * on_time / possible(loops))
    peers = {name: each for name, each in unloaded.items() if not name.startswith("coherer")}
    return Curves(cores, shares, peers)


def table(curves: Curves) -> str:
    rows = curves.policies | {
        f"{name} (modelled)": [peer.modelled_share(cores) for cores in curves.cores]
        for name, peer in curves.peers.items()
    }
    return "\n".join(
        [
            "messages decoded on time, as a share of those sent (simulated)",
            f"{'% of a core, in real time':<32}"
            + "".join(f"{100 * c:>7.2f}" for c in curves.cores),
            *(f"{name:<32}" + "".join(f"{s:>7.1%}" for s in row) for name, row in rows.items()),
        ]
    )


def draw(curves: Curves, title: str, path: Path) -> None:
    """Write the curves as an SVG chart, with CPU on a logarithmic axis."""
    xs = np.log2(100 * np.array(curves.cores)).tolist()
    chart = leather.Chart(f"{title}: messages heard on time, against CPU (simulated traffic)")
    chart.add_x_scale(xs[0], xs[-1])
    chart.add_y_scale(0, 100)
    chart.add_x_axis(
        xs, lambda x, *_: f"{2 ** float(x):.2g}", "% of a core, for the traffic in real time"
    )
    chart.add_y_axis(list(range(0, 101, 20)), name="% of the messages sent")
    for (policy, shares), colour in zip(curves.policies.items(), POLICY_COLOURS, strict=False):
        points = [(x, 100 * share) for x, share in zip(xs, shares, strict=True)]
        chart.add_line(points, name=policy, stroke_color=colour)
    fine_xs = np.linspace(xs[0], xs[-1], 100).tolist()
    for (name, peer), colour in zip(curves.peers.items(), PEER_COLOURS, strict=False):
        points = [(x, 100 * peer.modelled_share(2**x / 100)) for x in fine_xs]
        chart.add_line(points, name=name, stroke_color=colour, stroke_dasharray="5 3")
    path.write_text(chart.to_svg(None, *SIZE_PX), encoding="utf-8")
