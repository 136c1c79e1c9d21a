"""Decode batches of AIS frames, on as many threads as there are to spare."""

import logging
import math
from concurrent.futures import Executor

import numpy as np

from coherer_core.frames.batch import Batch
from coherer_core.frames.signal import Signal
from coherer_core.kernels import Array
from coherer_decoder.ais import MAX_BYTES, RATE_HZ, audio, receiver
from coherer_decoder.ais.bursts import BURST
from coherer_decoder.ais.joint_detection import PAIRS
from coherer_decoder.ais.receiver import MAX_BURSTS, Effort, Workspace
from coherer_decoder.messages import CLOCK_HZ, Decoded, message_type
from coherer_decoder.parallel import parallel_for

log = logging.getLogger(__name__)

MESSAGE = message_type(MAX_BYTES, ("offset_hz", "f4"))
MIN_FRAMES = 8  # for a thread: fewer would not pay for waking it
HZ_PER_PPM = 162.0
TUNING_MESSAGES = 50  # over which the ships' own errors average out
TUNING_STEP_PPM = 10.0  # a tuning error is logged again once it has moved this far

EFFORTS = {
    "fast": Effort(
        offsets_left_out=3,
        sync_peaks=1,
        deviations=1,
        min_probability=0.01,
        max_bursts=2,
        adjacent_slots=False,
        joint_tries=0,
        min_weaker_to_noise=3.0,
        audio_models=3,
    ),
    "balanced": Effort(
        offsets_left_out=0,
        sync_peaks=1,
        deviations=1,
        min_probability=0.01,
        max_bursts=2,
        adjacent_slots=False,
        joint_tries=1,
        min_weaker_to_noise=0.6,
        audio_models=5,
    ),
    "max": Effort(
        offsets_left_out=0,
        sync_peaks=3,
        deviations=3,
        min_probability=0.004,
        max_bursts=MAX_BURSTS,
        adjacent_slots=True,
        joint_tries=len(PAIRS),
        min_weaker_to_noise=0.3,
        audio_models=8,
    ),
}


class Decoder:
    """Each frame is decoded by itself. `executor` runs `threads` - 1 of the threads."""

    def __init__(
        self, signal: Signal, effort: str, executor: Executor | None = None, threads: int = 1
    ) -> None:
        self.effort, self._executor = effort, executor
        self._kernel = audio.decode_audio if signal.audio else receiver.decode_iq
        self._workspaces = [receiver.new_workspace() for _ in range(threads)]
        self._offsets_hz: list[float] = []
        self._logged_ppm = 0.0

    def decode(self, batch: Batch) -> Decoded:
        bursts = np.zeros((len(batch), MAX_BURSTS), BURST)
        effort = EFFORTS[self.effort]

        def decode_chunk(chunk: slice, work: Workspace) -> None:
            self._kernel(batch.frames[chunk], batch.raw, effort, work, bursts[chunk])

        parallel_for(
            decode_chunk, len(batch), self._workspaces, self._executor,
            min_per_thread=MIN_FRAMES, min_chunk=MIN_FRAMES,
        )  # fmt: skip
        messages = self._messages(batch.frames, bursts)
        self._track_tuning(messages)
        return Decoded(messages)

    @staticmethod
    def _messages(frames: Array, bursts: Array) -> Array:
        index, layer = np.nonzero(bursts["length"])
        frames, bursts = frames.take(index), bursts[index, layer]
        messages = np.zeros(len(index), MESSAGE)
        messages["frame"] = index
        messages["clock"] = np.rint(frames["sample"] * (CLOCK_HZ / RATE_HZ))
        for name in ("captured_ns", "channel"):
            messages[name] = frames[name]
        for name in ("length", "corrected"):
            messages[name] = bursts[name]
        messages["level"] = frames["level"] * bursts["level"]
        messages["snr_db"] = frames["snr_db"] + 20 * np.log10(bursts["level"])
        messages["offset_hz"] = bursts["carrier_offset"] * (RATE_HZ / (2 * math.pi))
        used = np.arange(MAX_BYTES) < bursts["length"][:, None]
        messages["payload"] = bursts["payload"][:, :MAX_BYTES] * used
        messages["target"] = messages["payload"][:, 1:5].copy().view(">u4")[:, 0] >> 2
        return messages

    def _track_tuning(self, messages: Array) -> None:
        self._offsets_hz += messages["offset_hz"].tolist()
        if len(self._offsets_hz) >= TUNING_MESSAGES:
            ppm, self._offsets_hz = -float(np.median(self._offsets_hz)) / HZ_PER_PPM, []
            if abs(ppm - self._logged_ppm) >= TUNING_STEP_PPM:
                self._logged_ppm = ppm
                log.info("the radio is tuned %+.0f ppm off, which the decoder follows", ppm)
