"""For how long each thing that an operator worries about has gone on."""

import logging
from collections import deque

from coherer_node.link.sockets import ReceivingEnd
from coherer_node.live.loss_warnings import LossWarnings
from coherer_queues.reports import Health, Status

log = logging.getLogger(__name__)

ADVICE_NS = 10 * 10**9  # for which advice on the gain must hold
TREND_NS = 10 * 10**9  # the spill grows if it is larger than this long ago


class Vitals:
    def __init__(
        self, link: ReceivingEnd, warnings: LossWarnings, messages: int, now_ns: int
    ) -> None:
        self._link, self._warnings = link, warnings
        self._messages, self._message_ns, self._spill_steady_ns = messages, now_ns, now_ns
        self._spilled: deque[tuple[int, int]] = deque()

        self._advice, self._advice_ns, self._advised = "", now_ns, {""}

    def _advise(self, now_ns: int) -> None:
        advice = self._link.radio.advice if self._link.radio else ""
        if advice != self._advice:
            self._advice, self._advice_ns = advice, now_ns
        elif advice not in self._advised and now_ns - self._advice_ns >= ADVICE_NS:
            self._advised = {"", advice}
            log.warning("%s", advice)

    def check(self, status: Status, now_ns: int) -> Health:
        self._advise(now_ns)
        if status.totals.messages != self._messages:
            self._messages, self._message_ns = status.totals.messages, now_ns
        self._spilled.append((now_ns, status.gauges.spill_frames))
        while self._spilled[0][0] < now_ns - TREND_NS:
            self._spilled.popleft()
        if status.gauges.spill_frames <= self._spilled[0][1]:
            self._spill_steady_ns = now_ns
        return Health(
            radio=self._link.radio,
            no_samples_s=(now_ns - self._link.heard_ns) * 1e-9,
            no_messages_s=(now_ns - self._message_ns) * 1e-9,
            loss_share=self._warnings.share,
            losing_s=self._warnings.losing_s(now_ns),
            spill_growing_s=(now_ns - self._spill_steady_ns) * 1e-9,
        )
