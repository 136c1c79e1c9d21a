"""The phases of a load test: each effort at real time, the capacity, the policies and the queue."""

import itertools
import math
import statistics
from collections.abc import Callable, Iterator
from typing import NamedTuple

from coherer_bench.loadtest import shapes
from coherer_bench.loadtest.capacity import bottleneck, find_capacity
from coherer_bench.loadtest.reference import Reference
from coherer_bench.loadtest.results import Bottleneck, Capacity, Outcome, PolicyRun, Reading
from coherer_bench.loadtest.settings_file import as_toml
from coherer_bench.loadtest.shapes import Shape
from coherer_bench.loadtest.tally import Tally
from coherer_bench.loadtest.testbed import Trial, latency_percentiles_ms
from coherer_core.efforts import EFFORTS
from coherer_core.records.reasons import Policy
from coherer_node.config.plan import changed
from coherer_node.config.settings import Settings

# The search for the capacity uses this large a queue, so that the queue's size is never the limit.
SEARCH_QUEUE_FRAMES = 200_000
QUEUE_FACTOR = 4  # The sweep tries queues this many times smaller and larger.
# A node that kept this share of the messages kept up. Jobs of other sizes move the count slightly.
HELD_SHARE = 0.995
# Another policy or queue must keep this much more to be chosen, since runs vary by about as much.
MARGIN = 0.03
DISTURBED_MARGIN = 0.1  # the same, while other programs take the CPU
# A trial at real time is this many times longer if the node goes blind, which it does for a second
# at a time, or if its frames can wait for this long, so that an overload is slow to show.
LONGER, LONG_WAIT_S = 2.5, 2.0
LEAST_MESSAGES = 5  # With fewer in its usual length, such a trial plays the whole recording.

# A function that is given the current activity in words, and the share of it that is done.
Progress = Callable[[str, float], None]


class Played(NamedTuple):
    """A finished trial. Its outcome is that of its highest load."""

    settings: Settings
    outcome: Outcome
    run: PolicyRun


def _recovery_s(readings: list[Reading], overload_end_s: float) -> float:
    """Return the time from the overload's end to the last pressure, spilled frame or new loss."""
    overloaded_s = [
        now.at_s
        for before, now in itertools.pairwise(readings)
        if now.pressure
        or now.spill_frames
        or (now.dropped_frames, now.blind_s) != (before.dropped_frames, before.blind_s)
        or now.messages_lost != before.messages_lost
    ]
    return round(max([overload_end_s, *overloaded_s]) - overload_end_s, 1)


def _has_backlog(trial: Trial, readings: list[Reading]) -> bool:
    """Return whether frames that may wait for long were waiting all through the second half."""
    length_s = trial.schedule.length_ns * 1e-9
    half = [each for each in readings if length_s / 2 < each.at_s and each.load]
    waits_long = trial.settings.queue.max_age_s > LONG_WAIT_S
    return bool(half) and all(r.spill_frames or (waits_long and r.depth_frames) for r in half)


def judge(trial: Trial, readings: list[Reading]) -> Played:
    """Return the results of a trial that has ended."""
    settings, summary, kept = trial.settings, trial.summary, trial.tally.kept()
    effort, queue, peak = settings.decoder.effort, settings.queue, kept[-1]
    dropped, backlog = sum(summary["frames"]["dropped"].values()), _has_backlog(trial, readings)
    warm_up = [(r.dropped_frames, r.blind_s) for r in readings if r.at_s < trial.shape[0].seconds]
    lost = (dropped, summary["blind_seconds"]) != max(warm_up, default=(0, 0))
    lost |= effort != "auto" and summary["estimated_messages_lost"] > 0
    unwritten = any(each.unwritten_messages for each in readings)
    outcome = Outcome(
        load=peak.load,
        effort=effort,
        policy=queue.policy.value,
        max_frames=queue.max_frames,
        messages_per_s=round(peak.live / peak.seconds, 2),
        messages_kept=round(peak.share, 4),
        messages_on_time=round(peak.live_share, 4),
        tracks_kept=round(peak.track_share, 4),
        targets=len(peak.by_target),
        targets_lost=peak.targets_lost,
        dropped_frames=dropped,
        blind_s=summary["blind_seconds"],
        backlog=backlog,
        held=(peak.live_share >= HELD_SHARE or not (lost or peak.late))
        and not (backlog or unwritten),
        other_cores=trial.other_cores,
        settings=as_toml(settings),
    )
    run = PolicyRun(
        policy=outcome.policy,
        effort=effort,
        kept=kept,
        latency_ms=latency_percentiles_ms(trial.latencies),
        recovery_s=_recovery_s(readings, sum(part.seconds for part in trial.shape[:-1])),
        moments=readings,
        ledger=summary,
    )
    return Played(settings, outcome, run)


def best(trials: list[Played], usual: Played) -> Played:
    """Return the trial that kept the most on time, if that is clearly more than `usual` kept."""
    most = max(trials, key=lambda each: each.outcome.messages_on_time)
    # A share of this many messages has at most half this standard error.
    by_chance = 1 / math.sqrt(max(usual.run.kept[-1].offered, 1))
    margin = max(DISTURBED_MARGIN if usual.outcome.other_cores else MARGIN, by_chance)
    is_better = most.outcome.messages_on_time > usual.outcome.messages_on_time + margin
    return most if is_better else usual


def choose_effort(checks: list[Played]) -> Played:
    """Return the first trial that kept up. If none did, return the one that heard the most.

    The trials are in order of falling effort, and a higher effort must hear clearly more.
    """
    most = max(each.outcome.messages_per_s for each in checks)
    nearly = [each for each in checks if each.outcome.messages_per_s >= (1 - MARGIN) * most]
    return next((each for each in checks if each.outcome.held), nearly[-1])


def headroom(real_time: Played, cores: int) -> float:
    """Estimate the highest lossless load from the CPU that a trial which kept up used."""
    used = [
        max(each.dsp_cores, (each.dsp_cores + each.decoder_cores) / cores)
        for each in real_time.run.moments[1:]
    ]
    return max(1 / max(statistics.mean(used or [1]), 1e-3), 1)


class Campaign:
    """Runs trials, each at most once, and keeps all their results in `played`."""

    def __init__(
        self, make_trial: Callable[[Settings, Shape], Trial], seconds: float, progress: Progress
    ) -> None:
        self._make_trial, self._progress = make_trial, progress
        self._seconds = self._real_time_s = seconds
        self.played: dict[tuple[Settings, tuple[shapes.Part, ...]], Played] = {}

    def _readings(self, trial: Trial, activity: str) -> Iterator[Reading]:
        for reading in trial.play():
            self._progress(activity, min(reading.at_s * 1e9 / trial.schedule.length_ns, 1))
            yield reading

    def play(self, settings: Settings, shape: Shape) -> Played:
        if (key := (settings, tuple(shape))) not in self.played:
            queue, peak = settings.queue, max(part.load for part in shape)
            activity = (
                f"load {peak:g}: effort {settings.decoder.effort}, policy {queue.policy.value}, "
                f"queue {queue.max_frames:,}"
            )
            trial = self._make_trial(settings, shape)
            self.played[key] = judge(trial, list(self._readings(trial, activity)))
        return self.played[key]

    def at_real_time(self, settings: Settings) -> Played:
        return self.play(settings, shapes.held_at(1, self._real_time_s))

    def sweep_efforts(self, settings: Settings, reference: Reference) -> list[Played]:
        """Run each effort at real time, lowest first. `auto`, if it is set, replaces `max`."""
        (offered,) = Tally(reference, shapes.held_at(1, self._seconds)).kept()
        if offered.offered < LEAST_MESSAGES:
            self._real_time_s = max(self._seconds, reference.seconds)
        efforts = [*EFFORTS[:-1], "auto" if settings.decoder.effort == "auto" else EFFORTS[-1]]
        each = [changed(settings, "decoder", effort=effort) for effort in efforts]
        if settings.queue.max_age_s > LONG_WAIT_S or self.at_real_time(each[0]).outcome.blind_s:
            self.played.clear()
            self._real_time_s = max(LONGER * self._seconds, self._real_time_s)
        trials = [self.at_real_time(candidate) for candidate in each]
        if (last := trials[-1].outcome).effort == "auto" and trials[0].outcome.held:
            # Its queue grows only until enough work is shed, since the lowest effort keeps up.
            last.held |= last.backlog and not (last.dropped_frames or last.blind_s)
        return trials

    def capacity(self, real_time: Played, estimate: float, keeps_queue: bool) -> Capacity:
        """Find the highest lossless load for the settings of a trial at real time.

        `auto` loses nothing until the lowest effort does, so it is measured at that effort.
        """
        settings = changed(real_time.settings, "queue", policy=Policy.SNR)
        if not keeps_queue:
            settings = changed(settings, "queue", max_frames=SEARCH_QUEUE_FRAMES)
        if settings.decoder.effort == "auto":
            settings = changed(settings, "decoder", effort=EFFORTS[0])

        def start(shape: Shape) -> tuple[Trial, Iterator[Reading]]:
            trial = self._make_trial(settings, shape)
            return trial, self._readings(trial, f"raising the load from {shape[0].load:g}")

        under_load = [each for each in real_time.run.moments if each.load]
        behind: Bottleneck | None = None if real_time.outcome.held else bottleneck(under_load)
        return find_capacity(start, estimate, behind)

    def outcomes(self) -> list[Outcome]:
        """Return an outcome for each load and settings, in order. A constant load is preferred."""
        efforts, policies = [*EFFORTS, "auto"], list[str](Policy)
        by_place: dict[tuple[float, int, int, int], Outcome] = {}
        for (_, shape), (_, each, _) in self.played.items():
            effort, policy = efforts.index(each.effort), policies.index(each.policy)
            place = each.load, effort, policy, each.max_frames
            if place not in by_place or len({part.load for part in shape}) == 1:
                by_place[place] = each
        return [by_place[place] for place in sorted(by_place)]

    def sweep_policies(
        self, settings: Settings, policies: list[Policy], shape: Shape
    ) -> list[Played]:
        return [self.play(changed(settings, "queue", policy=each), shape) for each in policies]

    def sweep_queues(self, settings: Settings, shape: Shape) -> list[Played]:
        shape = shapes.overload_of(shape, self._seconds + shapes.SETTLE_S)
        return [self.play(each, shape) for each in other_queues(settings)]


def other_queues(settings: Settings) -> list[Settings]:
    """Return the settings with a smaller queue, and with a larger one."""
    frames = settings.queue.max_frames
    sizes = math.ceil(frames / QUEUE_FACTOR), frames * QUEUE_FACTOR
    return [changed(settings, "queue", max_frames=size) for size in sizes]
