"""Decode batches of Mode S and Mode A/C frames, on as many threads as there are to spare."""

import math
from concurrent.futures import Executor
from typing import Any

import numpy as np

from coherer_core.frames.batch import Batch
from coherer_core.frames.header import LEAST_EFFORT_SHIFT
from coherer_core.frames.signal import Signal
from coherer_core.kernels import Array, Record, boxed, kernel
from coherer_decoder.messages import CLOCK_HZ, Decoded, message_type
from coherer_decoder.modes import receiver
from coherer_decoder.modes.address_cache import new_cache
from coherer_decoder.modes.bits import read_field
from coherer_decoder.modes.correction import new_search
from coherer_decoder.modes.demodulation import new_workspace
from coherer_decoder.modes.hypotheses import Effort
from coherer_decoder.modes.prediction import new_prediction
from coherer_decoder.modes.results import RESULT, is_exact
from coherer_decoder.parallel import parallel_for
from coherer_dsp.modes.formats import LONG_BITS, LONG_BYTES, MODE_AC_BITS
from coherer_dsp.modes.matched_filter import pulse_shape

# `level` is the RMS amplitude over the message, as readsb measures it. `amplitude` is the pulses'.
MESSAGE = message_type(LONG_BYTES, ("hidden", "u1"), ("amplitude", "f4"))
# A message's mean power over its pulses' power is PULSE_SHARE + NOISE_SHARE / SNR, as fitted to
# readsb's levels. A pulse fills half of each bit, less what the radio's filter takes. A fit to
# magnitudes leaves more of the power in its floor than a coherent fit does.
PULSE_SHARE, NOISE_SHARE_BY_MAGNITUDE, NOISE_SHARE_COHERENT = 0.43, 3.0, 0.3
MIN_LEVEL_SNR_DB = 13.5  # Below this SNR, the measured share of the noise rises no further.
# Ticks of the 12 MHz clock from a burst's start to its timestamp. Multilateration expects the end
# of bit 56 in a message of any length, and the start of F2 in a Mode A/C reply.
CLOCK_OFFSET, MODE_AC_CLOCK_OFFSET = 64 * 12, 20.3 * 12
FRAMES_PER_THREAD = 100  # This is about 2 ms of work. Less would not pay for waking a thread.
MIN_CHUNK = 12  # frames. Smaller chunks share the work more evenly, and cost more calls.
ECHO_S = 56e-6  # One aircraft's messages cannot start this close together, as each lasts longer.

EFFORTS = {
    "fast": Effort(
        max_candidates=500, iterations=3, timed_chips=0.08, early_cost=0.1,
        both_lengths_below=0.0, cancellations=0, retries=1, extra_nats=0.0,
    ),
    "balanced": Effort(
        max_candidates=2000, iterations=3, timed_chips=0.04, early_cost=0.05,
        both_lengths_below=2.0, cancellations=2, retries=1, extra_nats=0.0,
    ),
    "max": Effort(
        max_candidates=20_000, iterations=4, timed_chips=0.02, early_cost=1.0,
        both_lengths_below=8.0, cancellations=3, retries=2, extra_nats=1.5,
    ),
}  # fmt: skip


@kernel
def rms_level(amplitude: float, frame: Record) -> float:
    """Return the RMS amplitude of a message whose pulses have the given amplitude."""
    noise_share = NOISE_SHARE_COHERENT if frame.offset_hz else NOISE_SHARE_BY_MAGNITUDE
    snr = 10 ** (max(frame.snr_db, MIN_LEVEL_SNR_DB) / 10)
    return amplitude * math.sqrt(PULSE_SHARE + noise_share / snr)


@kernel
def build_messages(frames: Array, results: Array, ticks_per_sample: float, messages: Array) -> int:
    """Fill `messages` from the exact results, and return their number.

    A burst that `fast` detects may be decoded only after subtracting a burst that `fast` misses.
    Each such message is counted in `hidden` of the next message whose burst `fast` misses.
    """
    count = uncovered = 0
    for n in range(len(frames)):
        frame, result = frames[n], results[n]
        if not is_exact(result):
            continue
        message, count, least_effort = messages[count], count + 1, frame.flags >> LEAST_EFFORT_SHIFT
        uncovered += result.least_effort > least_effort == 0
        if least_effort:
            message.hidden, uncovered = uncovered, 0
        start = frame.sample + np.float64(frame.fraction + result.shift)
        offset = MODE_AC_CLOCK_OFFSET if result.length == MODE_AC_BITS else CLOCK_OFFSET
        message.frame, message.clock = n, np.rint(start * ticks_per_sample + offset)
        message.captured_ns, message.snr_db = frame.captured_ns, frame.snr_db
        message.level, message.amplitude = rms_level(result.level, frame), result.level
        message.target, message.corrected = result.target, result.corrected
        message.length = result.length // 8
        for byte in range(message.length):
            message.payload[byte] = read_field(result.bits, 8 * byte, 8)
    return count


class Decoder:
    """The decoder for one stream of frames. It keeps an ICAO address cache between batches.

    The calling thread is one of the `threads`, and `executor` runs the others.
    """

    def __init__(
        self, signal: Signal, effort: str, executor: Executor | None = None, threads: int = 1,
        settings: Any = None,
    ) -> None:  # fmt: skip
        self._signal, self.effort, self._executor = signal, effort, executor
        self._mode_ac = bool(settings and settings.mode_ac)
        self._shared = boxed(
            shape=pulse_shape(signal.rate_hz), cache=new_cache(), log_known=np.float64(0)
        )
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
        if self._mode_ac:  # These come last, so that the address cache never sees them.
            receiver.accept_mode_ac(frames, batch.soft, results)
        messages = np.zeros(len(frames), MESSAGE)
        count = build_messages(frames, results, CLOCK_HZ / self._signal.rate_hz, messages)
        return Decoded(messages[:count])

    def overhear(self, frames: Array) -> None:
        """Learn aircraft from the headers of clean frames that will be decoded late, or never."""
        receiver.note_clean_addresses(np.ascontiguousarray(frames), self._shared)

    def _decode_mode_s(self, batch: Batch, results: Array) -> None:
        frames, shared, pending = batch.frames, self._shared, np.empty(len(batch), np.int64)
        effort, local = EFFORTS[self.effort], self._workspaces[0]
        receiver.hard_decision_check(frames, batch.soft, shared, local, results)
        interferers = np.zeros(len(batch), RESULT)
        count = receiver.plan_round(frames, effort, shared, results, interferers, pending)
        while True:  # The first round runs even if it is empty, so that a warm-up loads its kernel.
            self._decode_from_samples(pending[:count], interferers, batch, results)
            count = receiver.plan_round(frames, effort, shared, results, interferers, pending)
            if not count:
                break
        receiver.correct_isolated(frames, batch.soft, effort.max_candidates, shared, local, results)
        receiver.drop_echoes(frames, results, ECHO_S * self._signal.rate_hz)

    def _decode_from_samples(
        self, pending: Array, interferers: Array, batch: Batch, results: Array
    ) -> None:
        sample_format, effort = int(self._signal.sample_format), EFFORTS[self.effort]

        def decode_chunk(chunk: slice, workspace: Array) -> None:
            receiver.decode_from_samples(
                pending[chunk], interferers, batch.frames, batch.soft, batch.raw, sample_format,
                effort, self._shared, workspace, results,
            )  # fmt: skip

        parallel_for(
            decode_chunk, len(pending), self._workspaces, self._executor,
            min_per_thread=FRAMES_PER_THREAD, min_chunk=MIN_CHUNK,
        )  # fmt: skip
