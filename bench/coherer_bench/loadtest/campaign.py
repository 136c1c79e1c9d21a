"""The phases of a load test: find the capacity, overload each policy, and check the advice."""

import itertools
import math
import statistics
from collections.abc import Callable
from pathlib import Path

import msgspec

from coherer_bench.loadtest.reference import Reference
from coherer_bench.loadtest.results import Bottleneck, Capacity, Check, PolicyRun, Reading
from coherer_bench.loadtest.shapes import Shape
from coherer_bench.loadtest.trial import Trial, latency_percentiles_ms
from coherer_core.efforts import EFFORTS
from coherer_core.records.reasons import Policy
from coherer_node.config.plan import Plan

# The search for the capacity raises the load in steps.
STEP_S = 1.6  # This is long enough for a load 10% too high to show in the latency.
STEP_FACTOR = 1.12  # Smaller steps would find the capacity more exactly, and take longer.
MAX_STEPS = 40
FIRST_LOAD_SHARE = 0.45  # The search starts at this share of the unloaded decoder's speed.
RETRY_FACTOR = 0.3  # If the first step already loses, the search starts again this much lower.
MIN_LOAD = 0.01

# The node is falling behind if its median latency has grown by this much from its lowest.
MAX_LATENCY_GROWTH_MS = 150.0
# A slow frame's latency depends on its length, so such protocols go by the queue's depth instead.
# Their node is behind if the queue holds this many frames more than arrive in this time.
MAX_WAITING_FRAMES, MAX_WAITING_S = 8, 0.25
BEHIND_READINGS = 2  # The node must be behind in this many readings in a row, as one may be noise.

BOTTLENECK_READINGS = 3  # the last readings, from which the bottleneck is judged
BUSY_DSP_CORES = 0.8  # A DSP stage that uses this much of its one core is the bottleneck.
CHECK_S = 5.0  # the length of the check at real time

# A function that is given the current activity in words, and the share of it that is done.
Progress = Callable[[str, float], None]


def with_queue_rules(plan: Plan, **rules: object) -> Plan:
    queue = msgspec.structs.replace(plan.settings.queue, **rules)
    return msgspec.structs.replace(
        plan, settings=msgspec.structs.replace(plan.settings, queue=queue)
    )


def _bottleneck(readings: list[Reading]) -> Bottleneck:
    """Name the part of the node that fell behind, from the readings up to the first loss."""
    last = readings[-1]
    if last.unwritten_messages and not (last.blind_s or last.dropped_frames):
        return "output"
    dsp_cores = statistics.mean(each.dsp_cores for each in readings[-BOTTLENECK_READINGS:])
    if last.blind_s or (dsp_cores > BUSY_DSP_CORES and not last.dropped_frames):
        return "DSP stage"
    return "decoder"


def _play_until_loss(trial: Trial, folder: Path, progress: Progress) -> Capacity:
    """Play the trial until the node drops a frame, sheds work, misses a sample or falls behind."""
    loads, readings = [step.speed for step in trial.steps], []
    lowest_latency_ms, behind = math.inf, 0
    capacity = Capacity(load=loads[-1], failing_load=0, set_by="nothing tried", queue_peak_frames=0)
    for reading in trial.play(folder):
        readings.append(reading)
        progress(f"raising the load: {reading.load:g} times real time", 0)
        if trial.plan.protocol.slow_frames:
            frames_per_s = trial.reference.frames_per_s * reading.load
            max_depth = MAX_WAITING_FRAMES + MAX_WAITING_S * frames_per_s
            behind = behind + 1 if reading.depth_frames > max_depth else 0
        elif reading.latency_ms:
            median_ms = reading.latency_ms[0]
            lowest_latency_ms = min(lowest_latency_ms, median_ms)
            behind = behind + 1 if median_ms > lowest_latency_ms + MAX_LATENCY_GROWTH_MS else 0
        lost = reading.dropped_frames or reading.blind_s or reading.messages_lost >= 1
        if lost or reading.unwritten_messages or behind >= BEHIND_READINGS:
            # A loss takes a while to show, so blame the load of half a step earlier.
            step = trial.schedule.step_at((reading.at_s - STEP_S / 2) * 1e9)
            capacity.load, capacity.failing_load = loads[step - 1] if step else 0, loads[step]
            capacity.set_by = _bottleneck(readings)
            trial.stop()
    capacity.queue_peak_frames = max(
        (each.depth_frames for each in readings if each.load <= capacity.load), default=0
    )
    return capacity


def find_capacity(plan: Plan, reference: Reference, folder: Path, progress: Progress) -> Capacity:
    """Raise the load step by step, and return the highest load at which the node loses nothing."""
    max_frames_per_s = plan.settings.decoder.max_frames_per_s or math.inf
    first_load = FIRST_LOAD_SHARE * min(reference.speed, max_frames_per_s / reference.frames_per_s)
    while True:
        steps = [(STEP_S, float(f"{first_load * STEP_FACTOR**n:.3g}")) for n in range(MAX_STEPS)]
        trial = Trial(with_queue_rules(plan, policy=Policy.SNR), reference, steps)
        capacity = _play_until_loss(trial, folder, progress)
        first_load *= RETRY_FACTOR
        if capacity.load or first_load < MIN_LOAD:
            return capacity


def check_at_real_time(
    plan: Plan, reference: Reference, folder: Path, progress: Progress
) -> list[Check]:
    """Run the plan at real time, and again at each lower effort until the node keeps up."""
    checks, decoder = [], plan.settings.decoder
    for effort in EFFORTS[EFFORTS.index(decoder.effort) :: -1]:
        settings = msgspec.structs.replace(
            plan.settings, decoder=msgspec.structs.replace(decoder, effort=effort)
        )
        trial = Trial(msgspec.structs.replace(plan, settings=settings), reference, [(CHECK_S, 1.0)])
        progress(f"checking the advice at real time, with the effort {effort}", 0)
        capacity = _play_until_loss(trial, folder, lambda *_: None)
        checks.append(Check(effort=effort, held=not capacity.failing_load))
        if checks[-1].held:
            break
    return checks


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


def run_policy(
    plan: Plan, reference: Reference, shape: Shape, folder: Path, progress: Progress
) -> PolicyRun:
    """Play the shape through a new node, under the plan's policy."""
    trial, readings, policy = Trial(plan, reference, shape), [], plan.settings.queue.policy.value
    length_s = trial.schedule.length_ns * 1e-9
    for reading in trial.play(folder):
        readings.append(reading)
        progress(f"overloading under {policy}", min(reading.at_s / length_s, 1))
    rest_s, _ = shape[-1]
    return PolicyRun(
        policy=policy,
        kept=trial.kept(),
        latency_ms=latency_percentiles_ms(trial.latencies),
        recovery_s=_recovery_s(readings, length_s - rest_s),
        moments=readings,
        ledger=trial.summary,
    )
