"""Measure how long a stream has had no samples, no messages, losses or a growing spill."""

import logging
from collections import deque

from coherer_core.records.totals import Totals
from coherer_core.uplink.condition import SPILL_GROWING_S
from coherer_core.uplink.status import Health, Status
from coherer_node.health.episodes import LossEpisodes
from coherer_node.health.steps import StepMeter
from coherer_node.link.intake import STALL_NS, Intake
from coherer_queues.queue.jobs import JobKind

log = logging.getLogger(__name__)

ADVICE_NS = 10 * 10**9  # Advice on the gain must last this long, so that a burst logs nothing.
TREND_NS = 10 * 10**9  # The spill is growing if it is larger than it was this long ago.
# A DSP stage that is still starting after this long makes the node deaf. A small machine needs
# minutes to compile the kernels.
LONGEST_START_NS = 900 * 10**9


def unplanned_blind_s(totals: Totals) -> float:
    """Return the blind time, less the time taken by changes of gain and by past crashes."""
    return max(round(totals.blind_seconds - totals.retune_seconds - totals.down_seconds, 6), 0.0)


class HealthMonitor:
    """Derives a stream's `Health` from its successive statuses."""

    def __init__(self, link: Intake, warn_share: float, totals: Totals, now_ns: int) -> None:
        self._link, self._losses = link, LossEpisodes(warn_share)
        self._meter = StepMeter(link, warn_share, totals, now_ns)
        self._messages_at_start = totals.messages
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

    def _behind_s(self, status: Status, now_ns: int) -> float:
        """Return the wait of the oldest live work: in the DSP stage, the queue or the decoder."""
        link, job = self._link, self._link.dispatcher.job
        job_s = (now_ns - job.started_ns) * 1e-9 if job and job.kind is JobKind.LIVE else 0.0
        lag_s = link.lag_s * (now_ns - link.last_batch_ns < STALL_NS and not link.ended)
        return round(lag_s + max(status.gauges.oldest_age_s, job_s), 2)

    def _spill_behind_s(self, status: Status) -> float:
        oldest = next(iter(self._link.dispatcher.spill.segments.values()), None)
        captured_ns = min((gap.from_ns for gap in oldest.rest), default=None) if oldest else None
        return 0.0 if captured_ns is None else round(max(status.at_ns - captured_ns, 0) * 1e-9, 1)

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
        if step := self._meter.measure(status, now_ns):
            self._losses.add(step)
        growing_s = (now_ns - self._spill_steady_ns) * 1e-9
        spilling = growing_s > SPILL_GROWING_S
        return Health(
            radio=self._link.radio,
            no_samples_s=(now_ns - max(self._link.last_batch_ns, self._starting_ns)) * 1e-9,
            no_messages_s=(now_ns - self._message_ns) * 1e-9,
            loss_share=self._losses.share,
            losing_s=self._losses.losing_s,
            spill_growing_s=growing_s,
            starting=starting,
            unheard=self._messages == self._messages_at_start,
            loss=self._losses.latest,
            spill_cause=self._meter.spill_cause(status, now_ns) if spilling else None,
            behind_s=self._behind_s(status, now_ns),
            spill_behind_s=self._spill_behind_s(status),
        )
