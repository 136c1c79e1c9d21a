"""Fetch a clip from a node through central, while the round's other faults go on."""

import time

from tests.harness.faults.kinds.fault import Fault, Phases, Resource
from tests.harness.faults.node import Node


def _fetch_through_a_cut(node: Node, size: float) -> Phases:
    """Have a clip saved and fetched, and cut the uplink meanwhile. Central must get it whole."""

    def requested() -> set[str]:
        clips = node.central.ask("/clips", node=node.central_name)["clips"]
        return {clip["url"] for clip in clips if clip["reason"] == "request"}

    node.await_central()
    earlier = requested()
    node.central.ask("/clips", {}, node=node.central_name)
    yield 1
    yield 0
    node.until("the clip at central", lambda: requested() - earlier)
    path = min(requested() - earlier).removeprefix("/api/v1")
    node.central.request(path, headers={"Range": "bytes=0-0"})
    node.uplink.cut = True
    time.sleep(1 + size)
    node.uplink.cut = False
    saved = node.machine.folder / "clips" / (node.stream or "") / path.rpartition("/")[2]
    if node.central.request(path).content != saved.read_bytes():
        node.note(["central's copy of a clip differs from the node's"])


FAULTS = {
    "a clip's fetch is cut": Fault(
        _fetch_through_a_cut,
        Resource.PROCESSES | Resource.UPLINK | Resource.HISTORY | Resource.CLOCK | Resource.DISK,
    )
}
