"""Gap records, which say what was lost, when and why, and the bounded types of their fields."""

from typing import Annotated, Any, Literal

import msgspec

from coherer_core.buckets import Span

MAX_COUNT = 2**53  # JSON carries integers exactly up to here, so sums saturate here.
MAX_AMOUNT = 1e18

Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_COUNT)]
Nanoseconds = Annotated[int, msgspec.Meta(ge=-(2**62), le=2**62)]
Amount = Annotated[float, msgspec.Meta(ge=0, le=MAX_AMOUNT)]
PRINTABLE = r"^[^\x00-\x1f\x7f]*\Z"
Word = Annotated[str, msgspec.Meta(max_length=64, pattern=PRINTABLE)]
Sentence = Annotated[str, msgspec.Meta(max_length=400, pattern=PRINTABLE)]
Decibels = Annotated[float, msgspec.Meta(ge=-1000, le=1000)]

SNR_BAND_DB = 3
SNR_BANDS = 8  # The first band holds everything below 3 dB, and the last everything from 21 dB.


def to_sentence(text: str) -> str:
    """Shorten text and blank its unprintable characters, so that it is a valid Sentence."""
    return "".join(letter if letter.isprintable() else " " for letter in text[:400])


def to_word(text: str) -> str:
    """Shorten and strip text and blank its unprintable characters, so that it is a valid Word."""
    return to_sentence(text.strip()[:64]).strip()


def saturating_add(a: Any, b: Any) -> Any:
    """Add two Counts or two Amounts, saturating at the limit of their type."""
    return min(a + b, MAX_COUNT if isinstance(a + b, int) else MAX_AMOUNT)


class Gap(msgspec.Struct, kw_only=True, rename={"frame_class": "class", "dsp_id": "run"}):
    """One loss: of frames, of listening time, or of records in the outbox."""

    kind: Literal["frames", "blind", "outbox"] = "frames"
    count: Count  # frames, samples of blind time, or items of the outbox
    from_ns: Nanoseconds  # capture times
    to_ns: Nanoseconds
    policy: Word  # the policy or other reason that caused the loss
    frame_class: Word = ""  # the frames' class, or the outbox's partition
    dsp_id: Word = ""  # the DSP process that numbered the frames
    first_seq: Count = 0
    last_seq: Count = 0
    snr_min_db: Decibels = 0.0
    snr_max_db: Decibels = 0.0
    by_snr: Annotated[list[Count], msgspec.Meta(max_length=SNR_BANDS)] = []  # frames in each band
    estimated_messages_lost: Amount = 0.0
    loss_variance: Amount | None = None  # the estimate's variance, if that was measured
    blind_seconds: Amount = 0.0
    resolution_s: Amount = 0.0  # the resolution of the records that the outbox kept; 0 if none
    mission: Word = ""
    approximate: bool = False  # The times are inexact, or the counts are a share of a longer gap.

    @property
    def span(self) -> Span:
        """The time that the gap covers.

        Blind time ends at `to_ns`. In any other gap, `to_ns` is the time of the last item lost.
        """
        return Span(self.from_ns, max(self.to_ns + (self.kind != "blind"), self.from_ns + 1))

    @property
    def is_all_blind(self) -> bool:
        """Whether the whole span is blind, to within 1%, so that a share of the gap is exact."""
        return self.kind == "blind" and abs(self.blind_seconds / self.span.seconds - 1) < 0.01

    @property
    def cause_key(self) -> tuple[object, ...]:
        """A key that is equal for gaps that may be merged, at some cost in precision."""
        measured = self.loss_variance is not None
        return self.kind, self.policy, self.frame_class, self.resolution_s, self.mission, measured

    @property
    def exact_key(self) -> tuple[object, ...]:
        """A key that is equal for gaps that may be merged with no loss of precision."""
        return *self.cause_key, self.dsp_id, self.span.whole_buckets()

    def merged(self, other: "Gap") -> "Gap":
        """Return one gap that covers this gap and another of the same cause."""
        bands = [self.by_snr + [0] * SNR_BANDS, other.by_snr + [0] * SNR_BANDS]
        variances = self.loss_variance, other.loss_variance
        return msgspec.structs.replace(
            self,
            from_ns=min(self.from_ns, other.from_ns),
            to_ns=max(self.to_ns, other.to_ns),
            dsp_id=self.dsp_id if self.dsp_id == other.dsp_id else "",
            first_seq=min(self.first_seq, other.first_seq),
            last_seq=max(self.last_seq, other.last_seq),
            snr_min_db=min(self.snr_min_db, other.snr_min_db),
            snr_max_db=max(self.snr_max_db, other.snr_max_db),
            by_snr=list(map(saturating_add, *bands))[: max(len(self.by_snr), len(other.by_snr))],
            approximate=self.approximate or other.approximate,
            loss_variance=None if None in variances else saturating_add(*variances),
            **{
                name: saturating_add(getattr(self, name), getattr(other, name))
                for name in ("count", "estimated_messages_lost", "blind_seconds")
            },
        )

    def part(self, within: Span) -> "Gap | None":
        """Return the gap's share of a span, or None if they do not overlap."""
        whole = self.span
        part = whole.overlap(within)
        if part is None or part == whole:
            return part and self
        by_snr = [whole.share(count, part) for count in self.by_snr]
        count = sum(by_snr) + whole.share(max(self.count - sum(self.by_snr), 0), part)
        share = count / self.count if self.count else part.seconds / whole.seconds
        return msgspec.structs.replace(
            self,
            count=count,
            from_ns=part.from_ns,
            to_ns=part.to_ns - (self.kind != "blind"),
            by_snr=by_snr,
            estimated_messages_lost=self.estimated_messages_lost * share,
            loss_variance=self.loss_variance and self.loss_variance * share,
            blind_seconds=self.blind_seconds * part.seconds / whole.seconds,
            approximate=self.approximate or not self.is_all_blind,
        )

    def pieces(self) -> list["Gap"]:
        """Cut blind time at the edges of buckets. Gaps of frames are already made by bucket."""
        if self.kind != "blind":
            return [self]
        parts = filter(None, map(self.part, self.span.pieces()))
        return [msgspec.structs.replace(part, approximate=self.approximate) for part in parts]


def merge_into(gaps: dict[tuple[object, ...], Gap], gap: Gap, key: Any = None) -> None:
    """Merge a gap into the entry at `key`, which is by default the gap's own key."""
    key = key or gap.exact_key
    gaps[key] = gaps[key].merged(gap) if key in gaps else gap
