"""Format times, shares, counts and causes of loss for people to read."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from coherer_core.records.reasons import DOWN
from coherer_core.uplink.condition import duration as duration

DROP_CAUSES = {
    "snr": "the decoder fell behind and dropped the least valuable frames",
    "decimate": "the decoder fell behind and dropped the most redundant frames",
    "drop-oldest": "the decoder fell behind and dropped the oldest frames",
    "drop-newest": "the decoder fell behind and dropped arriving frames",
    "throttle": "the decoder fell behind and throttled the DSP stage",
    "age": "frames waited too long in the queue",
    "too-large": "frames were too large for the queue",
    "link": "the decoder was down",
    "memory": "the DSP stage shed a channel at its memory limit",
    "shutdown": "a node stopped with frames in its queue",
    "spill-expired": "frames waited too long in the spill",
    "spill-damaged": "the spill was damaged",
}
BLIND_CAUSES = {
    "overrun": "the DSP stage fell behind",
    "driver": "the driver lost samples",
    "radio": "the radio gave no samples",
    "retune": "the radio's gain was being changed",
    DOWN: "the node was killed or lost its power",
}
# Every cause that an estimate of messages lost can have. The last two drop no frame.
LOSS_CAUSES = DROP_CAUSES | {
    "effort": "there was too little CPU to search and correct at the chosen effort",
    "overrun": "the DSP stage fell behind and discarded samples",
}
# The reasons for an outbox's gap record that are faults, and not the outbox's own limits at work.
MISHAPS = {
    "missing": "central lost them, and the node could not send them again",
    "refused": "central or a proxy refused them",
    "damaged": "the node's outbox was damaged",
    "damaged-ledger": "the node's ledger was damaged, with all that it had not sent",
    "disk": "the node's disk was failing",
}
# What a dropped frame seemed to hold, for each class of frame.
FRAME_CLASSES = {
    "watched": "from a target on the watch list",
    "event": "an emergency, an advisory or a safety message",
    "position": "a report of where its target was",
    "other": "neither a position nor an emergency, as far as could be told",
}
DETAIL_TITLES = {"callsign": "call sign", "imo": "IMO number"}  # Other keys are their own titles.
MAX_LISTED = 5  # names in a sentence
EPOCH = datetime.fromtimestamp(0, UTC)


def clock(at_ns: int, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    """Format a Unix time in UTC."""
    return (EPOCH + timedelta(seconds=at_ns // 10**9)).strftime(form)


def percent(share: float) -> str:
    return "under 0.1%" if share < 0.001 else f"{share:.1%}"


def share(part: float | None) -> str:
    """Format a share so that only none reads as 0%, and only all as 100%."""
    if part is None or part in (0, 1):
        return "" if part is None else f"{part:.0%}"
    return "over 99.9%" if 0.999 < part < 1 else percent(part)


def listed(names: Sequence[str]) -> str:
    """Join some names, as in "a, b and c", or count those that are too many."""
    if len(names) > MAX_LISTED:
        names = [*names[: MAX_LISTED - 1], f"{len(names) - MAX_LISTED + 1:,} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:].removesuffix('.')}."


def interval(limits: Sequence[int]) -> str:
    return f"{limits[0]:,} to {limits[1]:,}"


def clock_error(error_s: float) -> str:
    """Describe a clock's error, as in "5 s ahead", or as "right" if it rounds to 0 s."""
    size_s = round(abs(error_s))
    return f"{duration(size_s)} {'ahead' if error_s > 0 else 'behind'}" if size_s else "right"


def counted(count: float, noun: str) -> str:
    """Format a count with its noun, as in "1 frame" or "2,000 frames"."""
    return f"{count:,.0f} {noun}{'' if round(count) == 1 else 's'}"
