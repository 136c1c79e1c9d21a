"""No kernel is compiled, or even loaded, once a node has started."""

import pytest

from coherer_bench.inspection import free_port
from tests.support.nodes import Node
from tests.support.running import LATE_KERNEL, coherer

OVERLOAD = "--max-frames", 20, "--max-frames-per-s"
RUNS = {
    "Mode S": (["--seconds", 1], ["--mode-ac", "--policy", "decimate", *OVERLOAD, 2000]),
    "Mode S, decimated": (
        ["--seconds", 0.3, "--rate", "8M"],
        ["--centre", "1090.01M"],
    ),
    "AIS": (["--seconds", 4, "--protocol", "ais"], ["--policy", "throttle", *OVERLOAD, 30]),
    "satellites": (
        ["--seconds", 3, "--protocol", "satellite", "--downlinks", 5, "--rate", "1M"],
        ["--rate", "1M", "--centre", "436.5M"],
    ),
}


@pytest.mark.long
@pytest.mark.parametrize(("scene", "flags"), RUNS.values(), ids=RUNS)
def test_a_node_with_its_features_on_loads_every_kernel_at_the_start(tmp_path, scene, flags):
    coherer("synth", recording := tmp_path / "scene.cs16", *scene)
    flags = [*scene[2:4], *flags, "--effort", "max", "--http-port", free_port(), "--speed", 2]
    with Node(tmp_path, "replay", recording, *flags, "--clip-seconds", 2, rate=()) as node:
        assert node.finish()["messages"] > 0
    assert LATE_KERNEL not in node.log
