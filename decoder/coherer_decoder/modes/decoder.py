"""Decode batches of Mode S frames, on as many threads as there are to spare."""

from concurrent.futures import Executor

import numpy as np

from coherer_decoder.messages import CLOCK_HZ, Decoded, message_type
from coherer_decoder.modes import attempts
from coherer_decoder.modes.addresses import empty_book
from coherer_decoder.modes.attempts import RESULT, Effort
from coherer_decoder.modes.correction import search_room
from coherer_decoder.modes.parity import LONG_BITS
from coherer_decoder.modes.pulses import pulse_shape
from coherer_decoder.modes.second_look import look_room
from coherer_queues.batch import Batch, Signal
from coherer_queues.kernels import Array

MESSAGE = message_type(LONG_BITS // 8)
CLOCK_OFFSET = 64 * 12  # multilateration wants the end of bit 56, whatever the message's length
FRAMES_PER_THREAD = 32  # fewer would not pay for waking it
SMALLEST_PART = 12
NO_FRAMES = np.zeros(0, np.int64)
PROMISING_DOUBT = 1.5  # a reply this clear would have passed, had its aircraft been known

EFFORTS = {
    "fast": Effort(most_words=100, rounds=1, other_length_below=0.0, uncover=False),
    "balanced": Effort(most_words=2000, rounds=1, other_length_below=4.0, uncover=False),
    "max": Effort(most_words=20_000, rounds=2, other_length_below=8.0, uncover=True),
}


def _parts(chosen: Array, threads: int) -> list[Array]:
    """Ever smaller parts, for each thread to take when it is free, so that all end together."""
    parts: list[Array] = []
    while len(chosen) or not parts:
        size = max(len(chosen) // (2 * threads - 1), SMALLEST_PART)
        parts.append(chosen[:size])
        chosen = chosen[size:]
    return parts


class Decoder:
    """Remembers the aircraft that it has heard. `helpers` runs `threads` - 1 of the threads."""

    def __init__(
        self, signal: Signal, effort: str, helpers: Executor | None = None, threads: int = 1
    ) -> None:
        self._signal, self.effort, self._helpers = signal, effort, helpers
        self._shape = pulse_shape(signal.rate_hz)
        self._book = empty_book()
        self._rooms = [
            (search_room(), look_room(), np.zeros(LONG_BITS, np.float32)) for _ in range(threads)
        ]

    def decode(self, batch: Batch) -> Decoded:
        frames, results = batch.frames, np.zeros(len(batch), RESULT)
        if len(batch):
            search, _, llr = self._rooms[0]
            attempts.glance(frames, batch.soft, self._book, search, llr, results)
            usable = (
                (frames["span_count"] > 0)
                & (frames["soft_count"] == LONG_BITS)
                & (frames["level"] > 0)
            )
            again = results["length"] == 0
            for _ in range(2):  # the second time for replies whose aircraft the first one taught
                self._look_again(np.flatnonzero(again & usable), NO_FRAMES, batch, results)
                attempts.teach_all(frames, self._book, results, again)
                if not again.any():
                    break
            heard = results["length"] > 0
            if EFFORTS[self.effort].uncover and heard.any():
                self._look_again(
                    np.flatnonzero(usable & ~heard), np.flatnonzero(heard), batch, results
                )
                attempts.teach_all(frames, self._book, results, again)
        promising = (results["length"] > 0) | (results["doubt"] < PROMISING_DOUBT)
        return Decoded(self._messages(frames, results), int(np.count_nonzero(promising)))

    def _look_again(self, chosen: Array, covers: Array, batch: Batch, results: Array) -> None:
        threads = max(min(len(self._rooms), len(chosen) // FRAMES_PER_THREAD), 1)
        parts = iter(_parts(chosen, threads))

        def share(n: int) -> None:
            for part in parts:
                attempts.look_again(
                    part, covers, batch.frames, batch.soft, batch.raw,
                    int(self._signal.sample_format), self._shape, EFFORTS[self.effort], self._book,
                    *self._rooms[n], results,
                )  # fmt: skip

        others = (self._helpers.map if self._helpers else map)(share, range(1, threads))
        share(0)
        list(others)

    def _messages(self, frames: Array, results: Array) -> Array:
        gave = np.flatnonzero(results["length"])
        frames, results = frames.take(gave), results.take(gave)
        messages = np.zeros(len(gave), MESSAGE)
        start = frames["sample"] + (frames["fraction"] + results["shift"]).astype(np.float64)
        messages["frame"] = gave
        messages["clock"] = np.rint(start * (CLOCK_HZ / self._signal.rate_hz)) + CLOCK_OFFSET
        for name in ("captured_ns", "snr_db"):
            messages[name] = frames[name]
        for name in ("level", "target", "corrected"):
            messages[name] = results[name]
        messages["length"] = results["length"] // 8
        messages["payload"] = np.packbits(results["bits"], axis=1)
        return messages
