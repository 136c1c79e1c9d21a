"""Notice changes of the effort and of the settings in a node's statuses."""

import math

from coherer_core.uplink.status import Setup, Status

LASTING_S = 10.0  # Under `auto`, an effort is reported once it has been in use this long.
APART_S = 60.0  # `auto` reports at most one change in this time, to keep the events few.


def _chosen_effort(setup: Setup) -> str:
    return "auto" if setup.auto_effort else setup.effort


class EffortChanges:
    """Reports each commanded change of effort at once, and each lasting change under `auto`."""

    def __init__(self) -> None:
        self._reported: Setup | None = None
        self._in_use, self._in_use_from_s, self._reported_s = "", 0.0, -math.inf

    def update(self, setup: Setup, now_s: float) -> str:
        """Return a sentence about a change that is due to be reported, or an empty string."""
        before = self._reported = self._reported or setup
        if setup.effort != self._in_use:
            self._in_use, self._in_use_from_s = setup.effort, now_s
        lasting = now_s >= max(self._in_use_from_s + LASTING_S, self._reported_s + APART_S)
        if _chosen_effort(setup) != _chosen_effort(before):
            text = f"changed from {_chosen_effort(before)} to {_chosen_effort(setup)}, by a command"
        elif setup.effort != before.effort and lasting:
            text = f"went from {before.effort} to {setup.effort}, under auto"
        else:
            return ""
        self._reported, self._reported_s = setup, now_s
        return f"The effort {text}"


def commanded_settings(status: Status) -> dict[str, str]:
    """Return the settings that a command can change, apart from the effort and the gain."""
    setup = status.setup
    return {
        "the policy": status.gauges.policy,
        "the queue's limit": f"{setup.max_frames:,} frames",
        "the CPU limit": f"{setup.max_cpu:g} cores" if setup.max_cpu else "none",
        "the watch list": ", ".join(setup.watch)[:200] or "none",
        "the mission": setup.mission or "none",
    }
