"""Every kind of simulated fault. While one is in force, `Node` looks it up by its name."""

from collections.abc import Callable

from coherer_core.records.reasons import Policy
from coherer_core.uplink.exchange import Change
from tests.harness.fleet_sim.node import Node
from tests.harness.fleet_sim.truth import SECOND

CLOCK_STEPS_S = (-1800, -20, 20, 1800)

# The action at a fault's start. It returns False if there was nothing to act on.
Onset = Callable[[Node], bool]


def _if_running(process: str, action: Callable[[Node], None] = lambda _: None) -> Onset:
    def onset(node: Node) -> bool:
        if running := bool(node.sender if process == "dsp" else node.decoder):
            action(node)
        return running

    return onset


def _damage_segment(node: Node) -> bool:
    if paths := sorted(node.folder.glob("spill/*.segment")):
        data = bytearray((path := node.chance.choice(paths)).read_bytes())
        data[node.chance.randrange(len(data))] ^= node.chance.randrange(1, 256)
        path.write_bytes(data)
    return bool(paths)


def _step_clock(node: Node) -> None:
    node.clock_error_ns = node.clock_error_ns % SECOND + node.chance.choice(CLOCK_STEPS_S) * SECOND


def _change_rules(node: Node) -> None:
    """Send a command, which lasts until the decoder stage next starts."""
    policy, usual = node.chance.choice(list(Policy)), node.plan.settings.queue.max_frames
    node.command(Change(policy=policy, max_frames=node.chance.randint(1, 2 * usual)))


_LASTING = (
    "freeze decoder", "a job is stuck", "overload", "disk full", "disk broken", "disk hung",
    "the spill cannot be written", "link cut", "the link loses messages",
    "the link repeats messages", "the link cuts batches short", "uplink cut",
    "acknowledgements are lost", "large uploads are refused",
)  # fmt: skip
# These faults keep a stage down for as long as they last.
OUTAGES: dict[str, Onset] = {
    "kill dsp": _if_running("dsp", Node.kill_dsp),
    "kill decoder": _if_running("decoder", Node.kill_decoder),
    "a torn checkpoint": _if_running("decoder", Node.tear_checkpoint),
    "kill the node": _if_running("decoder", Node.kill),
    "power cut": _if_running("decoder", Node.cut_power),
    "stop the node": _if_running("decoder", Node.stop),
}
# These faults are over at once.
EVENTS: dict[str, Onset] = {
    "a damaged spill segment": _damage_segment,
    "step the clock": _if_running("decoder", _step_clock),
    "a new policy and capacity": _if_running("decoder", _change_rules),
}
NODE_FAULTS: dict[str, Onset] = {
    **dict.fromkeys(_LASTING, _if_running("decoder")),
    "unplug the radio": _if_running("dsp"),
    **OUTAGES,
    **EVENTS,
}
CENTRAL_FAULTS = ("central is down", "central is restored")
