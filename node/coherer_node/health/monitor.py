"""For how long each thing that an operator worries about has gone on."""

import logging
from collections import deque

from coherer_core.records.totals import Totals
from coherer_core.uplink.status import Health, Status
from coherer_node.link.sockets import ReceivingEnd

log = logging.getLogger(__name__)

ADVICE_NS = 10 * 10**9  # for which advice on the gain must hold
TREND_NS = 10 * 10**9  # the spill grows if it is larger than this long ago
STEP_NS = 10**9
LULL_NS = 15 * 10**9  # with no loss, which ends one
SHARE_STEPS = 60
LONGEST_START_NS = 900 * 10**9  # of a DSP stage, after which the node is deaf. A small one is slow.


def unplanned_blind_s(totals: Totals) -> float:
    """Blind time, less what changes of gain took, and what crashes that are over took."""
    return max(round(totals.blind_seconds - totals.retune_seconds - totals.down_seconds, 6), 0.0)


class Loss:
    """The present loss of messages or samples, which may come in waves."""

    def __init__(self, warn_share: float, totals: Totals, now_ns: int) -> None:
        self._warn_share, self._totals, self._step_ns = warn_share, totals, now_ns
        self._steps: deque[tuple[float, int]] = deque(maxlen=SHARE_STEPS)  # lost and heard
        self._began_ns = self._lossy_ns = now_ns
        self._blind = False

    def update(self, totals: Totals, deaf: bool, now_ns: int) -> None:
        if now_ns - self._step_ns < STEP_NS:
            return
        gain, self._totals = totals.since(self._totals), totals
        lost, blind = gain.estimated_messages_lost, unplanned_blind_s(gain) > 0 and not deaf
        lossy = blind or lost > self._warn_share * (lost + gain.messages)
        if now_ns - self._lossy_ns > LULL_NS:
            self._steps.clear()
        if lossy and not self._steps:
            self._began_ns, self._blind = self._step_ns, False
        if lossy or self._steps:
            self._steps.append((lost, gain.messages))
        if lossy:
            self._lossy_ns, self._blind = now_ns, self._blind or blind
        self._step_ns = now_ns

    @property
    def share(self) -> float:
        lost, heard = (sum(step[n] for step in self._steps) for n in (0, 1))
        return lost / (lost + heard) if lost >= 1 else 0.0

    @property
    def seconds(self) -> float:
        losing = self._steps and (self._blind or self.share > self._warn_share)
        return (self._lossy_ns - self._began_ns) * 1e-9 if losing else 0.0


class HealthMonitor:
    def __init__(self, link: ReceivingEnd, warn_share: float, totals: Totals, now_ns: int) -> None:
        self._link, self._loss = link, Loss(warn_share, totals, now_ns)
        self._messages, self._message_ns, self._spill_steady_ns = totals.messages, now_ns, now_ns
        self._began_ns = self._starting_ns = now_ns
        self._spilled: deque[tuple[int, int]] = deque()
        self._advice, self._advice_ns, self._advised = "", now_ns, {""}

    def _advise(self, now_ns: int) -> None:
        advice = self._link.radio.advice if self._link.radio else ""
        if advice != self._advice:
            self._advice, self._advice_ns = advice, now_ns
        elif advice not in self._advised and now_ns - self._advice_ns >= ADVICE_NS:
            self._advised = {"", advice}
            log.warning("%s", advice)

    def check(self, status: Status, now_ns: int, dsp_starting: bool) -> Health:
        self._advise(now_ns)
        if starting := dsp_starting and now_ns - self._began_ns < LONGEST_START_NS:
            self._starting_ns = self._message_ns = now_ns
        if status.totals.messages != self._messages:
            self._messages, self._message_ns = status.totals.messages, now_ns
        self._spilled.append((now_ns, status.gauges.spill_frames))
        while self._spilled[0][0] < now_ns - TREND_NS:
            self._spilled.popleft()
        if status.gauges.spill_frames <= self._spilled[0][1]:
            self._spill_steady_ns = now_ns
        radio = self._link.radio
        self._loss.update(status.totals, radio is None or bool(radio.trouble), now_ns)
        return Health(
            radio=radio,
            no_samples_s=(now_ns - max(self._link.heard_ns, self._starting_ns)) * 1e-9,
            no_messages_s=(now_ns - self._message_ns) * 1e-9,
            loss_share=self._loss.share,
            losing_s=self._loss.seconds,
            spill_growing_s=(now_ns - self._spill_steady_ns) * 1e-9,
            starting=starting,
        )
