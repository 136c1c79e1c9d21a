"""Encode and check batches as bytes, for the link and the spill. See docs/reference/formats.md."""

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
MAX_BODY_BYTES = 16 << 20  # of one frame's soft bits and samples
MAX_BINS = 1024  # in a spectrum
MAX_NAMES = 64  # target names in a header
MAX_SPANS = 64  # gaps in a header, and separately its spans of listening time

# These limits are far beyond any radio, and low enough that no sum of such values overflows.
Produced = Annotated[int, msgspec.Meta(ge=0, le=2**44)]
MAX_BLIND_SAMPLES, MAX_BLIND_S = 2**49, 1e9
MAX_SAMPLE_INDEX, MAX_SNR_DB, MAX_LEVEL, MAX_OFFSET_HZ = 1 << 60, 1000, 1e12, 1e10
LATEST_NS = 2**62 - 10**12  # so that the edges of a time's bucket are valid times too

# Frames in a stored spill may be of version 1, which had no frequency and two 16-bit counts.
_NARROW = {"soft_count": "<u2", "span_lead": "<u2"}
_FRAME_V1 = np.dtype(
    [(n, _NARROW.get(n, FRAME[n])) for n in FRAME.names or () if n != "offset_hz"], align=True
)
_FRAME_BY_VERSION = {1: _FRAME_V1, VERSION: FRAME}

NO_FAULT, BAD_SEQ, BAD_SOFT_BITS, BAD_SPAN, BAD_VALUE = range(5)
FAULT_TEXTS = {
    BAD_SEQ: "the frames' sequence numbers do not rise within the header's range",
    BAD_SOFT_BITS: "a frame's soft bits lie outside the batch",
    BAD_SPAN: "a frame's span lies outside the batch, or is too long",
    BAD_VALUE: "a frame's class, time, level, chance, frequency or SNR is out of range",
}


class BadBatchError(ValueError):
    """The bytes are not a batch that kernels may safely read."""


class Spectrum(msgspec.Struct, frozen=True, kw_only=True):
    """A power spectrum, in which bin k of n is at `centre_hz + (k / n - 1 / 2) * rate_hz`.

    A bin's level is that of white noise of the same density, over the whole sample rate.
    """

    centre_hz: float
    rate_hz: Annotated[float, msgspec.Meta(gt=0)]
    mean_dbfs: Annotated[list[Decibels], msgspec.Meta(max_length=MAX_BINS)]
    # The mean over the quieter half of the time, which omits short bursts and keeps carriers.
    quiet_dbfs: Annotated[list[Decibels], msgspec.Meta(max_length=MAX_BINS)]


class Header(msgspec.Struct, kw_only=True):
    """A batch's header, which accounts for each sequence number from `first_seq` to `produced`.

    Each of those numbers is either a frame in the batch or is counted in one of `gaps`.
    """

    signal: Signal
    dsp_id: Word = msgspec.field(name="run")  # the random id of the DSP stage's process
    number: Count = 0  # of the batch, from 0 in each process
    first_seq: Count = 0
    produced: Produced
    gaps: Annotated[list[Gap], msgspec.Meta(max_length=MAX_SPANS)] = []
    # The capture times of the samples that were searched. An outside program may leave them out.
    listened: (
        Annotated[list[tuple[Nanoseconds, Nanoseconds]], msgspec.Meta(max_length=MAX_SPANS)] | None
    ) = None
    names: Annotated[list[Word], msgspec.Meta(max_length=MAX_NAMES)] = []  # of the frames' targets
    waited_ns: Count = 0  # the batch's time in the DSP stage's buffer
    radio: Radio | None = None  # sent about once a second
    cpu_ns: Count | None = None  # the DSP stage's total CPU time, sent with `radio`
    spectrum: Spectrum | None = None  # sent only while the decoder asks for spectra
    effort: EffortName | None = None  # of the search for the frames, if it is not the grant's
    # The block was a requested sample: searched at the ceiling, and not throttled.
    is_sample: bool = msgspec.field(name="sample", default=False)
    lag_s: Amount = 0.0  # the time for which the samples waited for the DSP stage
    last: bool = False  # the source has ended


_read_header = msgspec.json.Decoder(Header).decode


def encode(header: Header, batch: Batch) -> bytes:
    text, frames = msgspec.json.encode(header), batch.frames.view(np.uint8)
    prefix = PREFIX.pack(MAGIC, VERSION, len(text), len(batch), len(batch.soft), len(batch.raw))
    return b"".join((prefix, text, frames.data, batch.soft.data, batch.raw.data))


@kernel
def first_fault(
    frames: Array, first_seq: int, end_seq: int, soft: int, samples: int, sample_bytes: int
) -> int:
    """Return the first fault in the frames, given the batch's counts of soft bits and samples."""
    for n in range(len(frames)):
        frame = frames[n]
        if not first_seq <= frame.seq < end_seq:
            return BAD_SEQ
        first_seq = frame.seq + 1
        if np.int64(frame.soft_at) + frame.soft_count > soft:
            return BAD_SOFT_BITS
        body_bytes = np.int64(frame.span_count) * sample_bytes + frame.soft_count
        if np.int64(frame.span_at) + frame.span_count > samples or body_bytes > MAX_BODY_BYTES:
            return BAD_SPAN
        valid = (
            0 <= frame.sample < MAX_SAMPLE_INDEX
            and 0 <= frame.fraction < 1
            and -LATEST_NS <= frame.captured_ns <= LATEST_NS
            and 0 <= frame.chance <= 1
            and abs(frame.snr_db) < MAX_SNR_DB
            and 0 <= frame.level < MAX_LEVEL
            and abs(frame.offset_hz) <= MAX_OFFSET_HZ
            and frame.frame_class <= FrameClass.OTHER
        )
        if not valid:
            return BAD_VALUE
    return NO_FAULT


def _upgraded(frames: Array) -> Array:
    """Return frames of any version in today's layout."""
    if frames.dtype == FRAME:
        return frames
    upgraded = np.zeros(len(frames), FRAME)
    for name in frames.dtype.names or ():
        upgraded[name] = frames[name]
    return upgraded


def decode(data: bytes | memoryview) -> tuple[Header, Batch]:
    """Check a batch of any version that a spill may hold, and copy it into aligned arrays."""
    if not PREFIX.size <= len(data) <= MAX_BATCH_BYTES:
        raise BadBatchError(f"the batch's size, {len(data)} bytes, is out of range")
    magic, version, text_bytes, count, soft_bytes, raw_bytes = PREFIX.unpack_from(data)
    if magic != MAGIC:
        raise BadBatchError(f"the data does not start with {MAGIC.decode()}")
    if version not in _FRAME_BY_VERSION:
        raise BadBatchError(f"the batch is of version {version}, and the newest known is {VERSION}")
    frame_type, frames_at = _FRAME_BY_VERSION[version], PREFIX.size + text_bytes
    soft_at = frames_at + count * frame_type.itemsize
    if text_bytes > MAX_HEADER_BYTES or soft_at + soft_bytes + raw_bytes != len(data):
        raise BadBatchError("the sizes of the batch's parts do not add up")
    try:
        header = _read_header(data[PREFIX.size : frames_at])
    except (ValueError, RecursionError) as error:
        raise BadBatchError(f"the header is invalid: {error}") from None

    whole = np.frombuffer(data, np.uint8)
    frames = _upgraded(whole[frames_at:soft_at].copy().view(frame_type))
    size = header.signal.sample_format.sample_bytes
    fault = first_fault(
        frames, header.first_seq, header.produced, soft_bytes, raw_bytes // size, size
    )
    if fault != NO_FAULT:
        raise BadBatchError(FAULT_TEXTS[fault])
    soft = whole[soft_at : soft_at + soft_bytes].copy().view(np.int8)
    return header, Batch(header.signal, frames, soft, whole[soft_at + soft_bytes :].copy())


def decode_from_link(data: bytes | memoryview) -> tuple[Header, Batch]:
    """Decode a batch from the link, which carries only the current version."""
    if len(data) >= PREFIX.size and PREFIX.unpack_from(data)[:2] == (MAGIC, 1):
        raise BadBatchError(
            f"the batch is of version 1, and the link takes only version {VERSION}; "
            "upgrade the program that sends it"
        )
    return decode(data)


def _is_valid_span(span: Span) -> bool:
    return -LATEST_NS <= span.from_ns < span.to_ns <= LATEST_NS and span.seconds <= MAX_BLIND_S


def _is_valid_gap(gap: Gap) -> bool:
    if gap.blind_seconds > MAX_BLIND_S or not _is_valid_span(gap.span):
        return False
    if gap.kind == "frames":
        named = gap.policy in list(Reason) and gap.frame_class in [c.label for c in FrameClass]
        return named and max(sum(gap.by_snr), gap.estimated_messages_lost - 1) <= gap.count
    within = gap.count <= MAX_BLIND_SAMPLES
    return gap.kind == "blind" and within and not (gap.by_snr or gap.estimated_messages_lost)


def check_accounts(header: Header, batch: Batch) -> None:
    """Refuse a batch from the link whose frames and gaps do not cover its sequence numbers."""
    if not all(map(_is_valid_gap, header.gaps)):
        raise BadBatchError("a gap's reason, class or figures are impossible")
    if not all(_is_valid_span(Span(*span)) for span in header.listened or ()):
        raise BadBatchError("a span of listening time is impossible")
    given_up = np.count_nonzero(batch.frames["flags"] & GIVEN_UP)
    sent, in_gaps = len(batch) - given_up, sum(g.count for g in header.gaps if g.kind == "frames")
    if given_up > in_gaps or sent + in_gaps != header.produced - header.first_seq:
        raise BadBatchError("the frames and gaps do not add up to the count in the header")
