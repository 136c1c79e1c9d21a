"""Decode batches of satellites' frames, on as many threads as there are to spare."""

import math
from concurrent.futures import Executor
from typing import NamedTuple

import msgspec
import numpy as np

from coherer_core.frames.batch import Batch
from coherer_core.frames.signal import Signal
from coherer_core.kernels import Array
from coherer_core.records.gaps import word
from coherer_core.records.targets import target_key
from coherer_decoder.messages import CLOCK_HZ, Decoded, message_type
from coherer_decoder.parallel import parallel_for
from coherer_decoder.satellite import receiver
from coherer_decoder.satellite.identification.memory import ModeMemory
from coherer_decoder.satellite.identification.search import search
from coherer_decoder.satellite.symbols import Reception, Span
from coherer_dsp.satellite.downlink import MAX_SPAN, RATE_HZ, TAIL, UNKNOWN, Downlink, Mode

MESSAGE = message_type(
    None, ("offset_hz", "f4"), ("name", "O"), ("mode", "O"), ("frequency_hz", "f8")
)
# Two frames that hold the same packet agree on its end within this many symbols. More would only
# fill the memory of cuts sooner.
CUT_SYMBOLS = 8
REMEMBERED_PACKETS = 8192  # whose other frame may be decoded much later
REMEMBERED_REPEATS = 16  # of one packet's bytes
FRAMES_AHEAD = 8  # for each spare thread: more keeps them busier, and wastes more on a new mode
MAX_TIME = 1 << 62  # of a clock or a capture time, so that a damaged one still fits its column


class Job(NamedTuple):
    """A frame that can be read."""

    frame: int  # index in the batch
    channel: int
    downlink: Downlink
    lead: int  # where in the span the owned part starts
    end: int  # and where it ends


class Claim(NamedTuple):
    """A packet that a frame gave. One across a cut, or of a channel nearby, may also hold it."""

    frame: tuple[int, int, float]  # its channel, first sample and offset
    end_sample: float  # in the stream
    end_s: float  # which tells one run's samples from another's

    def repeats(self, other: "Claim", margin: float) -> bool:
        return (
            self.frame != other.frame
            and abs(self.end_sample - other.end_sample) <= 2 * margin
            and abs(self.end_s - other.end_s) < 1
        )


def _job(batch: Batch, index: int) -> Job | None:
    frame = batch.frames[index]
    at, lead, count = (int(frame[name]) for name in ("soft_at", "span_lead", "span_count"))
    if not lead < count - TAIL or count > MAX_SPAN:
        return None
    text = batch.soft[at : at + int(frame["soft_count"])].tobytes()
    try:
        downlink = msgspec.json.decode(text, type=Downlink)
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
        return None
    return Job(index, int(frame["channel"]), downlink, lead, count - TAIL)


def _span(batch: Batch, index: int) -> Span:
    samples, offset_hz = batch.samples(index), float(batch.frames[index]["offset_hz"])
    if batch.signal.audio:
        return Span(np.ascontiguousarray(samples.real), 0.0)
    return Span(samples, offset_hz if abs(offset_hz) < RATE_HZ / 2 else 0.0)


def _bounded(time: float) -> int:
    return max(-MAX_TIME, min(round(time), MAX_TIME))


class Decoder:
    """`executor` runs `threads` - 1 of the threads. Frames carry all that `settings` could say."""

    def __init__(
        self,
        signal: Signal,
        effort: str,
        executor: Executor | None = None,
        threads: int = 1,
        settings: object = None,
    ) -> None:
        self.effort, self._executor, self._threads = effort, executor, threads
        self._claims: dict[int, list[Claim]] = {}  # by the hash of the bytes, the latest last
        self._memory = ModeMemory()
        self._warm = False

    def decode(self, batch: Batch) -> Decoded:
        """A frame with no samples, as a node gives while it starts, loads every kernel."""
        if not self._warm and not batch.frames["span_count"].all():
            self._warm = True
            receiver.warm_up(batch.signal.audio)
        jobs = [job for index in range(len(batch)) if (job := _job(batch, index))]
        rows = [
            self._row(batch.frames[job.frame], job, reception)
            for job, receptions in zip(jobs, self._receive(batch, jobs), strict=True)
            for reception in receptions
            if self._claim(batch.frames[job.frame], job, reception)
        ]
        messages = np.zeros(len(rows), MESSAGE)
        for message, row in zip(messages, rows, strict=True):
            for name, value in row.items():
                message[name] = value
        messages = messages[np.argsort(messages["captured_ns"], kind="stable")]
        return Decoded(messages)

    def _receive(self, batch: Batch, jobs: list[Job]) -> list[list[Reception]]:
        """The result is that of one frame after another, whatever the threads and the batches.

        Threads work ahead with the modes known so far. Where a frame adds one, which is seldom,
        the later frames that were searched without it are received again.
        """
        found: list[list[Reception]] = []
        while len(found) < len(jobs):
            ahead = jobs[len(found) :][: 1 + FRAMES_AHEAD * (self._threads - 1)]
            modes = [self._modes(job) for job in ahead]
            results = self._receive_together(batch, ahead, modes)
            for job, used, receptions in zip(ahead, modes, results, strict=True):
                if used != self._modes(job):
                    break
                found.append(receptions)
                if not job.downlink.modes:
                    name = None if job.downlink.name == UNKNOWN.name else word(job.downlink.name)
                    self._memory.add(job.channel, name, (r.packet.mode for r in receptions))
        return found

    def _modes(self, job: Job) -> tuple[Mode, ...]:
        return job.downlink.modes or self._memory.known(job.channel)

    def _receive_together(
        self, batch: Batch, jobs: list[Job], modes: list[tuple[Mode, ...]]
    ) -> list[list[Reception]]:
        effort = self.effort
        found: list[list[Reception]] = [[] for _ in jobs]

        def receive_chunk(chunk: slice, _: None) -> None:
            for n in range(len(jobs))[chunk]:
                receive = receiver.receive if jobs[n].downlink.modes else search
                found[n] = receive(_span(batch, jobs[n].frame), modes[n], effort)

        parallel_for(
            receive_chunk, len(jobs), [None] * self._threads, self._executor,
            min_per_thread=1, min_chunk=1,
        )  # fmt: skip
        return found

    def _claim(self, frame: Array, job: Job, reception: Reception) -> bool:
        """Whether the packet is this frame's. One that two frames hold is the first claimant's."""
        end, margin = reception.end_sample, CUT_SYMBOLS * RATE_HZ / reception.packet.mode.baud
        if not job.lead - margin <= end < job.end + margin:
            return False
        sample, after = int(frame["sample"]), end - job.lead
        end_s = int(frame["captured_ns"]) / 1e9 + after / RATE_HZ
        claim = Claim((job.channel, sample, float(frame["offset_hz"])), sample + after, end_s)
        key = hash(reception.packet.data)
        if any(claim.repeats(other, margin) for other in self._claims.get(key, ())):
            return False
        self._claims[key] = [*self._claims.pop(key, ()), claim][-REMEMBERED_REPEATS:]
        if len(self._claims) > REMEMBERED_PACKETS:
            del self._claims[next(iter(self._claims))]
        return True

    @staticmethod
    def _row(frame: Array, job: Job, reception: Reception) -> dict[str, object]:
        packet, after = reception.packet, reception.first_sample - job.lead
        offset_hz, snr_db = (v if math.isfinite(v) else math.nan for v in reception.quality)
        name = job.downlink.sender_of(packet.mode)
        return {
            "frame": job.frame,
            "clock": _bounded((int(frame["sample"]) + after) * (CLOCK_HZ / RATE_HZ)),
            "captured_ns": _bounded(int(frame["captured_ns"]) + round(after * 1e9 / RATE_HZ)),
            "snr_db": snr_db,
            "level": frame["level"],
            "target": target_key(name),
            "corrected": packet.corrected_bits,
            "channel": job.channel,
            "length": len(packet.data),
            "payload": packet.data,
            "offset_hz": offset_hz + job.downlink.tuned_hz,
            "name": word(name),
            "mode": packet.mode,
            "frequency_hz": job.downlink.frequency_hz,
        }
