"""Gap records: what was lost, when, and why."""

from typing import Annotated, Literal

import msgspec

Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
Nanoseconds = Annotated[int, msgspec.Meta(ge=-(2**62), le=2**62)]
Amount = Annotated[float, msgspec.Meta(ge=0, le=1e18)]
PRINTABLE = r"^[^\x00-\x1f\x7f]*\Z"
Word = Annotated[str, msgspec.Meta(max_length=64, pattern=PRINTABLE)]
Sentence = Annotated[str, msgspec.Meta(max_length=400, pattern=PRINTABLE)]
Decibels = Annotated[float, msgspec.Meta(ge=-1000, le=1000)]

SNR_BAND_DB = 3
SNR_BANDS = 8  # the first takes all below 3 dB, and the last all from 21 dB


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
    blind_seconds: Amount = 0.0
    resolution_s: Amount = 0.0  # of what the outbox has left there; 0 if nothing

    @property
    def key(self) -> tuple[str, ...]:
        """Gaps with the same key can be merged."""
        return self.kind, self.policy, self.frame_class, self.run, str(self.resolution_s)

    def merged(self, other: "Gap") -> "Gap":
        bands = [self.by_snr + [0] * SNR_BANDS, other.by_snr + [0] * SNR_BANDS]
        return msgspec.structs.replace(
            self,
            count=self.count + other.count,
            from_ns=min(self.from_ns, other.from_ns),
            to_ns=max(self.to_ns, other.to_ns),
            run=self.run if self.run == other.run else "",
            first_seq=min(self.first_seq, other.first_seq),
            last_seq=max(self.last_seq, other.last_seq),
            snr_min_db=min(self.snr_min_db, other.snr_min_db),
            snr_max_db=max(self.snr_max_db, other.snr_max_db),
            by_snr=[bands[0][n] + bands[1][n] for n in range(len(self.by_snr or other.by_snr))],
            estimated_messages_lost=self.estimated_messages_lost + other.estimated_messages_lost,
            blind_seconds=self.blind_seconds + other.blind_seconds,
        )


def merge_into(gaps: dict[tuple[str, ...], Gap], gap: Gap) -> None:
    gaps[gap.key] = gaps[gap.key].merged(gap) if gap.key in gaps else gap
