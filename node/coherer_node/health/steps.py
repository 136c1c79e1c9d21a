"""Measure each step of a stream's losses, with the signs that point to their cause."""

import math
from collections import deque

from coherer_core.records.reasons import EFFORT, Policy, Reason
from coherer_core.records.totals import Totals
from coherer_core.uplink.status import Cause, Status
from coherer_node.health.causes import Signs, find_cause
from coherer_node.health.episodes import Step
from coherer_node.link.intake import BLIND_WAYS, RADIO, STALL_NS, Intake

STEP_S = 0.5  # the shortest step. In a shorter one, a single lost message would be a large share.
# A stall or a restart is blamed for the losses of this much time after it, since the stages shed
# work while they catch up.
AFTERMATH_S = 5.0
RATE_S = 4.0  # the time over which the present rate of frames is measured
# The usual rate of frames is an average over this much calm time, and is unknown before the second.
USUAL_S, LEAST_USUAL_S = 300.0, 10.0


class StepMeter:
    """Turns a stream's successive statuses into steps."""

    def __init__(self, link: Intake, warn_share: float, totals: Totals, now_ns: int) -> None:
        self._link, self._warn_share, self._totals = link, warn_share, totals
        self._began_s = self._step_s = self._status_s = now_ns * 1e-9
        self._blind_s = dict(link.blind_s)
        self._was_deaf = True
        self._event_s: float | None = None  # of the latest lossy step
        self._stall = 0.0, -math.inf  # the length and the end of the decoder's latest stall
        self._refusal = "", -math.inf  # the spill's latest reason for a refusal, and its time
        self._produced = deque([(self._step_s, totals.produced)])
        self._calm_frames = self._calm_s = 0.0

    def _signs(self, status: Status, now_s: float) -> Signs:
        link, dispatcher, gauges = self._link, self._link.dispatcher, status.gauges

        def is_recent(at_s: float) -> bool:
            return now_s - at_s < AFTERMATH_S

        (first_s, first), (last_s, last) = self._produced[0], self._produced[-1]
        spills = Policy.SPILL in dispatcher.classes.policies(dispatcher.rules.policy)
        knows_usual = self._calm_s >= LEAST_USUAL_S
        return Signs(
            decoder_stall_s=self._stall[0] * is_recent(self._stall[1]),
            dsp_stall_s=link.pause_ns * 1e-9 * is_recent(link.resumed_ns * 1e-9),
            decoder_restarted=is_recent(link.rejoined_ns * 1e-9),
            dsp_restarted=is_recent(link.replaced_ns * 1e-9),
            frames_per_s=(last - first) / max(last_s - first_s, STEP_S),
            usual_frames_per_s=self._calm_frames / self._calm_s if knows_usual else 0.0,
            service_frames_per_s=gauges.service_frames_per_s,
            rate_capped=dispatcher.service_rate.is_capped,
            reached_max_cpu=link.receiver.max_cpu if link.at_cpu_limit() else None,
            capacity_frames=gauges.capacity_frames,
            lowers_effort=dispatcher.governor.lowers_effort or not dispatcher.governor.ceiling,
            spills=spills,
            spill_refusal=self._refusal[0] if spills and is_recent(self._refusal[1]) else "",
        )

    def spill_cause(self, status: Status, now_ns: int) -> Cause:
        """Return the cause of a spill that is growing."""
        return find_cause(Policy.SPILL, self._signs(status, now_ns * 1e-9))[1]

    def _note_rate(self, status: Status, frames: int, seconds: float, calm: bool) -> None:
        self._produced.append((self._step_s, status.totals.produced))
        while self._produced[1][0] < self._step_s - RATE_S:
            self._produced.popleft()
        if calm and not (status.gauges.pressure or status.gauges.spill_frames):
            kept = math.exp(-seconds / USUAL_S)
            self._calm_frames = self._calm_frames * kept + frames
            self._calm_s = self._calm_s * kept + seconds

    def _ways(self, rise: Totals) -> dict[str, float]:
        """Return the frames or the seconds that each way of losing has cost since the last step."""
        before, self._blind_s = self._blind_s, dict(self._link.blind_s)
        blind_s = {way: self._blind_s.get(way, 0) - before.get(way, 0) for way in BLIND_WAYS}
        ways = {way: amount for way, amount in (rise.dropped | blind_s).items() if amount > 0}
        governor = self._link.dispatcher.governor
        sheds = governor.level < governor.ceiling and not governor.auto
        if rise.estimated_messages_lost and (sheds or not ways):
            ways[EFFORT] = 1.0
        return ways

    def measure(self, status: Status, now_ns: int) -> Step | None:
        """Take a status, and return the step that it ends, unless that step would be too short."""
        now_s, link = now_ns * 1e-9, self._link
        # Until the first status, the decoder is still starting.
        if now_s - self._status_s > STALL_NS * 1e-9 and self._status_s > self._began_s:
            self._stall = now_s - self._status_s, now_s
        self._status_s = now_s
        if refusal := link.dispatcher.spill.refusal_reason:
            self._refusal = refusal, now_s
        if (seconds := now_s - self._step_s) < STEP_S:
            return None
        rise, self._totals = status.totals.since(self._totals), status.totals
        from_s, self._step_s, ways = self._step_s, now_s, self._ways(rise)
        lost, blind = rise.estimated_messages_lost, any(way in ways for way in BLIND_WAYS)
        lossy = blind or lost > self._warn_share * (lost + rise.messages)
        is_deaf = link.radio is None or bool(link.radio.trouble)
        deaf, self._was_deaf = is_deaf or self._was_deaf, is_deaf
        self._note_rate(status, rise.produced, seconds, calm=not (lossy or deaf))
        if not lossy:
            return Step(from_s, now_s, lost, rise.messages, ways)

        def share(way: str) -> float:
            whole = seconds if way in BLIND_WAYS else max(rise.produced, 1)
            return 0.0 if way == EFFORT else ways[way] / whole

        main, signs, event_s = max(ways, key=share), self._signs(status, now_s), None
        if main == Reason.AGE and Reason.LINK in ways:  # The frames grew old waiting for the link.
            main = Reason.LINK
        ends_s = (at_ns * 1e-9 for at_ns in (link.resumed_ns, link.replaced_ns, link.rejoined_ns))
        if now_s - (ended_s := max(self._stall[1], *ends_s)) < AFTERMATH_S:
            # Both stages' signs of one stall come within moments of each other.
            same = self._event_s is not None and ended_s - self._event_s < STALL_NS * 1e-9
            event_s = self._event_s if same else ended_s
        if event_s is not None and event_s != self._event_s:
            # The losses of a stall are reported after its end, but they began with it.
            blind_s = min(sum(ways.get(way, 0.0) for way in BLIND_WAYS), signs.dsp_stall_s)
            from_s = min(from_s, event_s - max(signs.decoder_stall_s, blind_s))
        self._event_s = event_s
        return Step(
            from_s, now_s, lost, rise.messages, ways, blind, find_cause(main, signs),
            over=deaf and main == RADIO, event_s=event_s, spill_refusal=signs.spill_refusal,
        )  # fmt: skip
