"""Decode batches of Mode S and Mode A/C frames, on as many threads as there are to spare."""

import math
from concurrent.futures import Executor
from typing import Any

import numpy as np

from coherer_core.frames.batch import Batch
from coherer_core.frames.header import LEAST_EFFORT_SHIFT
from coherer_core.frames.signal import Signal
from coherer_core.kernels import Array, boxed, kernel
from coherer_decoder.messages import CLOCK_HZ, Decoded, message_type
from coherer_decoder.modes import mode_ac, receiver
from coherer_decoder.modes.address_cache import new_cache
from coherer_decoder.modes.bits import LONG_BITS, MODE_AC_BITS, read_field
from coherer_decoder.modes.coherent import new_workspace
from coherer_decoder.modes.correction import new_search
from coherer_decoder.modes.prediction import new_prediction
from coherer_decoder.modes.receiver import RESULT, Effort
from coherer_decoder.parallel import parallel_for
from coherer_dsp.modes.matched_filter import pulse_shape

MESSAGE = message_type(LONG_BITS // 8, ("hidden", "u1"))
CLOCK_OFFSET = 64 * 12  # multilateration wants the end of bit 56, whatever the message's length
MODE_AC_CLOCK_OFFSET = 20.3 * 12  # and of a Mode A/C reply, the start of F2
FRAMES_PER_THREAD = 100  # about 2 ms of work: less would not pay for waking it
MIN_CHUNK = 12
ECHO_S = 56e-6  # less than the shortest message lasts

EFFORTS = {
    "fast": Effort(
        max_candidates=100, iterations=1, other_length_below=0.0, cancellations=0,
        prediction=False, early_exit_snr_db=receiver.HARD_DECISION_SNR_DB,
    ),
    "balanced": Effort(
        max_candidates=2000, iterations=1, other_length_below=4.0, cancellations=1,
        prediction=False, early_exit_snr_db=receiver.HARD_DECISION_SNR_DB,
    ),
    "max": Effort(
        max_candidates=20_000, iterations=2, other_length_below=8.0, cancellations=2,
        prediction=True, early_exit_snr_db=-math.inf,
    ),
}  # fmt: skip


@kernel
def build_messages(frames: Array, results: Array, ticks_per_sample: float, messages: Array) -> int:
    """Returns the number of messages.

    Some bursts that `fast` detects are decoded only once one that it does not is subtracted. Each
    is counted as `hidden` by the next message of that kind.
    """
    count = uncovered = 0
    for n in range(len(frames)):
        frame, result = frames[n], results[n]
        if not receiver.is_exact(result):
            continue
        message, count, least_effort = messages[count], count + 1, frame.flags >> LEAST_EFFORT_SHIFT
        uncovered += result.least_effort > least_effort == 0
        if least_effort:
            message.hidden, uncovered = uncovered, 0
        start = frame.sample + np.float64(frame.fraction + result.shift)
        offset = MODE_AC_CLOCK_OFFSET if result.length == MODE_AC_BITS else CLOCK_OFFSET
        message.frame, message.clock = n, np.rint(start * ticks_per_sample + offset)
        message.captured_ns, message.snr_db = frame.captured_ns, frame.snr_db
        message.level, message.target = result.level, result.target
        message.corrected = result.corrected
        message.length = result.length // 8
        for byte in range(message.length):
            message.payload[byte] = read_field(result.bits, 8 * byte, 8)
    return count


class Decoder:
    """Keeps an ICAO address cache. `executor` runs `threads` - 1 of the threads."""

    def __init__(
        self, signal: Signal, effort: str, executor: Executor | None = None, threads: int = 1,
        settings: Any = None,
    ) -> None:  # fmt: skip
        self._signal, self.effort, self._executor = signal, effort, executor
        self._mode_ac = bool(settings and settings.mode_ac)
        self._shared = boxed(shape=pulse_shape(signal.rate_hz), cache=new_cache())
        self._workspaces = [
            boxed(
                search=new_search(),
                work=new_workspace(),
                prediction=new_prediction(),
                llr=np.zeros(LONG_BITS, np.float32),
            )
            for _ in range(threads)
        ]

    def decode(self, batch: Batch) -> Decoded:
        frames, results = batch.frames, np.zeros(len(batch), RESULT)
        if len(frames):
            self._decode_mode_s(batch, results)
        if self._mode_ac:  # last, so that the address cache never sees them
            mode_ac.accept_replies(frames, batch.soft, results)
        messages = np.zeros(len(frames), MESSAGE)
        count = build_messages(frames, results, CLOCK_HZ / self._signal.rate_hz, messages)
        return Decoded(messages[:count])

    def overhear(self, frames: Array) -> None:
        """Learn aircraft from the headers of clean frames that will be decoded late, or never."""
        receiver.overhear(np.ascontiguousarray(frames), self._shared)

    def _decode_mode_s(self, batch: Batch, results: Array) -> None:
        frames, shared, chosen = batch.frames, self._shared, np.empty(len(batch), np.int64)
        receiver.hard_decision_check(frames, batch.soft, shared, self._workspaces[0], results)
        count = receiver.list_undecoded(frames, results, chosen)
        for _ in range(2):  # the second pass is for replies whose address the first one cached
            self._decode_from_samples(chosen[:count], results[:0], batch, results)
            count = receiver.cache_messages(frames, shared, results, chosen)
            if not count:
                break
        cancelled = 0
        for _ in range(EFFORTS[self.effort].cancellations):
            if cancelled == (cancelled := int(np.count_nonzero(results["length"]))):
                break  # a round with no more messages to subtract would find no more
            count = receiver.list_undecoded(frames, results, chosen)
            earlier = results.view(np.uint8).copy().view(RESULT)  # which no thread changes
            self._decode_from_samples(chosen[:count], earlier, batch, results)
            receiver.cache_messages(frames, shared, results, chosen)
        most = EFFORTS[self.effort].max_candidates
        receiver.correct_parted(frames, batch.soft, most, shared, self._workspaces[0], results)
        receiver.drop_echoes(frames, results, ECHO_S * self._signal.rate_hz)

    def _decode_from_samples(
        self, chosen: Array, interferers: Array, batch: Batch, results: Array
    ) -> None:
        sample_format, effort = int(self._signal.sample_format), EFFORTS[self.effort]

        def decode_chunk(chunk: slice, workspace: Array) -> None:
            receiver.decode_from_samples(
                chosen[chunk], interferers, batch.frames, batch.soft, batch.raw, sample_format,
                effort, self._shared, workspace, results,
            )  # fmt: skip

        parallel_for(
            decode_chunk, len(chosen), self._workspaces, self._executor,
            min_per_thread=FRAMES_PER_THREAD, min_chunk=MIN_CHUNK,
        )  # fmt: skip
