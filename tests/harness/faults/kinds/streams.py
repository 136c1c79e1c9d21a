"""Faults of a node's second stream: an AIS decoder, for which the run acts as the DSP stage."""

import contextlib
import secrets
import signal
import time
from collections.abc import Callable, Iterator

import numpy as np
import zmq

from coherer_core.buckets import floor
from coherer_core.frames.batch import Batch
from coherer_core.frames.header import FRAME
from coherer_core.frames.signal import SampleFormat, Signal
from coherer_core.records.gaps import MAX_COUNT, Gap
from coherer_core.records.kinds import RawMessages
from coherer_core.wire import MAX_BLIND_SAMPLES
from coherer_node.config.paths import stream_folder
from coherer_node.link.sockets import SendingEnd
from coherer_node.state.store import Changes, Store
from coherer_node.supervision.restarts import MAX_ERRORS
from coherer_queues.link.credit import Sender
from tests.harness.faults.audit import MAX_FRAMES
from tests.harness.faults.kinds.fault import Fault, Phases, Resource
from tests.harness.faults.kinds.processes import kill_each
from tests.harness.faults.node import SIDE, Node
from tests.harness.faults.waiting import until

GOOD, BAD = (Signal("ais", form, 38_400) for form in (SampleFormat.CF32, SampleFormat.CU8))
SLOT_SAMPLES = 1024


@contextlib.contextmanager
def _linked(
    node: Node, carried: Signal, what: str, done: Callable[[Sender], object]
) -> Iterator[Sender]:
    """Yield a sender, and then serve the link until `done` returns true."""
    sender = Sender(carried, secrets.token_hex(8), lossless=True)
    with (
        zmq.Context() as context,
        contextlib.closing(SendingEnd(context, node.link, sender)) as end,
    ):

        def pumped() -> object:
            end.pump(0.1)
            return done(sender)

        yield sender
        until(what, pumped, 0)


def _sent(sender: Sender) -> bool:
    return not sender.backlog


def _side(node: Node) -> str:
    """Wait for the second stream's first upload, and return its name at central."""
    name = f"{node.name}:{SIDE}"
    node.until("the second stream's first upload", lambda: node.central.node(name))
    return name


def _bad_batch(node: Node, size: float) -> Phases:
    def counted() -> tuple[int, int]:
        ledger = node.central.ask(f"/nodes/{name}/ledger")
        return ledger["refused_batches"], ledger["frames"]["produced"]

    name = _side(node)
    refused, produced = counted()
    frames = np.zeros(1, FRAME)
    frames["span_count"], frames["captured_ns"] = SLOT_SAMPLES, time.time_ns()
    batch = Batch(BAD, frames, np.zeros(0, np.int8), np.zeros(2 * SLOT_SAMPLES, np.uint8))
    with _linked(node, BAD, "credit for the cu8 batch", _sent) as sender:
        sender.put(batch, [], time.monotonic_ns())
    yield 0
    yield 0
    node.until("the cu8 batch's refusal", lambda: counted() == (refused + 1, produced))


def _huge_count(node: Node, size: float) -> Phases:
    """Report over 2^53 blind samples in one bucket, in batches of the most allowed."""

    def counted() -> int:
        return sum(gap.count for gap in node.central.gaps(name, "blind"))

    name, at_ns = _side(node), floor(time.time_ns())
    before = counted()
    gap = Gap(
        kind="blind", count=MAX_BLIND_SAMPLES, from_ns=at_ns, to_ns=at_ns + 10**8, policy="driver",
        blind_seconds=0.1,
    )  # fmt: skip
    with _linked(node, GOOD, "credit for the blind time", _sent) as sender:
        for _ in range(MAX_COUNT // MAX_BLIND_SAMPLES + 4):
            sender.put(Batch.empty(GOOD), [gap], time.monotonic_ns())
    yield 0
    yield 0
    node.until("2^53 blind samples at central", lambda: counted() >= before + MAX_COUNT)


def _long_message(node: Node, size: float) -> Phases:
    """Put a very long raw message in the stopped node's ledger, without decoding one."""
    name, at_ns = _side(node), time.time_ns()
    text = secrets.token_hex(201 + int(1000 * size))
    yield 0
    yield 0
    node.stop()
    with contextlib.closing(Store(stream_folder(str(node.machine.disk), SIDE))) as store:
        last = store.checkpoint()
        last.open_records.append(RawMessages(from_ns=at_ns, to_ns=at_ns, messages=[(at_ns, text)]))
        store.commit(last, Changes())
    node.start_and_settle()
    node.until(
        "the long message at central",
        lambda: text in node.central.request("/export/raw.csv", node=name).text,
    )


def _set_capacity(node: Node, size: float) -> Phases:
    """Send a new capacity from central, which both streams must apply and keep."""
    _side(node)
    node.until("the first upload", lambda: node.central.node(node.central_name))
    capacity = round(MAX_FRAMES * (0.6 + 0.3 * size))
    capacity += capacity == node.last.status.setup.max_frames
    node.central.ask(f"/nodes/{node.name}/commands", {"max_frames": capacity})
    yield 1
    yield 0
    node.until("the new capacity", lambda: node.last.status.setup.max_frames == capacity)
    with _linked(node, GOOD, "its grant", lambda s: s.grant and s.grant.capacity == capacity):
        pass


def _fail_side(node: Node, size: float) -> Phases:
    """Crash the second stream until it fails. The first must go on, and the exit status be 1."""
    kill_each(node, SIDE, "decoder", signal.SIGSEGV, MAX_ERRORS)
    yield 1
    yield 0
    node.stop(expected_status=1)
    node.start_and_settle()


_SIDE = Resource.SUPERVISOR | Resource.HISTORY
FAULTS = {
    "a cu8 AIS batch": Fault(
        _bad_batch, _SIDE | Resource.UPLINK | Resource.DISK, needs="side stream"
    ),
    "a count past 2^53": Fault(
        _huge_count, _SIDE | Resource.UPLINK | Resource.DISK, needs="side stream"
    ),
    "a raw message over 200 bytes": Fault(_long_message, _SIDE, needs="side stream"),
    "a capacity from central": Fault(
        _set_capacity, Resource.HISTORY | Resource.UPLINK, needs="side stream"
    ),
    "one stream fails": Fault(_fail_side, _SIDE | Resource.DISK, needs="side stream"),
}
