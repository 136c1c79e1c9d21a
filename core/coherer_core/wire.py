"""A batch as bytes, for the link and the spill. docs/formats.md describes the layout."""

import struct
from typing import Annotated

import msgspec
import numpy as np

from coherer_core.buckets import Span
from coherer_core.efforts import EffortName
from coherer_core.frames.batch import Batch
from coherer_core.frames.header import FRAME, GIVEN_UP, FrameClass
from coherer_core.frames.signal import Signal
from coherer_core.kernels import Array, kernel
from coherer_core.records.gaps import Amount, Count, Decibels, Gap, Nanoseconds, Word
from coherer_core.records.reasons import Reason
from coherer_core.uplink.status import Radio

MAGIC = b"COHB"
VERSION = 2
PREFIX = struct.Struct("<4s5I")  # magic, version, then the sizes of the four parts

MAX_BATCH_BYTES = 64 << 20
MAX_HEADER_BYTES = 64 << 10
MAX_BODY_BYTES = 16 << 20  # of one frame: its soft bits and its span
MAX_BINS = 1024  # of a spectrum
MAX_NAMES = 64  # of a header
MAX_STRETCHES = 64  # of a header's gaps, and of its spans of listening
# Far beyond any radio, and far below what the ledger can store, so that no sum overflows.
Produced = Annotated[int, msgspec.Meta(ge=0, le=2**44)]
MAX_BLIND_SAMPLES, MAX_BLIND_S = 2**49, 1e9
LATEST_NS = 2**62 - 10**12  # so that the edges of its bucket are still a time

# Version 1 had no frequency, and two counts of 16 bits.
_NARROW = {"soft_count": "<u2", "span_lead": "<u2"}
FRAMES = {
    1: np.dtype(
        [(n, _NARROW.get(n, FRAME[n])) for n in FRAME.names or () if n != "offset_hz"], align=True
    ),
    VERSION: FRAME,
}

FAULTS = (
    "",
    "its sequence numbers do not rise within the header's range",
    "a frame's soft bits lie outside it",
    "a frame's span lies outside it, or is too long",
    "a frame's class, time, level, chance, frequency or SNR is out of range",
)


class BadBatchError(ValueError):
    """The bytes are not a batch that kernels may safely read."""


class Spectrum(msgspec.Struct, frozen=True, kw_only=True):
    """Bin k of n is at `centre_hz + (k / n - 1 / 2) * rate_hz`.

    A bin's level is that of white noise of the same density, over the whole sample rate.
    """

    centre_hz: float
    rate_hz: Annotated[float, msgspec.Meta(gt=0)]
    mean_dbfs: Annotated[list[Decibels], msgspec.Meta(max_length=MAX_BINS)]
    # Over the quieter half of the time, which leaves out short bursts and keeps steady carriers.
    quiet_dbfs: Annotated[list[Decibels], msgspec.Meta(max_length=MAX_BINS)]


class Header(msgspec.Struct, kw_only=True):
    """Each sequence number from `first_seq` up to `produced` is a frame or in a gap."""

    signal: Signal
    run: Word
    number: Count = 0  # of the batch in its run
    first_seq: Count = 0
    produced: Produced
    gaps: Annotated[list[Gap], msgspec.Meta(max_length=MAX_STRETCHES)] = []
    # The capture times of the samples that were searched. None from a stage that does not say.
    listened: (
        Annotated[list[tuple[Nanoseconds, Nanoseconds]], msgspec.Meta(max_length=MAX_STRETCHES)]
        | None
    ) = None
    names: Annotated[list[Word], msgspec.Meta(max_length=MAX_NAMES)] = []  # of its frames' targets
    waited_ns: Count = 0  # in the DSP stage's buffer
    radio: Radio | None = None  # about once a second
    cpu_ns: Count | None = None  # that the DSP stage has used in this run; it comes with `radio`
    spectrum: Spectrum | None = None  # only while the decoder asks for it
    effort: EffortName | None = None  # at which its frames were searched for, if not the grant's
    sample: bool = False  # it answers a request for one, so it is at the ceiling and not throttled
    lag_s: Amount = 0.0  # for which its samples waited for the stage
    last: bool = False  # the source has ended


_read_header = msgspec.json.Decoder(Header).decode


def _as_version(frames: Array, version: int) -> Array:
    if frames.dtype == FRAMES[version]:
        return frames
    converted = np.zeros(len(frames), FRAMES[version])
    for name in FRAMES[1].names or ():
        converted[name] = frames[name]
    return converted


def encode(header: Header, batch: Batch, version: int = VERSION) -> bytes:
    text, frames = msgspec.json.encode(header), _as_version(batch.frames, version)
    prefix = PREFIX.pack(MAGIC, version, len(text), len(batch), len(batch.soft), len(batch.raw))
    return b"".join((prefix, text, frames.view(np.uint8).data, batch.soft.data, batch.raw.data))


@kernel
def first_fault(
    frames: Array, first_seq: int, end_seq: int, soft: int, samples: int, sample_bytes: int
) -> int:
    for n in range(len(frames)):
        frame = frames[n]
        if not first_seq <= frame.seq < end_seq:
            return 1
        first_seq = frame.seq + 1
        if np.int64(frame.soft_at) + frame.soft_count > soft:
            return 2
        body_bytes = np.int64(frame.span_count) * sample_bytes + frame.soft_count
        if np.int64(frame.span_at) + frame.span_count > samples or body_bytes > MAX_BODY_BYTES:
            return 3
        placed = 0 <= frame.sample < 1 << 60 and 0 <= frame.fraction < 1
        placed = placed and -LATEST_NS <= frame.captured_ns <= LATEST_NS
        rated = 0 <= frame.chance <= 1 and abs(frame.snr_db) < 1000 and 0 <= frame.level < 1e12
        rated = rated and abs(frame.offset_hz) <= 1e10
        if not (placed and rated and frame.frame_class <= FrameClass.OTHER):
            return 4
    return 0


def decode(data: bytes | memoryview) -> tuple[Header, Batch]:
    """Check the bytes, and copy them into writable, aligned arrays."""
    if not PREFIX.size <= len(data) <= MAX_BATCH_BYTES:
        raise BadBatchError(f"its size, {len(data)} bytes, is out of range")
    magic, version, text_bytes, count, soft_bytes, raw_bytes = PREFIX.unpack_from(data)
    if magic != MAGIC:
        raise BadBatchError("it does not start as a batch does")
    if version not in FRAMES:
        raise BadBatchError(f"its format is version {version}, and this reads up to {VERSION}")
    frames_at = PREFIX.size + text_bytes
    soft_at = frames_at + count * FRAMES[version].itemsize
    if text_bytes > MAX_HEADER_BYTES or soft_at + soft_bytes + raw_bytes != len(data):
        raise BadBatchError("the sizes of its parts do not add up")
    try:
        header = _read_header(data[PREFIX.size : frames_at])
    except (ValueError, RecursionError) as error:
        raise BadBatchError(f"its header is wrong: {error}") from None

    whole = np.frombuffer(data, np.uint8)
    frames = _as_version(whole[frames_at:soft_at].copy().view(FRAMES[version]), VERSION)
    size = header.signal.sample_format.sample_bytes
    fault = first_fault(
        frames, header.first_seq, header.produced, soft_bytes, raw_bytes // size, size
    )
    if fault:
        raise BadBatchError(FAULTS[fault])
    soft = whole[soft_at : soft_at + soft_bytes].copy().view(np.int8)
    return header, Batch(header.signal, frames, soft, whole[soft_at + soft_bytes :].copy())


def _can_be(span: Span) -> bool:
    return -LATEST_NS <= span.from_ns < span.to_ns <= LATEST_NS and span.seconds <= MAX_BLIND_S


def _is_possible(gap: Gap) -> bool:
    if gap.blind_seconds > MAX_BLIND_S or not _can_be(gap.span):
        return False
    if gap.kind == "frames":
        named = gap.policy in list(Reason) and gap.frame_class in [c.label for c in FrameClass]
        return named and max(sum(gap.by_snr), gap.estimated_messages_lost - 1) <= gap.count
    within = gap.count <= MAX_BLIND_SAMPLES
    return gap.kind == "blind" and within and not (gap.by_snr or gap.estimated_messages_lost)


def check_accounts(header: Header, batch: Batch) -> None:
    """Refuse a batch from the link whose frames and gaps do not cover its sequence numbers."""
    if not all(map(_is_possible, header.gaps)):
        raise BadBatchError("a gap's reason, class or figures are impossible")
    if not all(_can_be(Span(*span)) for span in header.listened or ()):
        raise BadBatchError("a span of listening is impossible")
    given_up = np.count_nonzero(batch.frames["flags"] & GIVEN_UP)
    sent, held = len(batch) - given_up, sum(g.count for g in header.gaps if g.kind == "frames")
    if given_up > held or sent + held != header.produced - header.first_seq:
        raise BadBatchError("its frames and gaps do not add up to the count in its header")
