"""The pipeline for an input that can wait. It runs the two stages as threads, over inproc://."""

import secrets
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

import zmq

from coherer_core.frames.batch import Batch
from coherer_core.kernels import Array
from coherer_core.records.reasons import Policy
from coherer_dsp.blocks import Readable
from coherer_dsp.framer import FramerOutput, detect_frames
from coherer_dsp.frontend.levels import CLIPPED
from coherer_dsp.recordings.recording import Segment
from coherer_dsp.sources import OfflineSource
from coherer_node.config.plan import Plan
from coherer_node.link.sockets import ReceivingEnd, SendingEnd
from coherer_node.pipeline.decoding import DecodingLoop
from coherer_node.pipeline.warm_up import warm_both_stages
from coherer_node.pipeline.worker import Worker
from coherer_queues.link.credit import WINDOW, Sender
from coherer_queues.queue.dispatcher import Dispatcher
from coherer_queues.queue.governor import Governor
from coherer_queues.queue.rules import Classes, QueueRules

ADDRESS = "inproc://frames"
# A block holds one second of samples, within these limits. Larger blocks lower Python's share of
# the CPU, but take more memory.
MIN_BLOCK_SAMPLES, MAX_BLOCK_SAMPLES = 1 << 19, 1 << 21
BATCH_FRAMES = 4096  # the most frames in a batch
JOIN_S = 1.0  # the longest wait for the DSP stage's thread at the end
POLL_S = 0.02  # how often a DSP stage that waits for room checks for a stop
RULES = QueueRules(policy=Policy.THROTTLE, max_frames=WINDOW * BATCH_FRAMES)


def frames_of(
    plan: Plan,
    stream: Readable,
    segments: Sequence[Segment],
    unsent: dict[int, Array] | None = None,
) -> Iterator[FramerOutput]:
    """Run the DSP stage over a stream of samples, and yield its output block by block."""
    demodulator = plan.part("demodulator")(plan.signal, plan.settings.decoder.effort)
    if hasattr(demodulator, "unsent"):
        demodulator.unsent = unsent
    size = plan.signal.sample_format.sample_bytes
    source = OfflineSource(stream, plan.signal.rate_hz, plan.recording.start_ns, segments, size)
    block = min(max(int(plan.signal.rate_hz), MIN_BLOCK_SAMPLES), MAX_BLOCK_SAMPLES)
    return detect_frames(source, demodulator, plan.signal, block, BATCH_FRAMES)


class Pipeline:
    """A context manager that decodes a stream without loss. Iterate it for arrays of messages.

    The caller's thread runs the decoder stage, and another thread runs the DSP stage.
    """

    def __init__(
        self,
        plan: Plan,
        stream: Readable,
        segments: Sequence[Segment] = (),
        with_fields: bool = False,
    ) -> None:
        warm_both_stages(plan, with_fields)
        self.samples_read = 0
        self.clipped = False
        self._plan, self._stream, self._segments = plan, stream, segments
        self._dispatcher = Dispatcher(
            RULES, Classes(), governor=Governor(plan.settings.decoder.effort), lossless=True
        )
        self._stop = threading.Event()
        self._failure: Exception | None = None

    def __enter__(self) -> "Pipeline":
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context(io_threads=0)
        link = ReceivingEnd(
            self._context, ADDRESS, self._plan.protocol.can_decode, self._dispatcher
        )
        self._loop = DecodingLoop(link, self._dispatcher, Worker(self._plan))
        sender = Sender(self._plan.frame_signal, secrets.token_hex(8), lossless=True)
        sending = SendingEnd(self._context, ADDRESS, sender)
        self._dsp = threading.Thread(target=self._run_dsp, args=(sending,), name="dsp", daemon=True)
        self._dsp.start()
        return self

    def __iter__(self) -> Iterator[Array]:
        follower = self._plan.part("follower")() if self._plan.protocol.follower else None
        while not (self._loop.link.ended and self._loop.idle):
            if output := self._loop.step():
                if follower:
                    follower.hear(output.frames, output.messages, False)
                yield output.messages
        if follower:
            follower.close(0)
        if self._failure:
            raise self._failure

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._loop.close()
        self._dispatcher.shut_down(0)
        self._dsp.join(JOIN_S)  # The thread may be blocked on a pipe that has no data.
        if not self._dsp.is_alive():
            self._context.term()

    def summary(self) -> dict[str, Any]:
        return self._dispatcher.totals().summary()

    def _run_dsp(self, link: SendingEnd) -> None:
        plan = self._plan
        try:
            paused = 0
            for framed in frames_of(plan, self._stream, self._segments):
                paused += sum(gap.count for gap in framed.blind)
                self.samples_read = framed.next_sample - paused
                self.clipped |= framed.radio is not None and framed.radio.advice == CLIPPED
                if not self._send(link, framed.batch, last=False):
                    break
        except Exception as error:  # `__iter__` raises it, after yielding the earlier messages.
            self._failure = error
        finally:
            self._send(link, Batch.empty(plan.frame_signal), last=True)
            link.close()

    def _send(self, link: SendingEnd, batch: Batch, last: bool) -> bool:
        """Send a batch, and wait until the decoder has room. Return False if stopped meanwhile."""
        link.sender.put(batch, [], time.monotonic_ns(), last)
        link.pump()
        while (link.sender.backlog if last else link.sender.unsent) and not self._stop.is_set():
            link.pump(POLL_S)
        return not self._stop.is_set()
