"""Decode batches of Mode S frames, on as many threads as there are to spare."""

from concurrent.futures import Executor

import numpy as np

from coherer_decoder.messages import CLOCK_HZ, Decoded, message_type
from coherer_decoder.modes import receiver
from coherer_decoder.modes.address_cache import new_cache
from coherer_decoder.modes.bits import LONG_BITS
from coherer_decoder.modes.coherent import Workspace, new_workspace
from coherer_decoder.modes.correction import Search, new_search
from coherer_decoder.modes.matched_filter import pulse_shape
from coherer_decoder.modes.receiver import RESULT, Effort
from coherer_decoder.parallel import parallel_for
from coherer_queues.frames.batch import Batch, Signal
from coherer_queues.kernels import Array

MESSAGE = message_type(LONG_BITS // 8, ("code_unsure", "?"))
CLOCK_OFFSET = 64 * 12  # multilateration wants the end of bit 56, whatever the message's length
FRAMES_PER_THREAD = 32  # fewer would not pay for waking it
MIN_CHUNK = 12
NO_FRAMES = np.zeros(0, np.int64)
PROMISING_COST = 1.5  # a reply this clear would have passed, had its aircraft been known

EFFORTS = {
    "fast": Effort(max_candidates=100, iterations=1, other_length_below=0.0, cancellation=False),
    "balanced": Effort(
        max_candidates=2000, iterations=1, other_length_below=4.0, cancellation=False
    ),
    "max": Effort(max_candidates=20_000, iterations=2, other_length_below=8.0, cancellation=True),
}


class Decoder:
    """Keeps an ICAO address cache. `executor` runs `threads` - 1 of the threads."""

    def __init__(
        self, signal: Signal, effort: str, executor: Executor | None = None, threads: int = 1,
        settings: object = None,
    ) -> None:  # fmt: skip
        self._signal, self.effort, self._executor = signal, effort, executor
        self._shape = pulse_shape(signal.rate_hz)
        self._cache = new_cache()
        self._workspaces = [
            (new_search(), new_workspace(), np.zeros(LONG_BITS, np.float32)) for _ in range(threads)
        ]

    def decode(self, batch: Batch) -> Decoded:
        frames, results = batch.frames, np.zeros(len(batch), RESULT)
        if len(batch):
            search, _, llr = self._workspaces[0]
            receiver.hard_decision_check(frames, batch.soft, self._cache, search, llr, results)
            usable = (
                (frames["span_count"] > 0)
                & (frames["soft_count"] == LONG_BITS)
                & (frames["level"] > 0)
            )
            retry = results["length"] == 0
            for _ in range(2):  # the second pass is for replies whose address the first one cached
                self._decode_from_samples(np.flatnonzero(retry & usable), NO_FRAMES, batch, results)
                receiver.cache_messages(frames, self._cache, results, retry)
                if not retry.any():
                    break
            decoded = results["length"] > 0
            if EFFORTS[self.effort].cancellation and decoded.any():
                self._decode_from_samples(
                    np.flatnonzero(usable & ~decoded), np.flatnonzero(decoded), batch, results
                )
                receiver.cache_messages(frames, self._cache, results, retry)
        promising = (results["length"] > 0) | (results["hard_cost"] < PROMISING_COST)
        return Decoded(self._messages(frames, results), int(np.count_nonzero(promising)))

    def _decode_from_samples(
        self, chosen: Array, interferers: Array, batch: Batch, results: Array
    ) -> None:
        sample_format, effort = int(self._signal.sample_format), EFFORTS[self.effort]

        def decode_chunk(chunk: slice, workspace: tuple[Search, Workspace, Array]) -> None:
            receiver.decode_from_samples(
                chosen[chunk], interferers, batch.frames, batch.soft, batch.raw, sample_format,
                self._shape, effort, self._cache, *workspace, results,
            )  # fmt: skip

        parallel_for(
            decode_chunk, len(chosen), self._workspaces, self._executor,
            min_per_thread=FRAMES_PER_THREAD, min_chunk=MIN_CHUNK,
        )  # fmt: skip

    def _messages(self, frames: Array, results: Array) -> Array:
        index = np.flatnonzero(results["length"])
        frames, results = frames.take(index), results.take(index)
        messages = np.zeros(len(index), MESSAGE)
        start = frames["sample"] + (frames["fraction"] + results["shift"]).astype(np.float64)
        messages["frame"] = index
        messages["clock"] = np.rint(start * (CLOCK_HZ / self._signal.rate_hz)) + CLOCK_OFFSET
        for name in ("captured_ns", "snr_db"):
            messages[name] = frames[name]
        for name in ("level", "target", "corrected", "code_unsure"):
            messages[name] = results[name]
        messages["length"] = results["length"] // 8
        messages["payload"] = np.packbits(results["bits"], axis=1)
        return messages
