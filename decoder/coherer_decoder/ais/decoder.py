"""Decode batches of AIS frames, on one thread or several."""

import logging
import math
from collections.abc import Callable
from concurrent.futures import Executor

import numpy as np

from coherer_core.frames.batch import Batch
from coherer_core.frames.signal import Signal
from coherer_core.kernels import Array, boxed
from coherer_decoder.ais import MAX_BYTES, audio, receiver
from coherer_decoder.ais.bursts import BURST
from coherer_decoder.ais.efforts import EFFORTS, MAX_BURSTS
from coherer_decoder.ais.workspace import new_workspace
from coherer_decoder.messages import CLOCK_HZ, Decoded, message_type
from coherer_decoder.parallel import parallel_for
from coherer_dsp.ais import RATE_HZ

log = logging.getLogger(__name__)

MESSAGE = message_type(MAX_BYTES, ("offset_hz", "f4"))
MIN_FRAMES_PER_THREAD = 8  # fewer would not pay for waking the thread
HZ_PER_PPM = 162.0
TUNING_MESSAGES = 50  # enough for the ships' own frequency errors to average out
TUNING_STEP_PPM = 10.0  # the radio's tuning error is logged each time that it has moved this far


class Decoder:
    """Decodes each frame independently, on the calling thread and `threads` - 1 of `executor`'s."""

    def __init__(
        self, signal: Signal, effort: str, executor: Executor | None = None, threads: int = 1
    ) -> None:
        self.effort, self._executor = effort, executor
        self._kernel = audio.decode_audio if signal.audio else receiver.decode_iq
        self._new_workspace = audio.new_workspace if signal.audio else new_workspace
        self._workspaces = [boxed(workspace=self._new_workspace()) for _ in range(threads)]
        self._spare_workspaces: list[Array] = []
        self._offsets_hz: list[float] = []
        self._logged_ppm = 0.0

    def decode(self, batch: Batch) -> Decoded:
        bursts = np.zeros((len(batch), MAX_BURSTS), BURST)
        effort = EFFORTS[self.effort]

        def decode_chunk(chunk: slice, workspace: Array) -> None:
            self._kernel(batch.frames[chunk], batch.raw, effort, workspace, bursts[chunk])

        parallel_for(
            decode_chunk, len(batch), self._workspaces, self._executor,
            min_per_thread=MIN_FRAMES_PER_THREAD, min_chunk=MIN_FRAMES_PER_THREAD,
        )  # fmt: skip
        return self._decoded(batch, bursts)

    def begin(self, batch: Batch, executor: Executor) -> Callable[[], Decoded]:
        """Decode a batch on another thread, and return the function that gives its messages."""
        bursts, spares = np.zeros((len(batch), MAX_BURSTS), BURST), self._spare_workspaces
        workspace = spares.pop() if spares else boxed(workspace=self._new_workspace())
        arguments = batch.frames, batch.raw, EFFORTS[self.effort], workspace, bursts
        decoding = executor.submit(self._kernel, *arguments)

        def finish() -> Decoded:
            decoding.result()
            spares.append(workspace)
            return self._decoded(batch, bursts)

        return finish

    def _decoded(self, batch: Batch, bursts: Array) -> Decoded:
        messages = self._messages(batch.frames, bursts)
        self._log_tuning_error(messages)
        return Decoded(messages)

    @staticmethod
    def _messages(frames: Array, bursts: Array) -> Array:
        """Return a message for each burst that was decoded."""
        index, place = np.nonzero(bursts["payload_bytes"])
        frames, bursts = frames.take(index), bursts[index, place]
        messages = np.zeros(len(index), MESSAGE)
        messages["frame"] = index
        messages["clock"] = np.rint(frames["sample"] * (CLOCK_HZ / RATE_HZ))
        for name in ("captured_ns", "channel"):
            messages[name] = frames[name]
        messages["length"] = bursts["payload_bytes"]
        messages["corrected"] = bursts["corrected_bits"]
        messages["level"] = frames["level"] * bursts["amplitude"]
        messages["snr_db"] = frames["snr_db"] + 20 * np.log10(bursts["amplitude"])
        messages["offset_hz"] = bursts["carrier_offset"] * (RATE_HZ / (2 * math.pi))
        used = np.arange(MAX_BYTES) < bursts["payload_bytes"][:, None]
        messages["payload"] = bursts["payload"][:, :MAX_BYTES] * used
        messages["target"] = messages["payload"][:, 1:5].copy().view(">u4")[:, 0] >> 2
        return messages

    def _log_tuning_error(self, messages: Array) -> None:
        """Log the radio's tuning error, which is the median of the messages' carrier offsets."""
        self._offsets_hz += messages["offset_hz"].tolist()
        if len(self._offsets_hz) >= TUNING_MESSAGES:
            ppm, self._offsets_hz = -float(np.median(self._offsets_hz)) / HZ_PER_PPM, []
            if abs(ppm - self._logged_ppm) >= TUNING_STEP_PPM:
                self._logged_ppm = ppm
                log.info("the radio is tuned %+.0f ppm off; the decoder compensates for that", ppm)
