"""Measure the speed of the link and of the queue, with no decoding.

Usage: python -m coherer_bench.benchmarks.link_speed
"""

import multiprocessing
import tempfile
import time
from dataclasses import replace

import numpy as np
import zmq

from coherer_core.frames.batch import Batch
from coherer_core.frames.header import FRAME, FrameClass
from coherer_core.frames.signal import SampleFormat, Signal
from coherer_core.records.reasons import Policy
from coherer_node.link.sockets import ReceivingEnd, SendingEnd
from coherer_node.pipeline.dsp_stage import BATCH_FRAMES
from coherer_node.protocols.registry import DEFAULT, PROTOCOLS
from coherer_queues.link.credit import Sender
from coherer_queues.queue.dispatcher import Dispatcher
from coherer_queues.queue.frame_queue import FrameQueue
from coherer_queues.queue.rules import Classes, QueueRules
from coherer_queues.queue.slots import RANKS

SIGNAL = Signal(DEFAULT, SampleFormat.CU8, PROTOCOLS[DEFAULT].usual_rate_hz)
BODY_BYTES = 128  # the soft bits of each frame
BATCHES = 12_000
WARM_BATCHES = 100  # The first batches are not timed, since they wait for kernels to load.


def _batch() -> Batch:
    frames = np.zeros(BATCH_FRAMES, FRAME)
    frames["seq"] = np.arange(BATCH_FRAMES)
    frames["soft_at"], frames["soft_count"] = BODY_BYTES * frames["seq"], BODY_BYTES
    frames["chance"] = np.random.default_rng(0).random(BATCH_FRAMES)
    frames["frame_class"] = FrameClass.OTHER
    soft = np.zeros(BATCH_FRAMES * BODY_BYTES, np.int8)
    return Batch(SIGNAL, frames, soft, np.zeros(0, np.uint8))


def _send(address: str) -> None:
    """Stand in for the DSP stage, and send batches as fast as the link's credit allows."""
    batch, sender = _batch(), Sender(SIGNAL, "run", lossless=True)
    link = SendingEnd(zmq.Context(), address, sender)
    for number in range(1, BATCHES + 1):
        sender.put(batch, [], time.monotonic_ns(), last=number == BATCHES)
        link.pump()
        while sender.unsent or (number == BATCHES and sender.backlog):
            link.pump(0.1)
        batch = replace(batch, frames=batch.frames.take(np.arange(BATCH_FRAMES)))
        batch.frames["seq"] += BATCH_FRAMES


def link_frames_per_s() -> float:
    """Time frames from another process over ipc://, through ranking, and in and out of a queue."""
    dispatcher = Dispatcher(QueueRules(max_frames=10_000), Classes())
    with tempfile.TemporaryDirectory() as folder:
        address = f"ipc://{folder}/frames"
        link = ReceivingEnd(zmq.Context(), address, SIGNAL.__eq__, dispatcher)
        stage = multiprocessing.get_context("spawn").Process(target=_send, args=(address,))
        stage.start()
        taken = untimed = 0
        while not link.ended:
            link.socket.poll()
            link.receive()
            link.grant()
            if dispatcher.queue is not None:
                taken += len(dispatcher.queue.take(dispatcher.depth))
            if taken < WARM_BATCHES * BATCH_FRAMES or not untimed:
                untimed, started = taken, time.perf_counter()
        elapsed_s = time.perf_counter() - started
        stage.join()
    assert taken == BATCHES * BATCH_FRAMES
    return (taken - untimed) / elapsed_s


def queue_ns_per_frame(capacity: int, policy: Policy) -> float:
    """Time a full queue, which serves half of the arriving frames and evicts the other half."""
    queue = FrameQueue(SIGNAL, QueueRules(policy=policy, max_frames=capacity), Classes())
    batch, random = _batch(), np.random.default_rng(0)
    ranks = random.integers(RANKS, size=(2 * BATCHES, BATCH_FRAMES), dtype=np.int16)
    for number, row in enumerate(ranks):
        if number == BATCHES:  # By now the queue is full, and its slots are well shuffled.
            started = time.perf_counter_ns()
        queue.admit(batch, row, 0)
        queue.take(BATCH_FRAMES // 2)
    return (time.perf_counter_ns() - started) / BATCHES / BATCH_FRAMES


def main() -> None:
    print(f"link and queue: {link_frames_per_s():,.0f} frames of {BODY_BYTES} bytes a second")
    for policy in (Policy.DROP_OLDEST, Policy.DROP_NEWEST, Policy.SNR):
        small, large = (queue_ns_per_frame(capacity, policy) for capacity in (10**3, 10**6))
        print(f"{policy}: {small:.0f} ns a frame with 1,000 queued, {large:.0f} ns with a million")


if __name__ == "__main__":
    main()
