"""Decode batches of satellites' frames, on as many threads as are free."""

import math
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from typing import NamedTuple

import msgspec
import numpy as np

from coherer_core.frames.batch import Batch
from coherer_core.frames.signal import Signal
from coherer_core.kernels import Array
from coherer_core.records.gaps import to_word
from coherer_core.records.targets import target_key
from coherer_decoder.messages import CLOCK_HZ, Decoded, message_type
from coherer_decoder.parallel import parallel_for
from coherer_decoder.satellite import receiver
from coherer_decoder.satellite.framings.long_packets import Joiner, Piece, find_pieces
from coherer_decoder.satellite.identification.memory import ModeMemory
from coherer_decoder.satellite.identification.search import search
from coherer_decoder.satellite.identification.stitching import Patch, Stitcher, best_patches
from coherer_decoder.satellite.second_look import second_look
from coherer_decoder.satellite.symbols import Reception, Span, Symbols
from coherer_decoder.satellite.transports import Unpacker
from coherer_dsp.satellite.cutting import needs_stitching
from coherer_dsp.satellite.downlink import (
    MAX_SPAN_SAMPLES,
    RATE_HZ,
    TAIL_SAMPLES,
    UNKNOWN,
    Band,
    Downlink,
    Mode,
)

MESSAGE = message_type(
    None, ("offset_hz", "f4"), ("name", "O"), ("mode", "O"), ("frequency_hz", "f8"),
    ("symbols", "f4"),  # the length on the air
    ("csp", "O"),  # the `CspLayout` that SatYAML states, if any
    ("link_frames", "O"),  # the `LinkFrame`s that carried the packet, if it came from a transport
)  # fmt: skip
# A packet that ends within this many symbols of a cut is accepted from the frame on either side,
# since the two may disagree on its end. The second copy is then dropped as a duplicate.
CUT_SYMBOLS = 8
REMEMBERED_PACKETS = 8192  # A packet's duplicate may come from the spill, much later.
REMEMBERED_REPEATS = 16  # A beacon repeats the same bytes, so each packet has several deliveries.
# The frames that each extra thread decodes ahead. More keep the threads busier, and waste more work
# when a new mode is found.
FRAMES_AHEAD = 8
MAX_TIME = 1 << 62  # A damaged clock or capture time is limited to this, so that it fits an int64.


class Job(NamedTuple):
    """A frame whose header and downlink are valid."""

    frame: int  # its index in the batch
    channel: int
    downlink: Downlink
    lead: int  # where in the span the owned part starts, in samples at RATE_HZ
    end: int  # where it ends


class Heard(NamedTuple):
    """A frame's whole packets, and its pieces of longer ones."""

    receptions: list[Reception]
    pieces: list[Piece]
    patches: Sequence[Patch] = ()


class Delivery(NamedTuple):
    """A packet that was delivered. The frame across a cut, or a nearby channel's, may repeat it."""

    frame: tuple[int, int, float, int]  # the frame's channel, first sample, offset and number
    end_sample: float  # in the stream
    end_s: float  # Sample numbers restart with the DSP stage, and the capture time does not.

    def duplicates(self, other: "Delivery", margin: float) -> bool:
        return (
            self.frame != other.frame
            and abs(self.end_sample - other.end_sample) <= 2 * margin
            and abs(self.end_s - other.end_s) < 1
        )


def _job(batch: Batch, index: int) -> Job | None:
    """Return the job for a frame, or None if the frame is damaged, too long or owns no samples."""
    frame = batch.frames[index]
    at, lead, count = (int(frame[name]) for name in ("soft_at", "span_lead", "span_count"))
    if not lead < count - TAIL_SAMPLES or count > MAX_SPAN_SAMPLES:
        return None
    text = batch.soft[at : at + int(frame["soft_count"])].tobytes()
    try:
        downlink = msgspec.json.decode(text, type=Downlink)
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
        return None
    lead, end = lead // downlink.oversampling, (count - TAIL_SAMPLES) // downlink.oversampling
    return Job(index, int(frame["channel"]), downlink, lead, end)


def _jobs(batch: Batch) -> list[Job]:
    return [job for index in range(len(batch)) if (job := _job(batch, index))]


def _span(batch: Batch, job: Job) -> Span:
    samples, offset_hz = batch.samples(job.frame), float(batch.frames[job.frame]["offset_hz"])
    rate_hz = RATE_HZ * job.downlink.oversampling
    if batch.signal.audio:
        return Span(np.ascontiguousarray(samples.real), 0.0, rate_hz)
    return Span(samples, offset_hz if abs(offset_hz) < RATE_HZ / 2 else 0.0, rate_hz)


def _receive(span: Span, job: Job, modes: tuple[Mode, ...], effort: str) -> Heard:
    """Receive a frame. If its downlink lists no mode, the search tries `modes` first."""
    pieces: list[Piece] = []
    attempts: list[tuple[Symbols, Mode]] = []
    framings = {mode.framing for mode in job.downlink.modes}

    def keep_pieces(symbols: Symbols, waveform: Mode) -> None:
        found = find_pieces(symbols, waveform)
        pieces.extend(p for p in found if not framings or p.mode.framing in framings)
        if not framings:
            attempts.append((symbols, waveform))

    span = span._replace(on_symbols=keep_pieces, layouts=job.downlink.layouts)
    may_search = not job.downlink.modes
    found = (search if may_search else receiver.receive)(span, modes, effort)
    receptions = second_look(span, found, modes, may_search, effort)
    is_explained = any(not needs_stitching(r.packet.mode) for r in receptions)
    return Heard(receptions, pieces, () if is_explained else best_patches(attempts))


def _clamp_time(time: float) -> int:
    return max(-MAX_TIME, min(round(time), MAX_TIME))


class Decoder:
    """Decodes satellites' frames. Each frame carries its downlink.

    `settings` gives the satellites' transports. `executor` runs all but one of the `threads`.
    """

    holds_gil = True

    def __init__(
        self,
        signal: Signal,
        effort: str,
        executor: Executor | None = None,
        threads: int = 1,
        settings: Band | None = None,
    ) -> None:
        self.effort, self._executor, self._threads = effort, executor, threads
        # Keyed by the CRC of the packet's bytes, with the most recent key last.
        self._deliveries: dict[int, list[Delivery]] = {}
        self._memory, self._joiner, self._stitcher = ModeMemory(), Joiner(), Stitcher()
        self._unpacker = Unpacker(settings.satellites if settings else {})
        self._is_warm = False

    def decode(self, batch: Batch) -> Decoded:
        """Return the batch's messages, in order of capture.

        A starting node passes a frame with no samples, which loads every kernel.
        """
        if not self._is_warm and not batch.frames["span_count"].all():
            self._is_warm = True
            receiver.warm_up(batch.signal.audio)
        jobs = _jobs(batch)
        return self._decoded(batch, jobs, self._receive_all(batch, jobs))

    def begin(self, batch: Batch, executor: Executor) -> Callable[[], Decoded]:
        """Hand each frame to the executor, and return the function that gives the messages.

        The frames are received with the modes known so far. If an earlier frame then adds a mode,
        they are received again, so the messages are always those of `decode`.
        """

        def submit(job: Job) -> tuple[tuple[Mode, ...], Future[Heard]]:
            modes = self._modes(job)
            return modes, executor.submit(_receive, _span(batch, job), job, modes, self.effort)

        def finish() -> Decoded:
            found: list[list[Reception]] = []
            for n, job in enumerate(jobs):
                if begun[n][0] != self._modes(job):
                    stale = [m for m in range(n, len(jobs)) if begun[m][0] != self._modes(jobs[m])]
                    for m in stale:
                        begun[m][1].cancel()
                        begun[m] = submit(jobs[m])
                found.append(self._conclude(batch, job, begun[n][1].result()))
            return self._decoded(batch, jobs, found)

        jobs = _jobs(batch)
        begun = [submit(job) for job in jobs]
        return finish

    def _decoded(self, batch: Batch, jobs: list[Job], found: list[list[Reception]]) -> Decoded:
        rows = [
            self._message_fields(batch.frames[job.frame], job, reception)
            for job, receptions in zip(jobs, found, strict=True)
            for reception in receptions
            if self._deliver(batch.frames[job.frame], job, reception)
        ]
        messages = np.zeros(len(rows), MESSAGE)
        for message, row in zip(messages, rows, strict=True):
            for name, value in row.items():
                message[name] = value
        messages = messages[np.argsort(messages["captured_ns"], kind="stable")]
        return Decoded(self._unpacker.unpack(messages))

    def _receive_all(self, batch: Batch, jobs: list[Job]) -> list[list[Reception]]:
        """Return each frame's packets, exactly as if the frames were decoded one after another.

        Threads work ahead with the modes known so far. In the rare case that a frame adds a mode,
        the later frames that were searched without that mode are decoded again.
        """
        found: list[list[Reception]] = []
        while len(found) < len(jobs):
            ahead = jobs[len(found) :][: 1 + FRAMES_AHEAD * (self._threads - 1)]
            modes = [self._modes(job) for job in ahead]
            results = self._receive_together(batch, ahead, modes)
            for job, used, heard in zip(ahead, modes, results, strict=True):
                if used != self._modes(job):
                    break
                found.append(self._conclude(batch, job, heard))
        return found

    def _conclude(self, batch: Batch, job: Job, heard: Heard) -> list[Reception]:
        """Return a frame's packets with those that it completes, and remember their modes."""
        first_sample = int(batch.frames[job.frame]["sample"]) - job.lead
        joined = self._joiner.add(job.channel, first_sample, heard.pieces, self.effort)
        receptions = receiver.distinct(joined + heard.receptions) if joined else heard.receptions
        if not job.downlink.modes:
            receptions = self._stitcher.add(
                job.channel, first_sample, heard.patches, receptions, self._modes(job), self.effort
            )
            name = None if job.downlink.name == UNKNOWN.name else to_word(job.downlink.name)
            self._memory.add(job.channel, name, (r.packet.mode for r in receptions))
        return receptions

    def _modes(self, job: Job) -> tuple[Mode, ...]:
        if job.downlink.modes:
            return job.downlink.modes
        # The middle of a long packet may show no baud rate.
        return self._memory.known(job.channel) or self._joiner.open_modes(job.channel)

    def _receive_together(
        self, batch: Batch, jobs: list[Job], modes: list[tuple[Mode, ...]]
    ) -> list[Heard]:
        effort = self.effort
        found = [Heard([], []) for _ in jobs]

        def receive_chunk(chunk: slice, _: None) -> None:
            for n in range(len(jobs))[chunk]:
                found[n] = _receive(_span(batch, jobs[n]), jobs[n], modes[n], effort)

        parallel_for(
            receive_chunk, len(jobs), [None] * self._threads, self._executor,
            min_per_thread=1, min_chunk=1,
        )  # fmt: skip
        return found

    def _deliver(self, frame: Array, job: Job, reception: Reception) -> bool:
        """Return whether this frame delivers the packet, and if so record the delivery.

        A packet that lies in two frames is delivered by the frame that is decoded first.
        """
        end, margin = reception.end_sample, CUT_SYMBOLS * RATE_HZ / reception.packet.mode.baud
        if not (reception.is_joined or job.lead - margin <= end < job.end + margin):
            return False
        sample, after = int(frame["sample"]), end - job.lead
        end_s = int(frame["captured_ns"]) / 1e9 + after / RATE_HZ
        identity = job.channel, sample, float(frame["offset_hz"]), int(frame["seq"])
        delivery = Delivery(identity, sample + after, end_s)
        key = zlib.crc32(reception.packet.data)
        if any(delivery.duplicates(other, margin) for other in self._deliveries.get(key, ())):
            return False
        self._deliveries[key] = [*self._deliveries.pop(key, ()), delivery][-REMEMBERED_REPEATS:]
        if len(self._deliveries) > REMEMBERED_PACKETS:
            del self._deliveries[next(iter(self._deliveries))]
        return True

    @staticmethod
    def _message_fields(frame: Array, job: Job, reception: Reception) -> dict[str, object]:
        packet, after = reception.packet, reception.first_sample - job.lead
        offset_hz, snr_db = (v if math.isfinite(v) else math.nan for v in reception.quality)
        name = job.downlink.satellite_name(packet.mode)
        return {
            "frame": job.frame,
            "clock": _clamp_time((int(frame["sample"]) + after) * (CLOCK_HZ / RATE_HZ)),
            "captured_ns": _clamp_time(int(frame["captured_ns"]) + round(after * 1e9 / RATE_HZ)),
            "snr_db": snr_db,
            "level": frame["level"],
            "target": target_key(name),
            "corrected": packet.corrected_bits,
            "channel": job.channel,
            "length": len(packet.data),
            "payload": packet.data,
            "offset_hz": offset_hz + job.downlink.tuned_hz,
            "name": to_word(name),
            "mode": packet.mode,
            "frequency_hz": job.downlink.frequency_hz,
            "symbols": (reception.end_sample - reception.first_sample) * packet.mode.baud / RATE_HZ,
        }
