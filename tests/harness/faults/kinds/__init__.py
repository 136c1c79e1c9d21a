"""Every kind of fault, by name."""

from tests.harness.faults.kinds import (
    clips,
    clocks,
    copies,
    environment,
    processes,
    records,
    streams,
)
from tests.harness.faults.kinds.central import FAULTS as CENTRAL_FAULTS

NODE_FAULTS = {
    name: fault
    for module in (processes, environment, clocks, records, copies, streams, clips)
    for name, fault in module.FAULTS.items()
}

__all__ = ["CENTRAL_FAULTS", "NODE_FAULTS"]
