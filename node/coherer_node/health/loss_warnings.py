"""Warn while messages are being lost, at most once a second, and log the end of the loss."""

import logging
from collections import deque

from coherer_core.buckets import SECOND_NS
from coherer_core.uplink.status import Status
from coherer_node.health.monitor import unplanned_blind_s

log = logging.getLogger(__name__)

WINDOW_S = 2  # the time over which the share is measured. A longer window is steadier but slower.
MIN_MESSAGES = 10  # With fewer messages in the window, a count is logged, as a share would mislead.


class LossWarnings:
    """Logs any blind time, and any loss of more than `share` of the messages."""

    def __init__(self, share: float, status: Status, now_ns: int) -> None:
        self._share = share
        self._recent = deque([status.totals], WINDOW_S + 1)
        self._due_ns = now_ns + SECOND_NS
        # The start of the present loss, and the estimate of messages lost before it.
        self._began: tuple[int, float] | None = None

    def update(self, status: Status, now_ns: int) -> None:
        if now_ns < self._due_ns:
            return
        self._due_ns = now_ns + SECOND_NS
        self._recent.append(status.totals)
        window_start, last, now = self._recent[0], self._recent[-2], status.totals
        lost = now.estimated_messages_lost - window_start.estimated_messages_lost
        offered = lost + now.messages - window_start.messages
        share = lost / max(offered, 1)
        causes = [
            f"{count - last.dropped.get(reason, 0)} frames dropped ({reason})"
            for reason, count in now.dropped.items()
            if count > last.dropped.get(reason, 0)
        ]
        blind_s = unplanned_blind_s(now.since(last))
        if status.health.radio and status.health.radio.trouble and not causes:
            return  # The DSP stage has logged the radio's fault, which can last for days.
        newly_lost = now.estimated_messages_lost - last.estimated_messages_lost
        if newly_lost and not (causes or blind_s):
            causes = [f"too little CPU for the effort {status.setup.effort}"]
        if blind_s:
            blind = f"blind for {blind_s:.2f} s of samples"
            log.warning("losing messages: %s", ", ".join([blind, *causes]))
        elif causes and lost >= 1 and share > self._share:
            depth = f"queue {status.gauges.depth_frames}/{status.gauges.capacity_frames}"
            part = f"{share:.0%} of" if offered >= MIN_MESSAGES else f"{lost:.0f} of {offered:.0f}"
            log.warning("losing about %s messages: %s, %s", part, ", ".join(causes), depth)
        else:
            if share <= self._share or lost < 1:
                self._end(status, now_ns)
            return
        self._began = self._began or (now_ns - SECOND_NS, last.estimated_messages_lost)

    def finish(self, status: Status, now_ns: int) -> None:
        """Log any last loss and its end when the node stops, even if no update is due."""
        self._due_ns = now_ns
        self.update(status, now_ns)
        self._end(status, now_ns)

    def _end(self, status: Status, now_ns: int) -> None:
        if self._began:
            (since_ns, before), self._began = self._began, None
            lost, seconds = (
                status.totals.estimated_messages_lost - before,
                (now_ns - since_ns) * 1e-9,
            )
            # Blind time has an estimate of its messages only if an overrun caused it.
            count = f"about {lost:.0f} messages" if lost >= 1 else "an unknown number of messages"
            log.info("the loss has ended: %s lost in %.0f s", count, seconds)
