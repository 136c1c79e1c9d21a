"""Decode batches of AIS frames, on as many threads as there are to spare."""

import logging
import math
from concurrent.futures import Executor

import numpy as np

from coherer_decoder.ais import MOST_BYTES, RATE_HZ, attempts, audio
from coherer_decoder.ais.attempts import BURST, PER_FRAME, Effort
from coherer_decoder.messages import CLOCK_HZ, Decoded, message_type
from coherer_queues.batch import Batch, Signal
from coherer_queues.kernels import Array

log = logging.getLogger(__name__)

MESSAGE = message_type(MOST_BYTES, ("offset_hz", "f4"))
FRAMES_PER_PART = 8  # fewer would not pay for waking a thread
HZ_PER_PPM = 162.0
TUNING_MESSAGES = 50  # over which the ships' own errors average out
TUNING_STEP_PPM = 10.0  # a tuning error is told again once it has moved this far

EFFORTS = {
    "fast": Effort(
        openings=1, skews=1, least_chance=1.0, layers=1, neighbours=False, audio_models=3
    ),
    "balanced": Effort(
        openings=1, skews=1, least_chance=0.01, layers=2, neighbours=False, audio_models=5
    ),
    "max": Effort(
        openings=3, skews=3, least_chance=0.004, layers=PER_FRAME, neighbours=True, audio_models=8
    ),
}


class Decoder:
    """Each frame is decoded by itself. `helpers` runs `threads` - 1 of the threads."""

    def __init__(
        self, signal: Signal, effort: str, helpers: Executor | None = None, threads: int = 1
    ) -> None:
        self.effort, self._helpers = effort, helpers
        self._attempt = audio.decode_audio if signal.audio else attempts.decode_iq
        self._rooms = [attempts.room() for _ in range(threads)]
        self._offsets_hz: list[float] = []
        self._told_ppm = 0.0

    def decode(self, batch: Batch) -> Decoded:
        bursts = np.zeros((len(batch), PER_FRAME), BURST)
        parts = iter(range(0, len(batch), FRAMES_PER_PART))

        def share(n: int) -> None:
            for first in parts:
                part, effort = slice(first, first + FRAMES_PER_PART), EFFORTS[self.effort]
                self._attempt(batch.frames[part], batch.raw, effort, self._rooms[n], bursts[part])

        threads = min(len(self._rooms), len(batch) // FRAMES_PER_PART)
        others = (self._helpers.map if self._helpers else map)(share, range(1, threads))
        share(0)
        list(others)
        messages = self._messages(batch.frames, bursts)
        self._track_tuning(messages)
        return Decoded(messages, int(np.count_nonzero(bursts["length"][:, 0])))

    @staticmethod
    def _messages(frames: Array, bursts: Array) -> Array:
        gave, layer = np.nonzero(bursts["length"])
        frames, bursts = frames.take(gave), bursts[gave, layer]
        messages = np.zeros(len(gave), MESSAGE)
        messages["frame"] = gave
        messages["clock"] = np.rint(frames["sample"] * (CLOCK_HZ / RATE_HZ))
        for name in ("captured_ns", "channel"):
            messages[name] = frames[name]
        for name in ("length", "corrected"):
            messages[name] = bursts[name]
        messages["level"] = frames["level"] * bursts["level"]
        messages["snr_db"] = frames["snr_db"] + 20 * np.log10(bursts["level"])
        messages["offset_hz"] = bursts["turn"] * (RATE_HZ / (2 * math.pi))
        used = np.arange(MOST_BYTES) < bursts["length"][:, None]
        messages["payload"] = bursts["payload"][:, :MOST_BYTES] * used
        messages["target"] = messages["payload"][:, 1:5].copy().view(">u4")[:, 0] >> 2
        return messages

    def _track_tuning(self, messages: Array) -> None:
        self._offsets_hz += messages["offset_hz"].tolist()
        if len(self._offsets_hz) >= TUNING_MESSAGES:
            ppm, self._offsets_hz = -float(np.median(self._offsets_hz)) / HZ_PER_PPM, []
            if abs(ppm - self._told_ppm) >= TUNING_STEP_PPM:
                self._told_ppm = ppm
                log.info("the radio is tuned %+.0f ppm off, which the decoder follows", ppm)
