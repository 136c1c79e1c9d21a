"""Faults that copy a running node's disk. Central must count each copy's new work once."""

import contextlib
import shutil
import tempfile
from collections import Counter
from pathlib import Path

from coherer_node.config.paths import stream_folder
from coherer_node.state.store import Store
from tests.harness.faults.audit import terms
from tests.harness.faults.kinds.fault import Fault, Phases, Resource
from tests.harness.faults.node import Node


def _copy(node: Node) -> tuple[Path, Counter[str]]:
    """Copy the disk. Return the image, and the part of its ledger that the original reports."""
    node.until("frames pending", lambda: node.totals.pending)
    node.history.copied = True
    node.round.delays += 1
    image = Path(tempfile.mkdtemp(prefix="image-", dir=node.machine.folder))
    stages = node.processes()["supervisor"].children()
    writers = [stage for stage in stages if "decoder" in " ".join(stage.cmdline())]
    for process in writers:
        process.suspend()
    shutil.copytree(node.machine.synced, image, dirs_exist_ok=True)
    for process in writers:
        process.resume()
    with contextlib.closing(Store(stream_folder(str(image), node.stream))) as store:
        status = store.checkpoint().status
    # Frames in memory are unknown to the copy. Frames in the spill count for both.
    shared, spilled = terms(status.totals), status.gauges.spill_frames
    shared.update(unknown=status.totals.pending - spilled, produced=-spilled)
    return image, shared


def _await_alert(node: Node) -> None:
    node.until("a clone alert", lambda: "clone" in node.central.node(node.central_name)["alerts"])


def _restore(node: Node, size: float) -> Phases:
    image, shared = _copy(node)
    yield 1 + size
    yield 0
    node.stop_and_deliver()
    node.history.elsewhere.update(terms(node.totals))
    node.history.elsewhere.subtract(shared)
    node.machine.restore(image)
    shutil.rmtree(image)
    node.reload_ledger()
    node.start_and_settle()
    _await_alert(node)


def _clone(node: Node, size: float) -> Phases:
    """Run a copy of the node beside the original, with a radio and an audit of its own."""
    image, shared = _copy(node)
    yield 1
    yield 0
    node.await_central()
    folder = image.with_name(f"clone of {node.name}")
    with_side, bursts = node.stream is not None, node.radio.bursts
    clone = Node(folder, node.central, node.token, node.policy, with_side, bursts)
    clone.findings, clone.radio.sent_at = node.findings, list(node.radio.sent_at)
    clone.slack_use = node.slack_use
    try:
        clone.machine.restore(image)
        clone.start_and_settle()
        with clone.audited(["being cloned"]), node.audited(["its clone's start"]):
            _await_alert(node)
        clone.stop_and_deliver()
    finally:
        clone.machine.kill()
        clone.radio.running = False
    node.history.elsewhere.update(terms(clone.totals))
    node.history.elsewhere.subtract(shared)
    shutil.rmtree(image)
    shutil.move(folder, image)  # with its log


FAULTS = {
    "a state folder is restored": Fault(_restore, Resource.HISTORY | Resource.DISK, needs="spill"),
    "a clone runs beside it": Fault(_clone, Resource.HISTORY | Resource.DISK),
}
