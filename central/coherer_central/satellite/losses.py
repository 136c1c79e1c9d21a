"""Estimate the packets of one satellite that a station lost, or say why that cannot be told.

A station tallies each lost packet under its channel's satellite. What it could not tally is shared
among its satellites here, and widens the interval by its whole size. This module does no I/O.
"""

from collections.abc import Collection, Sequence
from typing import Any

from coherer_central.history.account import NEGLIGIBLE_MESSAGES, Cell
from coherer_central.satellite.naming import ALTERNATIVES, folded
from coherer_central.satellite.tallied import Tally
from coherer_core.records.interval import loss_interval
from coherer_core.records.reasons import EFFORT, Reason

# A station tallies every frame that it drops for one of these reasons.
TALLIED_CAUSES = {
    Reason.DROP_OLDEST, Reason.DROP_NEWEST, Reason.SNR, Reason.DECIMATE, Reason.THROTTLE,
    Reason.AGE, Reason.TOO_LARGE, Reason.MEMORY,
}  # fmt: skip
# The frames that a station drops differ from those that it tries. This is the standard error that
# is allowed for that, as a share of the estimate.
SELECTION_ERROR = 0.1

NOT_LISTENING = "it has no record of listening"
NOT_REPORTED = "some of its records have not come"
UNDECIDED = "some of its frames wait to be decoded"
CRASHED = "a crash took some of its frames"
UNMEASURED = "its release does not estimate packets"
UNATTRIBUTED = "it lost packets that may be another satellite's"


def _untallied(cell: Cell, every: Sequence[Tally]) -> float:
    """Return the packets that a station lost, and tallied for no satellite."""
    untallied_causes = sum(
        sums["estimated_messages_lost"]
        for cause, sums in cell.losses.items()
        if cell.lacks_tallies or cause.policy not in TALLIED_CAUSES
    )
    return float(max(min(cell.messages_lost - sum(t.lost for t in every), untallied_causes), 0))


def _doubtful(
    cell: Cell, names: Collection[str], own: Sequence[Tally], every: Sequence[Tally]
) -> float:
    """Return the lost packets that may be the satellite's, beyond those in its own tallies."""
    if not own:  # The station may know the satellite by another name.
        return cell.messages_lost
    known = set(map(folded, names))
    return _untallied(cell, every) + sum(
        tally.lost
        for tally in every
        if tally.name not in names and known & set(folded(tally.name).split(ALTERNATIVES))
    )


def _why_unbounded(cell: Cell, is_reported: bool) -> str:
    """Return the reason why the loss has no upper limit, or an empty string if it has one."""
    is_unmeasured = any(
        cause.kind == "frames" and sums["estimated_messages_lost"] and not sums["measured_loss"]
        for cause, sums in cell.losses.items()
    )
    reasons = (
        (NOT_REPORTED, not is_reported),
        (NOT_LISTENING, not (cell.figures["listening_s"] or cell.messages_lost)),
        (UNMEASURED, is_unmeasured),
        (CRASHED, cell.figures["unknown"]),
        (UNDECIDED, cell.undecided),
    )
    return next((reason for reason, holds in reasons if holds), "")


def estimate(
    cell: Cell, names: Collection[str], own: Sequence[Tally], every: Sequence[Tally],
    is_reported: bool,
) -> dict[str, Any]:  # fmt: skip
    """Return a station's loss of the satellite with some names, under the API's keys.

    `own` holds the station's tallies of that satellite, and `every` those of all satellites.
    """
    heard, lost = sum(tally.heard for tally in own), sum(tally.lost for tally in own)
    # The count lost is a Poisson count, and its rate was learnt from the packets that were heard.
    low, high = loss_interval(lost, lost + lost**2 * (1 / (heard + 1) + SELECTION_ERROR**2))
    doubtful, reason = _doubtful(cell, names, own, every), _why_unbounded(cell, is_reported)
    is_bounded = not reason
    # A station measures what shed work costs over all its channels, so that loss may be any one's.
    if lost and (shed := cell.lost("estimated_messages_lost", "frames", EFFORT)):
        low, high = max(low - round(shed), 0), high + round(shed)
    if doubtful >= NEGLIGIBLE_MESSAGES:
        reason = reason or UNATTRIBUTED * (doubtful > lost)
        share = min((heard + lost) / (sum(tally.heard + tally.lost for tally in every) or 1), 1)
        lost += share * doubtful
        high += loss_interval(doubtful, doubtful, doubtful)[1]
    return {
        "estimated_messages_lost": None if reason and lost < NEGLIGIBLE_MESSAGES else float(lost),
        "estimated_messages_lost_interval": [low, high if is_bounded else None],
        "cannot_tell": reason,
    }
