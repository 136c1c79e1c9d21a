"""Summarise lost frames as gap records."""

from collections.abc import Iterator

import numpy as np

from coherer_core.frames.header import FrameClass
from coherer_core.kernels import Array
from coherer_core.records.gaps import SNR_BAND_DB, SNR_BANDS, Gap
from coherer_core.records.reasons import Reason
from coherer_queues.ledger.journal import Missions, by_bucket


def gaps_for_frames(
    frames: Array, reason: Reason, dsp_id: str, missions: Missions | None = None
) -> list[Gap]:
    """Return one gap for each bucket, mission and class among the frames.

    Each gap's estimate of messages lost is, at this point, the sum of its frames' chances.
    """
    return [
        gap
        for _, mission, chosen in by_bucket(frames)
        for gap in _by_class(frames, chosen, reason, dsp_id, missions[mission] if missions else "")
    ]


def _by_class(
    frames: Array, among: Array | slice, reason: Reason, dsp_id: str, mission: str
) -> Iterator[Gap]:
    classes = frames["frame_class"][among]
    for number in np.flatnonzero(np.bincount(classes)).tolist():
        chosen = classes == number
        snr_db, seq, captured_ns, chance = (
            frames[name][among][chosen] for name in ("snr_db", "seq", "captured_ns", "chance")
        )
        bands = np.minimum(np.maximum(snr_db / SNR_BAND_DB, 0), SNR_BANDS - 1).astype(np.intp)
        yield Gap(
            count=len(seq),
            from_ns=int(captured_ns.min()),
            to_ns=int(captured_ns.max()),
            policy=reason.value,
            frame_class=FrameClass(number).label,
            dsp_id=dsp_id,
            first_seq=int(seq.min()),
            last_seq=int(seq.max()),
            snr_min_db=round(float(snr_db.min()), 1),
            snr_max_db=round(float(snr_db.max()), 1),
            by_snr=np.bincount(bands, minlength=SNR_BANDS).tolist(),
            estimated_messages_lost=float(chance.sum()),
            mission=mission,
        )
