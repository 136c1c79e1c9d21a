"""Measure how long a stream has had no samples, no messages, losses or a growing spill."""

import logging
from collections import deque

from coherer_core.records.totals import Totals
from coherer_core.uplink.status import Health, Status
from coherer_node.link.intake import Intake

log = logging.getLogger(__name__)

ADVICE_NS = 10 * 10**9  # Advice on the gain must last this long, so that a burst logs nothing.
TREND_NS = 10 * 10**9  # The spill is growing if it is larger than it was this long ago.
STEP_NS = 10**9  # the interval between measurements of the loss
LULL_NS = 15 * 10**9  # An episode of loss ends after this long with no loss.
SHARE_STEPS = 60  # the steps over which the lost share is measured
# A DSP stage that is still starting after this long makes the node deaf. A small machine needs
# minutes to compile the kernels.
LONGEST_START_NS = 900 * 10**9


def unplanned_blind_s(totals: Totals) -> float:
    """Return the blind time, less the time taken by changes of gain and by past crashes."""
    return max(round(totals.blind_seconds - totals.retune_seconds - totals.down_seconds, 6), 0.0)


class LossEpisode:
    """The current episode of lost messages or samples, which may include short pauses."""

    def __init__(self, warn_share: float, totals: Totals, now_ns: int) -> None:
        self._warn_share, self._totals, self._step_ns = warn_share, totals, now_ns
        # Messages lost and decoded.
        self._steps: deque[tuple[float, int]] = deque(maxlen=SHARE_STEPS)
        self._began_ns = self._lossy_ns = now_ns
        self._blind = False

    def update(self, totals: Totals, deaf: bool, now_ns: int) -> None:
        if now_ns - self._step_ns < STEP_NS:
            return
        rise, self._totals = totals.since(self._totals), totals
        lost, blind = rise.estimated_messages_lost, unplanned_blind_s(rise) > 0 and not deaf
        lossy = blind or lost > self._warn_share * (lost + rise.messages)
        if now_ns - self._lossy_ns > LULL_NS:
            self._steps.clear()
        if lossy and not self._steps:
            self._began_ns, self._blind = self._step_ns, False
        if lossy or self._steps:
            self._steps.append((lost, rise.messages))
        if lossy:
            self._lossy_ns, self._blind = now_ns, self._blind or blind
        self._step_ns = now_ns

    @property
    def share(self) -> float:
        """The share of messages lost in the episode's last `SHARE_STEPS` steps."""
        lost, decoded = (sum(step[n] for step in self._steps) for n in (0, 1))
        return lost / (lost + decoded) if lost >= 1 else 0.0

    @property
    def seconds(self) -> float:
        """The length of the episode, or 0 if its loss is too small to report."""
        losing = self._steps and (self._blind or self.share > self._warn_share)
        return (self._lossy_ns - self._began_ns) * 1e-9 if losing else 0.0


class HealthMonitor:
    """Derives a stream's `Health` from its successive statuses."""

    def __init__(self, link: Intake, warn_share: float, totals: Totals, now_ns: int) -> None:
        self._link, self._loss = link, LossEpisode(warn_share, totals, now_ns)
        self._messages, self._message_ns, self._spill_steady_ns = totals.messages, now_ns, now_ns
        self._began_ns = self._starting_ns = now_ns
        self._spilled: deque[tuple[int, int]] = deque()
        self._advice, self._advice_ns, self._advised = "", now_ns, {""}

    def _log_advice(self, now_ns: int) -> None:
        """Log the radio's advice on the gain, once the same advice has lasted for `ADVICE_NS`."""
        advice = self._link.radio.advice if self._link.radio else ""
        if advice != self._advice:
            self._advice, self._advice_ns = advice, now_ns
        elif advice not in self._advised and now_ns - self._advice_ns >= ADVICE_NS:
            self._advised = {"", advice}
            log.warning("%s", advice)

    def check(self, status: Status, now_ns: int, dsp_starting: bool) -> Health:
        self._log_advice(now_ns)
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
            no_samples_s=(now_ns - max(self._link.last_batch_ns, self._starting_ns)) * 1e-9,
            no_messages_s=(now_ns - self._message_ns) * 1e-9,
            loss_share=self._loss.share,
            losing_s=self._loss.seconds,
            spill_growing_s=(now_ns - self._spill_steady_ns) * 1e-9,
            starting=starting,
        )
