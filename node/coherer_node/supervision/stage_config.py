"""The configuration that the supervisor gives to a stage at its start."""

import struct
from pathlib import Path

import msgspec

from coherer_node.config.plan import Plan

# The file in `scratch` from which a restarted DSP stage learns its position in the stream. It holds
# the stream's start on the wall clock and on the monotonic clock, and the next sample's index.
POSITION_FILE = "position"
POSITION = struct.Struct("3q")


class StageConfig(msgspec.Struct, frozen=True):
    plan: Plan
    state: str  # the state folder in use
    scratch: str  # a private folder that lasts as long as the supervisor
    listeners: list[tuple[str, int]]  # for the decoder: each port's name and file descriptor
    supervisor_id: str  # a random id for this process of the supervisor
    launched_ns: int | None = None  # the machine's uptime at the supervisor's start

    @property
    def address(self) -> str:
        """The ZeroMQ address of the link between the two stages."""
        return self.plan.settings.link.address or f"ipc://{self.scratch}/frames"

    @property
    def keeps_state(self) -> bool:
        """Whether the state folder outlasts the supervisor."""
        return not Path(self.state).is_relative_to(self.scratch)
