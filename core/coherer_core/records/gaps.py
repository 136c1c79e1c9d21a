"""Gap records: what was lost, when, and why."""

from typing import Annotated, Any, Literal

import msgspec

from coherer_core.buckets import Span

MAX_COUNT = 2**53  # that JSON carries exactly. A sum stops there.
MAX_AMOUNT = 1e18

Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_COUNT)]
Nanoseconds = Annotated[int, msgspec.Meta(ge=-(2**62), le=2**62)]
Amount = Annotated[float, msgspec.Meta(ge=0, le=MAX_AMOUNT)]
PRINTABLE = r"^[^\x00-\x1f\x7f]*\Z"
Word = Annotated[str, msgspec.Meta(max_length=64, pattern=PRINTABLE)]
Sentence = Annotated[str, msgspec.Meta(max_length=400, pattern=PRINTABLE)]
Decibels = Annotated[float, msgspec.Meta(ge=-1000, le=1000)]

SNR_BAND_DB = 3
SNR_BANDS = 8  # the first takes all below 3 dB, and the last all from 21 dB


def sentence(text: str) -> str:
    """Any text, made fit to be a Sentence."""
    return "".join(letter if letter.isprintable() else " " for letter in text[:400])


def word(text: str) -> str:
    """Any text, made fit to be a Word."""
    return sentence(text.strip()[:64]).strip()


def added(a: Any, b: Any) -> Any:
    """The sum of two counts or amounts, which is still one."""
    return min(a + b, MAX_COUNT if isinstance(a + b, int) else MAX_AMOUNT)


class Gap(msgspec.Struct, kw_only=True, rename={"frame_class": "class"}):
    kind: Literal["frames", "blind", "outbox"] = "frames"
    count: Count  # frames, samples of blind time, or items of the outbox
    from_ns: Nanoseconds  # capture times
    to_ns: Nanoseconds
    policy: Word  # or other reason
    frame_class: Word = ""  # or the outbox's partition
    run: Word = ""
    first_seq: Count = 0
    last_seq: Count = 0
    snr_min_db: Decibels = 0.0
    snr_max_db: Decibels = 0.0
    by_snr: Annotated[list[Count], msgspec.Meta(max_length=SNR_BANDS)] = []
    estimated_messages_lost: Amount = 0.0
    loss_variance: Amount | None = None  # of that estimate. None if it was not measured.
    blind_seconds: Amount = 0.0
    resolution_s: Amount = 0.0  # of what the outbox has left there; 0 if nothing
    mission: Word = ""
    approximate: bool = False  # its times, or the share of a longer record that it holds

    @property
    def span(self) -> Span:
        """Blind time ends at `to_ns`. In any other gap, that is the time of the last thing lost."""
        return Span(self.from_ns, max(self.to_ns + (self.kind != "blind"), self.from_ns + 1))

    @property
    def even(self) -> bool:
        """Whether it is blind throughout, so that a share of it is exact."""
        return self.kind == "blind" and abs(self.blind_seconds / self.span.seconds - 1) < 0.01

    @property
    def cause(self) -> tuple[object, ...]:
        """Gaps with the same cause can be merged."""
        measured = self.loss_variance is not None
        return self.kind, self.policy, self.frame_class, self.resolution_s, self.mission, measured

    @property
    def key(self) -> tuple[object, ...]:
        """Gaps with the same key can be merged, and stay as exact as they are."""
        return *self.cause, self.run, self.span.widened()

    def merged(self, other: "Gap") -> "Gap":
        bands = [self.by_snr + [0] * SNR_BANDS, other.by_snr + [0] * SNR_BANDS]
        variances = self.loss_variance, other.loss_variance
        return msgspec.structs.replace(
            self,
            from_ns=min(self.from_ns, other.from_ns),
            to_ns=max(self.to_ns, other.to_ns),
            run=self.run if self.run == other.run else "",
            first_seq=min(self.first_seq, other.first_seq),
            last_seq=max(self.last_seq, other.last_seq),
            snr_min_db=min(self.snr_min_db, other.snr_min_db),
            snr_max_db=max(self.snr_max_db, other.snr_max_db),
            by_snr=list(map(added, *bands))[: max(len(self.by_snr), len(other.by_snr))],
            approximate=self.approximate or other.approximate,
            loss_variance=None if None in variances else added(*variances),
            **{
                name: added(getattr(self, name), getattr(other, name))
                for name in ("count", "estimated_messages_lost", "blind_seconds")
            },
        )

    def part(self, within: Span) -> "Gap | None":
        """Its share of a span, if it has one."""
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
            approximate=self.approximate or not self.even,
        )

    def pieces(self) -> list["Gap"]:
        """Blind time cut at the edges of buckets. Frames are sorted into buckets as they go."""
        if self.kind != "blind":
            return [self]
        parts = filter(None, map(self.part, self.span.pieces()))
        return [msgspec.structs.replace(part, approximate=self.approximate) for part in parts]


def merge_into(gaps: dict[tuple[object, ...], Gap], gap: Gap, key: Any = None) -> None:
    key = key or gap.key
    gaps[key] = gaps[key].merged(gap) if key in gaps else gap
