"""The rule of `--effort auto`. Nothing here does I/O, and the time is passed in.

    fast ──► balanced ──► max     up, when both stages have had room for the next effort for a while
         ◄──          ◄──         down, as soon as frames or samples begin to wait

What a step up will cost is not known, since it depends on the protocol and the traffic. So each is
a trial, and one that is soon undone makes the next wait twice as long.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple, get_args

from coherer_node.link.credit import LAG_S
from coherer_node.pipeline.block_length import BLOCK_S, FAST_BLOCK_S, QUEUE_SHARE
from coherer_queues.queue.dispatcher import Dispatcher
from coherer_queues.uplink.exchange import EffortName

EFFORTS: tuple[EffortName, ...] = get_args(EffortName)  # least first

WINDOW_S = 0.5  # over which a load is measured: several blocks, and half of `FIRST_WAIT_S`
HIGH_LOAD = 0.9  # over it there is no room for a burst
# What a step up is taken to multiply: the frames, and so the DSP stage's load; the decoder's load.
# Less uses more of the spare CPU, and fails more trials.
FRAMES_GROWTH, DECODER_GROWTH = 2.0, 3.0
STANDING_BACKLOG = 0.25  # with a block's frames, which may fill half, it stays under the high mark
FIRST_WAIT_S, RETRY_S, LONGEST_WAIT_S = 1.0, 5.0, 320.0  # before a step up
LONGEST_CALM_S = 3.0  # of such a wait, for which the load must have been low
HELD_S = 60.0  # after which a step up has succeeded
SETTLE_BLOCKS = 3  # after a step down, until the DSP stage's frames are of the new effort
LIGHTER, LEAST_CHANGE = 0.5, 0.05  # a load this much under that of a failed trial ends the wait
LOGGED_LINES, LOGGED_S = 8, 600.0


class LoadMeter:
    """The share of the time for which a stage was at work, in the last whole window."""

    def __init__(self, now_s: float) -> None:
        self.load = 0.0
        self._from_s, self._busy_s = now_s, 0.0

    def add(self, busy_s: float, now_s: float) -> float:
        self._busy_s += busy_s
        if now_s - self._from_s >= WINDOW_S:
            self.load = self._busy_s / (now_s - self._from_s)
            self._from_s, self._busy_s = now_s, 0.0
        return self.load


class Reading(NamedTuple):
    dsp_load: float | None  # None while no samples come
    dsp_lag_s: float
    decoder_load: float
    cap_load: float  # the frames that come, as a share of any cap on their rate
    backlog: float  # the queue's share in use, by frames, bytes or age
    pressure: bool
    spilled: bool  # frames wait on disk, and have the first claim on spare time

    @property
    def load(self) -> float:
        return max(self.dsp_load or 0.0, self.decoder_load, self.cap_load)

    @property
    def has_room(self) -> bool:
        """For a step up."""
        if self.dsp_load is None or self.spilled:
            return False
        frames_load = FRAMES_GROWTH * max(self.dsp_load, self.cap_load)
        return max(frames_load, DECODER_GROWTH * self.decoder_load) < HIGH_LOAD


@dataclass
class _Trial:
    """The last step up to an effort."""

    at_s: float = -math.inf
    load: float = 0.0  # before it
    wait_s: float = FIRST_WAIT_S
    due_s: float = -math.inf  # of the next


class EffortRule:
    def __init__(self, block_s: float, max_age_s: float, now_s: float) -> None:
        self._block_s, self._overload_s = max(block_s, BLOCK_S), max(max_age_s, 2 * WINDOW_S)
        self._lag_s, self._level = max(LAG_S, block_s), 0
        self._trials = [_Trial() for _ in EFFORTS]
        self._calm_from_s = self._overloaded_from_s = self._backlog_from_s = now_s
        self._lowered_s, self._lowered_at = -math.inf, (0.0, 0.0)  # with the backlog and the lag

    @property
    def effort(self) -> EffortName:
        return EFFORTS[self._level]

    def update(self, reading: Reading, now_s: float) -> str:
        """Returns the reason, if the effort has changed."""
        if (load := reading.load) <= HIGH_LOAD:
            self._overloaded_from_s = now_s
        if reading.backlog < STANDING_BACKLOG:
            self._backlog_from_s = now_s
        trouble = self._trouble(reading, now_s)
        if trouble or not reading.has_room:
            self._calm_from_s = now_s
        if trouble and self._level > 0 and self._last_step_down_failed(reading, now_s):
            self._step_down(reading, now_s)
            return trouble
        if self._level + 1 < len(EFFORTS) and self._may_step_up(load, now_s):
            self._level += 1
            self._trials[self._level].at_s, self._trials[self._level].load = now_s, load
            self._calm_from_s = now_s
            return f"the load was only {load:.0%}"
        return ""

    def _trouble(self, reading: Reading, now_s: float) -> str:
        """A queue that keeps up empties between blocks, however much each of them brings."""
        if reading.dsp_lag_s > self._lag_s:
            return "the DSP stage was falling behind"
        # The last of the long blocks of `fast` comes after the step up from it.
        long_block = self._level == 1 and now_s - self._trials[1].at_s < 2 * FAST_BLOCK_S
        block_s = max(self._block_s, FAST_BLOCK_S * long_block)
        if reading.pressure or now_s - self._backlog_from_s > block_s:
            return "the queue was filling"
        if now_s - self._overloaded_from_s > self._overload_s:
            stage = "DSP stage" if reading.load == reading.dsp_load else "decoder"
            return f"the {stage} had no time to spare"
        return ""

    def _last_step_down_failed(self, reading: Reading, now_s: float) -> bool:
        """What has built up takes time to clear, and is no reason for another while it shrinks."""
        since_s, (backlog, lag_s) = now_s - self._lowered_s, self._lowered_at
        filling = reading.pressure or reading.backlog > max(backlog, QUEUE_SHARE)
        lagging = reading.dsp_lag_s > min(max(lag_s, self._lag_s), 2 * self._lag_s)
        return since_s > (SETTLE_BLOCKS * self._block_s if filling or lagging else self._overload_s)

    def _step_down(self, reading: Reading, now_s: float) -> None:
        trial = self._trials[self._level]
        if now_s - trial.at_s < HELD_S:
            trial.wait_s = min(max(2 * trial.wait_s, RETRY_S), LONGEST_WAIT_S)
        else:
            trial.wait_s = RETRY_S
        trial.due_s = now_s + trial.wait_s
        self._level -= 1
        self._lowered_s = self._overloaded_from_s = now_s
        self._lowered_at = reading.backlog, reading.dsp_lag_s

    def _may_step_up(self, load: float, now_s: float) -> bool:
        trial = self._trials[self._level + 1]
        lighter = load < min(LIGHTER * trial.load, trial.load - LEAST_CHANGE)
        calm = now_s - self._calm_from_s >= min(trial.wait_s, LONGEST_CALM_S)
        return calm and (now_s >= trial.due_s or lighter)


class AutoEffort:
    """The rule, with the readings that it takes from a dispatcher. Update it after each event."""

    def __init__(self, dispatcher: Dispatcher, block_s: float | None, now_ns: int) -> None:
        self._dispatcher, now_s = dispatcher, now_ns * 1e-9
        self._rule = EffortRule(block_s or BLOCK_S, dispatcher.rules.max_age_s, now_s)
        self._working, self._capped = LoadMeter(now_s), LoadMeter(now_s)
        self._updated_s, self._had_work = now_s, False
        self._produced = dispatcher.ledger.totals.produced

    @property
    def effort(self) -> EffortName:
        return self._rule.effort

    def _read(self, dsp_load: float | None, dsp_lag_s: float, now_ns: int) -> Reading:
        """Loads go by the wall clock, so that time lost to other programs counts."""
        dispatcher, now_s = self._dispatcher, now_ns * 1e-9
        produced = dispatcher.ledger.totals.produced
        decoder_load = self._working.add((now_s - self._updated_s) * self._had_work, now_s)
        cap_load = self._capped.add((produced - self._produced) / dispatcher.pace.cap, now_s)
        self._updated_s, self._had_work, self._produced = now_s, dispatcher.in_memory > 0, produced
        return Reading(
            dsp_load, dsp_lag_s, decoder_load, cap_load, dispatcher.backlog(now_ns),
            dispatcher.pressure.on, dispatcher.spill.frames > 0,
        )  # fmt: skip

    def update(self, dsp_load: float | None, dsp_lag_s: float, now_ns: int) -> str:
        """Returns the reason, if the effort has changed."""
        before, reading = self.effort, self._read(dsp_load, dsp_lag_s, now_ns)
        if reason := self._rule.update(reading, now_ns * 1e-9):
            raised = EFFORTS.index(self.effort) > EFFORTS.index(before)
            # The old rate would size the next job wrongly, and the capacity and the throttle too.
            self._dispatcher.pace.measure_anew(DECODER_GROWTH ** (1 if raised else -1))
        return reason


class ChangeLog:
    """At most `LOGGED_LINES` in `LOGGED_S`. The last change always gets its line in the end."""

    def __init__(self) -> None:
        self._told_s = deque([-math.inf] * LOGGED_LINES, LOGGED_LINES)
        self._latest, self._changes = "", 0

    def note(self, before: str, effort: str, reason: str) -> None:
        self._latest = f"effort changed from {before} to {effort}: {reason}"
        self._changes += 1

    def line(self, now_s: float) -> str:
        if not self._changes or now_s - self._told_s[0] < LOGGED_S:
            return ""
        self._told_s.append(now_s)
        held, self._changes = self._changes - 1, 0
        return self._latest + f" ({held} earlier changes were not logged)" * bool(held)
