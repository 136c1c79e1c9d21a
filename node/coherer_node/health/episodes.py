"""Group a stream's losses into episodes, and decide whether the latest is still in progress.

    steps      . . x x . . . x x . . . x . . . . . . . . . . . . . . . .
    "losing"       -------   -----------------------
    episode        |-------------------|                   LULL_S later, it is closed

A lone burst is spoken of in the past tense almost at once. When the loss returns, the lull between
the bursts is measured, and the present tense then lasts through such lulls. A stall or a
restart has an episode of its own, unless it keeps coming back.
"""

from collections import Counter, deque
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from coherer_core.uplink.status import Cause, Loss
from coherer_node.health.causes import describe_ways

LULL_S = 15.0  # An episode is closed after this long with no loss.
# A loss is in progress for at least this long after its last step. It must exceed the time between
# two of the DSP stage's longest blocks.
LEAST_HOLD_S = 2.0
HOLD_LULLS = 2.0  # A bursty loss is in progress for this many times its longest recent lull.
SHARE_S = 60.0  # the time over which the lost share and the lulls are measured
CAUSE_S = 10.0  # A loss in progress is put down to the main cause of this much time.
LONE_EVENTS = 2  # More stalls or restarts than this in a row are one bursty loss.
KEPT_S = 3600.0  # An episode is reported for as long as the page's chart shows it.


class Step(NamedTuple):
    """The losses between two statuses. Times are on the monotonic clock."""

    from_s: float
    to_s: float
    lost: float  # the estimated messages
    messages: int  # decoded
    ways: dict[str, float]  # the frames or the seconds of each
    blind: bool = False
    cause: tuple[str, Cause] | None = None  # with its kind; None if the loss is too small to count
    over: bool = False  # The loss was reported only after its end, or while the node was deaf.
    event_s: float | None = None  # the end of the stall or the restart that the loss follows
    spill_refusal: str = ""


class _Causes:
    """Weighs the causes of some steps by the messages that each cause cost."""

    def __init__(self, steps: Iterable[Step] = ()) -> None:
        self._weights: dict[str, float] = {}
        self._latest: dict[str, Cause] = {}
        for step in steps:
            self.add(step)

    def add(self, step: Step) -> None:
        if step.cause:
            kind, self._latest[kind] = step.cause
            # Blind time may have no estimate, so it weighs at least as a message a second.
            weight = max(step.lost, (step.to_s - step.from_s) * step.blind)
            self._weights[kind] = self._weights.get(kind, 0.0) + weight

    @property
    def main(self) -> Cause:
        return self._latest[max(self._weights, key=self._weights.__getitem__)]


class _Episode:
    """The sums of one episode, and its latest steps."""

    def __init__(self, first: Step) -> None:
        self.from_s, self.to_s = first.from_s, first.to_s
        self.lost, self.ways, self.causes = 0.0, Counter[str](), _Causes()
        self.deaf_s = 0.0  # the part of the episode in which the node was deaf
        self.spill_refusal, self.event_s = "", first.event_s
        self.steps = deque[Step]()

    def add(self, step: Step) -> None:
        self.steps.append(step)
        while self.steps[0].to_s < step.to_s - SHARE_S:
            self.steps.popleft()
        if step.cause:
            self.to_s, self.lost = step.to_s, self.lost + step.lost
            self.spill_refusal = step.spill_refusal or self.spill_refusal
            self.deaf_s += (step.to_s - step.from_s) * step.over
            self.event_s = step.event_s
            self.ways.update(step.ways)
            self.causes.add(step)

    @property
    def share(self) -> float:
        lost = sum(step.lost for step in self.steps)
        return lost / (lost + sum(step.messages for step in self.steps)) if lost >= 1 else 0.0

    @property
    def active_steps(self) -> list[Step]:
        """The latest steps whose loss was in progress when it was reported."""
        return [step for step in self.steps if step.cause and not step.over]

    @property
    def lull_s(self) -> float:
        """The longest recent pause between bursts, or 0 if the loss is not bursty."""
        pauses_s = (
            later.from_s - earlier.to_s
            for earlier, later in pairwise(self.active_steps)
            if later.event_s is None or later.event_s != earlier.event_s
        )
        longest_s = max(pauses_s, default=0.0)
        return longest_s if HOLD_LULLS * longest_s > LEAST_HOLD_S else 0.0


class LossEpisodes:
    """Takes a stream's steps, and describes its latest episode of loss."""

    def __init__(self, warn_share: float) -> None:
        self._warn_share = warn_share
        self._open: _Episode | None = None
        self._reported: _Episode | None = None  # the latest that was large enough to report
        self._events = 0  # the stalls and restarts in a row, with no lull of LULL_S
        self.share = self.losing_s = 0.0  # Both are 0 unless a loss is in progress.
        self.latest: Loss | None = None

    def _episode_for(self, step: Step) -> _Episode | None:
        """Return the episode that a step continues or begins, or None in a calm."""
        episode = self._open
        if episode is None or step.from_s - episode.to_s > LULL_S:
            self._events = int(step.event_s is not None)
            return _Episode(step) if step.cause else None
        if step.cause and step.event_s != episode.event_s:
            self._events += step.event_s is not None
            if not self.losing_s and self._events <= LONE_EVENTS:
                return _Episode(step)
        return episode

    def add(self, step: Step) -> None:
        now_s = step.to_s
        self._open = episode = self._episode_for(step)
        self.share = self.losing_s = lull_s = 0.0
        active: list[Step] = []
        if episode:
            episode.add(step)
            active, lull_s = episode.active_steps, episode.lull_s
            if episode.share > self._warn_share or any(each.blind for each in episode.steps):
                self._reported = episode
                hold_s = min(max(HOLD_LULLS * lull_s, LEAST_HOLD_S), LULL_S)
                if active and now_s - active[-1].to_s < hold_s:
                    self.share = episode.share
                    self.losing_s = max(episode.to_s - episode.from_s - episode.deaf_s, 0.0)
        if (shown := self._reported) is None or now_s - shown.to_s > KEPT_S:
            self.latest = None
            return
        causes = shown.causes
        if self.losing_s:
            causes = _Causes(each for each in active if each.to_s > active[-1].to_s - CAUSE_S)
        self.latest = Loss(
            messages=round(shown.lost, 1),
            lasted_s=round(shown.to_s - shown.from_s, 1),
            ago_s=round(now_s - shown.to_s, 1),
            in_bursts=bool(self.losing_s and lull_s),
            ways=describe_ways(shown.ways, shown.spill_refusal),
            cause=causes.main,
        )
