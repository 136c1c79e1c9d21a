"""The pipeline for an input that can wait. It uses every core, and needs no queue.

    read, front end ─► frames in order ─► messages in order ─► fields, ledger   one thread each
           └─► search blocks ─┘  └─► decode frames ─┘                           on all cores

A stage begins the work that needs no earlier result on a pool, and finishes it in order. So the
messages are the same for any number of cores.
"""

import functools
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from coherer_core import wire
from coherer_core.frames.batch import Batch
from coherer_core.frames.signal import Signal
from coherer_core.kernels import Array
from coherer_core.records.totals import Totals
from coherer_decoder.messages import Decoded, Decoder, Follower
from coherer_dsp.blocks import Readable
from coherer_dsp.framer import BegunBlock, Framer, FramerOutput
from coherer_dsp.frontend.levels import CLIPPED
from coherer_dsp.recordings.recording import Segment
from coherer_dsp.sources import OfflineSource
from coherer_node.config.plan import Plan
from coherer_node.pipeline.warm_up import warm_both_stages
from coherer_node.system.cores import usable_cores
from coherer_node.system.forking import OWN_THREADS, can_fork, forked_pool
from coherer_node.system.read_ahead import ReadAhead
from coherer_queues.ledger.ledger import Ledger
from coherer_queues.queue.ranking import Ranker
from coherer_queues.queue.rules import Classes

log = logging.getLogger(__name__)

Item = TypeVar("Item")

# A block holds one second of samples, within these limits. Larger blocks lower Python's share of
# the CPU, but take more memory.
MIN_BLOCK_SAMPLES, MAX_BLOCK_SAMPLES = 1 << 19, 1 << 21
BATCH_FRAMES = 4096  # the most frames in a batch
# A stage works this many batches ahead, so that the cores stay busy while a later stage is slow.
AHEAD_PER_CORE, MAX_AHEAD = 4, 16
AHEAD_BYTES = 32 << 20  # Blocks are read only this far ahead, once each core has one.
EMPTY_WEIGHT = 1 / 64  # An empty batch counts as this much, so that sparse frames fill the cores.
MIN_FORKED_S = 10.0  # A shorter recording would not repay the start of processes.
JOIN_S = 1.0  # the longest wait at the end for a thread, which may be reading a silent pipe


class Window(NamedTuple):
    """A range of capture times in nanoseconds, without its end."""

    from_ns: int = -(1 << 63)
    to_ns: int = (1 << 63) - 1

    def holds(self, records: Array) -> Array:
        return (self.from_ns <= records["captured_ns"]) & (records["captured_ns"] < self.to_ns)


WHOLE = Window()


def block_samples(rate_hz: float) -> int:
    return min(max(int(rate_hz), MIN_BLOCK_SAMPLES), MAX_BLOCK_SAMPLES)


def _first_sample(segments: Sequence[Segment]) -> int:
    """Return the sample clock's start. A pause before the first segment is not blind time."""
    return segments[0].pause_samples if segments else 0


def _framer(
    plan: Plan, stream: Readable, segments: Sequence[Segment], unsent: dict[int, Array] | None
) -> Framer:
    signal = plan.signal
    demodulator = plan.part("demodulator")(signal, plan.settings.decoder.effort)
    if hasattr(demodulator, "unsent"):
        demodulator.unsent = unsent
    size, block = signal.sample_format.sample_bytes, block_samples(signal.rate_hz)
    source = OfflineSource(stream, signal.rate_hz, plan.recording.start_ns, segments, size)
    return Framer(source, demodulator, signal, block, BATCH_FRAMES, _first_sample(segments))


def frames_of(
    plan: Plan,
    stream: Readable,
    segments: Sequence[Segment],
    unsent: dict[int, Array] | None = None,
) -> Iterator[FramerOutput]:
    """Run the DSP stage over a stream of samples, and yield its output block by block."""
    return iter(_framer(plan, stream, segments, unsent))


def _is_valid(batch: Batch) -> bool:
    """Return whether a decoder's kernels can safely read a batch, and warn if they cannot."""
    frames, size = batch.frames, batch.signal.sample_format.sample_bytes
    end_seq = int(frames["seq"][-1]) + 1
    fault = wire.first_fault(frames, 0, end_seq, len(batch.soft), len(batch.raw) // size, size)
    if fault != wire.NO_FAULT:
        log.warning("leaving out a batch of frames: %s", wire.FAULT_TEXTS[fault])
    return fault == wire.NO_FAULT


class Tally:
    """Counts the samples that have been decoded, and the frames and messages within a window."""

    def __init__(self, signal: Signal, first_sample: int, window: Window) -> None:
        self.samples, self.clipped, self.ledger = 0, False, Ledger()
        self._rate_hz, self._paused, self._window = signal.rate_hz, first_sample, window
        self._ranker = Ranker(Classes().weights, ())  # It corrects the frames' guessed classes.

    def count(self, framed: FramerOutput, messages: Array | None) -> None:
        """Count the DSP stage's output. `messages` is None if its batch was not decoded."""
        totals, window, frames = self.ledger.totals, self._window, framed.batch.frames
        for gap in framed.blind:
            self._paused += gap.count
            if window.from_ns <= gap.from_ns < window.to_ns:
                totals.blind_seconds += gap.blind_seconds
        self.samples = framed.next_sample - self._paused
        self.clipped |= framed.radio is not None and framed.radio.advice == CLIPPED
        totals.queue_peak_frames = max(totals.queue_peak_frames, len(frames))
        if messages is None:
            totals.refused_batches += len(frames) > 0
            totals.produced += len(frames)
            totals.unknown += len(frames)
            return
        now_ns = round(framed.next_sample / self._rate_hz * 1e9)
        self._ranker.rank(framed.batch, now_ns)
        self._ranker.note_heard(messages["target"], now_ns)
        indices, targets = messages["frame"], messages["target"]
        if window != WHOLE:
            counted, shown = window.holds(frames), window.holds(messages)
            counted[indices[shown]] = True
            frames, targets = frames[counted], targets[shown]
            indices = counted.cumsum()[indices[shown]] - 1
        totals.produced += len(frames)
        self.ledger.count_tried(frames, indices, targets)


class Stages(NamedTuple):
    """Everything that a decode remembers from one block to the next."""

    framer: Framer
    decoder: Decoder
    follower: Follower | None
    tally: Tally


class BegunBatch(NamedTuple):
    """The DSP stage's output, with the function that gives its messages."""

    framed: FramerOutput
    finish: Callable[[], Decoded] | None  # None if the batch is empty or invalid

    def decode(self) -> tuple[FramerOutput, Array | None]:
        """Return the output without the frames' bodies, which are large, and its messages."""
        batch, messages = self.framed.batch, self.finish().messages if self.finish else None
        headers = replace(Batch.empty(batch.signal), frames=batch.frames)
        return self.framed._replace(batch=headers), messages


class Pipeline:
    """A context manager that decodes a stream without loss. Iterate it for arrays of messages.

    `with_fields` loads the parser's kernels too. `on_progress` is called on the iterating thread,
    with `samples_read`. The summary leaves out the frames and messages outside `window`.
    """

    def __init__(
        self,
        plan: Plan,
        stream: Readable,
        segments: Sequence[Segment] = (),
        with_fields: bool = False,
        on_progress: Callable[[int], object] = lambda _: None,
        window: Window = WHOLE,
    ) -> None:
        warm_both_stages(plan, with_fields)
        self._plan, self._on_progress, settings = plan, on_progress, plan.settings.decoder
        self._threads = threads = settings.threads or usable_cores()
        # The decoder shares one batch among its helpers, so they must not wait behind other work.
        self._pool, self.helpers = (
            ThreadPoolExecutor(count, OWN_THREADS) if threads > 1 else None
            for count in (threads, threads - 1)
        )
        self._decoding_pool: Executor | None = self._pool
        self._readers: list[ReadAhead[Any]] = []
        self.stages = Stages(
            _framer(plan, stream, segments, None),
            plan.part("decoder")(plan.frame_signal, settings.effort, self.helpers, threads),
            plan.part("follower")() if plan.protocol.follower else None,
            Tally(plan.signal, _first_sample(segments), window),
        )

    @property
    def samples_read(self) -> int:
        return self.stages.tally.samples

    @property
    def totals(self) -> Totals:
        return self.stages.tally.ledger.totals

    def summary(self) -> dict[str, Any]:
        return self.totals.summary()

    def __enter__(self) -> "Pipeline":
        if self._pool and getattr(self.stages.decoder, "holds_gil", False):
            signal, size = self._plan.signal, self._plan.recording.size
            shortest = MIN_FORKED_S * signal.rate_hz * signal.sample_format.sample_bytes
            if (size is None or size >= shortest) and can_fork():
                self._decoding_pool = forked_pool(self._threads)
        return self

    def __exit__(self, *_: object) -> None:
        for reader in self._readers:
            reader.stop()
        for reader in self._readers:
            reader.thread.join(JOIN_S)
        for pool in filter(None, (self._pool, self.helpers, self._decoding_pool)):
            pool.shutdown(cancel_futures=True)

    def __iter__(self) -> Iterator[Array]:
        return self.until(lambda: False)

    def until(self, should_pause: Callable[[], bool]) -> Iterator[Array]:
        """Yield messages up to the stream's end, or to a block after which `should_pause` is true.

        No work is under way during a pause, so `stages` may be saved. Another call continues.
        """
        framer, _, follower, tally = self.stages

        def read() -> Iterator[BegunBlock]:
            for block in framer.begin(self._pool):
                yield block
                if block.listened and should_pause():
                    return

        self._readers, signal = [], self._plan.signal
        ahead = min(AHEAD_PER_CORE * self._threads, MAX_AHEAD)
        fitting = AHEAD_BYTES // (block_samples(signal.rate_hz) * signal.sample_format.sample_bytes)
        blocks = self._read_ahead(read(), min(max(fitting, self._threads + 1), ahead))
        batches = self._begin_batches(blocks)
        batches = self._read_ahead(batches, ahead, lambda each: 1 if each.finish else EMPTY_WEIGHT)
        for framed, messages in self._read_ahead(map(BegunBatch.decode, batches), MAX_AHEAD):
            tally.count(framed, messages)
            if messages is not None:
                if follower:
                    follower.hear(framed.batch.frames, messages, False)
                yield messages
            self._on_progress(tally.samples)
        if follower and framer.ended:
            follower.close(0)

    def _read_ahead(
        self, items: Iterator[Item], limit: int, weight: Callable[[Item], float] = lambda _: 1
    ) -> Iterator[Item]:
        """Give a stage a thread of its own, unless there is only one core."""
        if self._threads == 1:
            return items
        self._readers.append(ReadAhead(items, f"{OWN_THREADS}-stage", limit, weight))
        return self._readers[-1]

    def _begin_batches(self, blocks: Iterable[BegunBlock]) -> Iterator[BegunBatch]:
        framer, decoder, pool = self.stages.framer, self.stages.decoder, self._decoding_pool
        begin = getattr(decoder, "begin", None) if pool else None
        for framed in itertools.chain.from_iterable(map(framer.finish, blocks)):
            if not (len(batch := framed.batch) and _is_valid(batch)):
                yield BegunBatch(framed, None)
            elif begin:
                yield BegunBatch(framed, begin(batch, pool))
            else:
                yield BegunBatch(framed, functools.partial(decoder.decode, batch))
