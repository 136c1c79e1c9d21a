"""Messages against CPU: replay a scene at `max` with less and less CPU, under each policy.

The node is held to LIMIT_CORES, and the scene is played faster and faster. A peer cannot shed work,
so its line is a model: it hears all that it can in the share of the samples for which it has CPU.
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

from coherer_bench.benchmarks.peers import COHERER, Result
from coherer_core.frames.signal import Signal
from coherer_core.records.reasons import Policy

LIMIT_CORES = 0.8  # which one stage alone can use, and a machine with one core can give
POINTS = 7
# The range of CPU, as multiples of what `fast` and `max` take to decode the file.
LEAST, MOST = 0.7, 1.5
# No frame outwaits the run, so CPU that is used after the last sample counts for little.
SETTINGS = "[queue]\nmax_age_s = 1.0\n[spill]\nmax_age_s = 1.0\n"
COLOURS = ("#d55e00", "#9a7b00", "#0072b2", "#56b4e9", "#00875f", "#b0569a")
PEER_COLOURS = ("#000000", "#777777", "#444444", "#aaaaaa")
SIZE = 820, 480


class Curves(NamedTuple):
    cores: list[float]  # for the scene in real time
    policies: dict[str, list[float]]  # the share of the messages sent, that is heard on time
    peers: dict[str, tuple[float, float]]  # the cores that each needs, and its share


def _summary(arguments: Sequence[object], folder: Path, samples: bytes = b"") -> dict[str, Any]:
    path = folder / "summary.json"
    command = [*COHERER, *map(str, arguments), "--output", "none", "--summary", str(path)]
    done = subprocess.run(command, input=samples, capture_output=True, check=False)
    if done.returncode:
        raise OSError(f"coherer {arguments[0]} failed: {done.stderr.decode().strip()[-300:]}")
    return json.loads(path.read_text())


def measure(
    scene: Path, signal: Signal, flags: Sequence[str], results: Sequence[Result], sent: int,
    policies: Sequence[Policy], seconds: float, tell: Callable[[str], object],
) -> Curves:  # fmt: skip
    """`results` has the peers, `fast` and `max`. Each replay lasts about `seconds`."""
    scene_s = scene.stat().st_size / signal.sample_format.sample_bytes / signal.rate_hz
    offline = {
        each.name: (
            max(statistics.median(each.cpu_s), 1e-3) / scene_s,
            len(each.score.right) / sent,
        )
        for each in results
    }
    (fast_cores, _), (max_cores, max_share) = offline["coherer fast"], offline["coherer max"]
    cores = np.geomspace(LEAST * fast_cores, MOST * max_cores, POINTS).tolist()
    given = [
        "--protocol", signal.protocol, "--rate", signal.rate_hz, "--effort", "max",
        "--format", signal.sample_format.name.lower(), *flags,
    ]  # fmt: skip
    shares: dict[str, list[float]] = {policy.value: [] for policy in policies}
    with tempfile.TemporaryDirectory() as name:
        (config := (folder := Path(name)) / "node.toml").write_text(SETTINGS)
        # A decoder hears more of a later play, whose targets it knows. That gain is taken out.
        once, twice = (
            _summary(["decode", "-", *given], folder, plays * scene.read_bytes())["messages"]
            for plays in (1, 2)
        )
        for policy, own in shares.items():
            tell(f"replaying under {policy}")
            for speed in (LIMIT_CORES / each for each in cores):
                loops = math.ceil(speed * seconds / scene_s)
                load = "--speed", speed, "--loop", loops, "--max-cpu", LIMIT_CORES
                ledger = _summary(
                    ["replay", scene, *given, *load, "--policy", policy, "--config", config], folder
                )
                unloaded = max(once + (loops - 1) * (twice - once), 1)
                own.append(max_share * (ledger["messages"] - ledger["late_messages"]) / unloaded)
    peers = {name: each for name, each in offline.items() if not name.startswith("coherer")}
    return Curves(cores, shares, peers)


def _peer_share(peer: tuple[float, float], cores: float) -> float:
    return peer[1] * min(cores / peer[0], 1)


def table(curves: Curves) -> str:
    rows = curves.policies | {
        f"{name} (modelled)": [_peer_share(peer, each) for each in curves.cores]
        for name, peer in curves.peers.items()
    }
    return "\n".join(
        [
            "messages heard on time, of those sent (simulated)",
            f"{'% of a core, in real time':<32}"
            + "".join(f"{100 * c:>7.2f}" for c in curves.cores),
            *(f"{name:<32}" + "".join(f"{s:>7.1%}" for s in own) for name, own in rows.items()),
        ]
    )


def draw(curves: Curves, title: str, path: Path) -> None:
    """As SVG. CPU is on a logarithmic scale."""
    places = np.log2(100 * np.array(curves.cores)).tolist()
    chart = leather.Chart(f"{title}: messages heard on time, against CPU (simulated traffic)")
    chart.add_x_scale(places[0], places[-1])
    chart.add_y_scale(0, 100)
    chart.add_x_axis(
        places, lambda at, *_: f"{2 ** float(at):.2g}", "% of a core, for the traffic in real time"
    )
    chart.add_y_axis(list(range(0, 101, 20)), name="% of the messages sent")
    for (policy, shares), colour in zip(curves.policies.items(), COLOURS, strict=False):
        points = [(place, 100 * share) for place, share in zip(places, shares, strict=True)]
        chart.add_line(points, name=policy, stroke_color=colour)
    for (name, peer), colour in zip(curves.peers.items(), PEER_COLOURS, strict=False):
        along = np.linspace(places[0], places[-1], 100).tolist()
        points = [(place, 100 * _peer_share(peer, 2**place / 100)) for place in along]
        chart.add_line(points, name=name, stroke_color=colour, stroke_dasharray="5 3")
    path.write_text(chart.to_svg(None, *SIZE), encoding="utf-8")
