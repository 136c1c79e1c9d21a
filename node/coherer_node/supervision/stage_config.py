"""What the supervisor tells a stage as it starts."""

import struct
from pathlib import Path

import msgspec

from coherer_node.config.plan import Plan

# The file in `scratch` by which a DSP stage that is restarted takes the stream up where it was.
POSITION_FILE = "position"
POSITION = struct.Struct("3q")  # the start by the wall and the monotonic clock, and the next sample


class StageConfig(msgspec.Struct, frozen=True):
    plan: Plan
    state: str  # the folder in use
    scratch: str  # a private folder that lasts as long as the supervisor
    listeners: list[tuple[str, int]]  # for the decoder: each port's format and descriptor
    start: str  # random at each start of the supervisor
    launched_ns: int | None = None  # the machine's uptime at that start

    @property
    def address(self) -> str:
        return self.plan.settings.link.address or f"ipc://{self.scratch}/frames"

    @property
    def keeps_state(self) -> bool:
        return not Path(self.state).is_relative_to(self.scratch)
