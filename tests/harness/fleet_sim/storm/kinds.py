"""Every kind of fault. One is in force for a few steps, in which the node acts on its name."""

from collections.abc import Callable

import msgspec

from coherer_core.records.reasons import Policy
from tests.harness.fleet_sim.storm.node import MAX_FRAMES, Node
from tests.harness.fleet_sim.truth import SECOND

CLOCK_STEPS_S = (-1800, -20, 20, 1800)

# What a fault does as it begins. It returns False if it found nothing to strike.
Strike = Callable[[Node], bool]


def _if_running(process: str, action: Callable[[Node], None] = lambda _: None) -> Strike:
    def strike(node: Node) -> bool:
        if running := bool(node.sender if process == "dsp" else node.stage):
            action(node)
        return running

    return strike


def _damage_segment(node: Node) -> bool:
    if paths := sorted(node.folder.glob("spill/*.segment")):
        data = bytearray((path := node.chance.choice(paths)).read_bytes())
        data[node.chance.randrange(len(data))] ^= node.chance.randrange(1, 256)
        path.write_bytes(data)
    return bool(paths)


def _step_clock(node: Node) -> None:
    node.clock_error_ns = node.clock_error_ns % SECOND + node.chance.choice(CLOCK_STEPS_S) * SECOND


def _change_rules(node: Node) -> None:
    """Until the next start, which has the node's own policy."""
    assert node.stage
    policy, capacity = node.chance.choice(list(Policy)), node.chance.randint(1, 2 * MAX_FRAMES)
    rules = msgspec.structs.replace(node.rules, policy=policy, max_frames=capacity)
    node.stage.dispatcher.change_rules(rules, node.central.now_ns)


_LASTING = (
    "freeze decoder", "a job is stuck", "overload", "disk full", "disk broken", "disk hung",
    "the spill cannot be written", "link cut", "the link loses messages",
    "the link repeats messages", "the link cuts batches short", "uplink cut",
    "acknowledgements are lost", "large uploads are refused",
)  # fmt: skip
# These keep a stage down for as long as they last.
OUTAGES: dict[str, Strike] = {
    "kill dsp": _if_running("dsp", Node.kill_dsp),
    "kill decoder": _if_running("decoder", Node.kill_decoder),
    "a torn checkpoint": _if_running("decoder", Node.lose_interim),
    "kill the node": _if_running("decoder", Node.kill),
    "power cut": _if_running("decoder", Node.cut_power),
    "stop the node": _if_running("decoder", Node.stop),
}
# These are over at once.
EVENTS: dict[str, Strike] = {
    "a damaged spill segment": _damage_segment,
    "step the clock": _if_running("decoder", _step_clock),
    "a new policy and capacity": _if_running("decoder", _change_rules),
}
NODE_FAULTS: dict[str, Strike] = {
    **dict.fromkeys(_LASTING, _if_running("decoder")),
    "unplug the radio": _if_running("dsp"),
    **OUTAGES,
    **EVENTS,
}
CENTRAL_FAULTS = ("central is down", "central is restored")
