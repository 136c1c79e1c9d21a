"""Decide when there is a reason for a clip. The time is passed in, and nothing here does I/O."""

from typing import NamedTuple

from coherer_core.uplink.clips import ClipReason
from coherer_core.uplink.status import Status
from coherer_node.health.episodes import LEAST_HOLD_S, LULL_S

# A target gets one clip in this time, however often its alarm goes on and off.
EMERGENCY_REPEAT_S = 600.0


class Trigger(NamedTuple):
    """One reason for a clip."""

    reason: ClipReason
    sample: int | None  # the stream's sample at which the reason arose, or None for the newest
    text: str
    target: str = ""
    request: str = ""  # the id of central's request


class Triggers:
    """Turns a stream's statuses and alarms into one trigger for each overload and emergency."""

    def __init__(self, first: Status) -> None:
        self._last, self._last_sample = first, 0
        self._overloaded_s = -LULL_S
        self._alarmed_s: dict[str, float] = {}  # by target

    def overload(self, status: Status, sample: int, now_s: float) -> Trigger | None:
        """Return a trigger if an overload has begun. `sample` is the newest at this status.

        An overload is a loss that is large enough for a warning, or frames that go to the spill.
        """
        last, since_sample, loss = self._last, self._last_sample, status.health.loss
        self._last, self._last_sample = status, sample
        has_lost = status.totals.estimated_messages_lost > last.totals.estimated_messages_lost
        if has_lost and loss and loss.ago_s < LEAST_HOLD_S:
            text = "The node began to lose messages" + (
                f", through {loss.cause.text}." if loss.cause else "."
            )
        elif status.gauges.spill_frames > last.gauges.spill_frames:
            text = "The node began to spill frames to disk."
        else:
            return None
        is_new, self._overloaded_s = now_s - self._overloaded_s >= LULL_S, now_s
        return Trigger(ClipReason.OVERLOAD, since_sample, text) if is_new else None

    def emergency(self, target: str, sign: str, sample: int, now_s: float) -> Trigger | None:
        """Return a trigger for a target's alarm, unless the target has had one lately."""
        self._alarmed_s = {
            other: at_s for other, at_s in self._alarmed_s.items()
            if now_s - at_s < EMERGENCY_REPEAT_S
        }  # fmt: skip
        if target in self._alarmed_s:
            return None
        self._alarmed_s[target] = now_s
        text = f"{target} signalled an emergency by its {sign}."
        return Trigger(ClipReason.EMERGENCY, sample, text, target)
