"""The DSP stage of a live node."""

import contextlib
import os
import secrets
import struct
import time
from dataclasses import astuple
from pathlib import Path

import msgspec
import zmq

from coherer_dsp.framer import Source, cut_frames
from coherer_dsp.sources import Pipe, Replay, Start, Wait
from coherer_node.link.credit import Sender
from coherer_node.link.sockets import SendingEnd
from coherer_node.live.orders import Orders
from coherer_node.live.stage import BEAT_S, Supervision
from coherer_node.plan import Plan
from coherer_node.state.folder import Tally
from coherer_node.warming import warm_dsp
from coherer_queues.batch import Batch

BLOCK_S = 0.02  # of the wall clock: less gives fresher messages, more costs less CPU
MAX_BLOCK_SAMPLES = 1 << 20
BATCH_FRAMES = 256  # well below the queue's capacity, or an idle node would drop frames
POSITION = struct.Struct("3q")


def _open_source(plan: Plan, start: Start, wait: Wait) -> Source:
    file = plan.recording.open()
    if file.seekable():  # a file given to `run` stands in for a radio too
        return Replay(file, plan.signal, plan.speed, plan.loops, start, wait)
    return Pipe(file, plan.signal, start, wait)


def run(supervision: Supervision) -> None:
    orders = msgspec.convert(supervision.orders(), Orders)
    plan, run_id = orders.plan, secrets.token_hex(8)
    warm_dsp(plan)
    demodulator = plan.protocol.load("demodulator")(plan.signal, plan.settings.decoder.effort)
    sender = Sender(plan.signal, run_id)
    link, tally = (
        SendingEnd(zmq.Context(), orders.address, sender),
        Tally(Path(orders.state), run_id),
    )

    def wait(seconds: float) -> bool:
        link.pump(min(seconds, BEAT_S / 2))
        supervision.beat()
        return not supervision.stopping

    # A stage that is restarted takes the stream up where the last one left it.
    position = os.open(Path(orders.scratch) / "position", os.O_CREAT | os.O_RDWR)
    saved = os.read(position, POSITION.size)
    while sender.grant is None and wait(BEAT_S):
        pass
    start = Start(*POSITION.unpack(saved)) if saved else Start.now()
    source = _open_source(plan, start, wait)  # a named pipe waits here for its writer
    supervision.ready()

    block_samples = min(int(BLOCK_S * plan.speed * plan.signal.rate_hz), MAX_BLOCK_SAMPLES)
    batch_frames = min(BATCH_FRAMES, max(plan.settings.queue.max_frames // 4, 16))
    for cut in cut_frames(
        source, demodulator, plan.signal, block_samples, batch_frames, start.next_sample
    ):
        sender.put(cut.batch, cut.blind, time.monotonic_ns(), radio=cut.radio)
        tally.note(sender.produced)
        with contextlib.suppress(OSError):
            os.pwrite(position, POSITION.pack(*astuple(start)[:2], cut.next_sample), 0)
        wait(0)
        demodulator.effort = (sender.grant and sender.grant.effort) or demodulator.effort
    sender.put(Batch.empty(plan.signal), [], time.monotonic_ns(), last=True)
    while sender.backlog:
        wait(BEAT_S)
