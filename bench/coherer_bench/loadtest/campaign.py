"""Find the highest load with no loss, then go past it with each policy."""

import itertools
import math
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import get_args

import msgspec

from coherer_bench.loadtest.reference import Reference
from coherer_bench.loadtest.results import Capacity, Check, Limiter, Moment, PolicyRun
from coherer_bench.loadtest.shapes import Shape
from coherer_bench.loadtest.trial import Trial, percentiles
from coherer_core.efforts import EffortName
from coherer_core.records.reasons import Policy
from coherer_node.config.plan import Plan

RUNG_S = 1.6  # long enough for a load 10% too high to show in the latency
RUNG = 1.12  # each load over the last
RUNGS = 40
FIRST_RUNG = 0.45  # of the speed that an unhurried decoder reaches
RETREAT, LEAST_LOAD = 0.3, 0.01  # for another try, if the first rung loses
BEHIND_MS = 150.0  # of median latency beyond its least: the node is falling behind
# Slow frames' latency goes with their length. For them it is this many waiting, and this long's.
BEHIND_FRAMES, BEHIND_S = 8, 0.25
CHECK_S = 5.0
EFFORTS = get_args(EffortName)[::-1]  # the greatest first
BUSY_CORES = 0.8  # a DSP stage that takes this much of its one core is the limit

# Is told what is going on, and the share of that which is done.
Progress = Callable[[str, float], None]


def with_queue(plan: Plan, **rules: object) -> Plan:
    queue = msgspec.structs.replace(plan.settings.queue, **rules)
    return msgspec.structs.replace(
        plan, settings=msgspec.structs.replace(plan.settings, queue=queue)
    )


def _limiter(last: list[Moment]) -> Limiter:
    if last[-1].unwritten_messages and not (last[-1].blind_s or last[-1].dropped_frames):
        return "output"
    busy = statistics.mean(moment.dsp_cores for moment in last) > BUSY_CORES
    return "DSP stage" if last[-1].blind_s or (busy and not last[-1].dropped_frames) else "decoder"


def _climb(trial: Trial, folder: Path, progress: Progress) -> Capacity:
    """Stop at the first rung that drops a frame, sheds work, misses a sample or falls behind."""
    loads, moments, least_ms, behind = [step.speed for step in trial.steps], [], math.inf, 0
    found = Capacity(load=loads[-1], failing_load=0, set_by="nothing tried", queue_peak_frames=0)
    for moment in trial.play(folder):
        moments.append(moment)
        progress(f"raising the load: {moment.load:g} times real time", 0)
        if trial.plan.protocol.slow_frames:
            most = BEHIND_FRAMES + BEHIND_S * trial.reference.frames_per_s * moment.load
            behind = behind + 1 if moment.depth_frames > most else 0
        elif moment.latency_ms:
            least_ms = min(least_ms, moment.latency_ms[0])
            behind = behind + 1 if moment.latency_ms[0] > least_ms + BEHIND_MS else 0
        lost = moment.dropped_frames or moment.blind_s or moment.messages_lost >= 1
        if lost or moment.unwritten_messages or behind > 1:
            # What shows now began a moment ago, perhaps on the rung before.
            rung = trial.schedule.step_at((moment.at_s - RUNG_S / 2) * 1e9)
            found.load, found.failing_load = loads[rung - 1] if rung else 0, loads[rung]
            found.set_by = _limiter(moments[-3:])
            trial.stop()
    found.queue_peak_frames = max(
        (m.depth_frames for m in moments if m.load <= found.load), default=0
    )
    return found


def find_capacity(plan: Plan, reference: Reference, folder: Path, progress: Progress) -> Capacity:
    cap = plan.settings.decoder.max_frames_per_s or math.inf
    first = FIRST_RUNG * min(reference.speed, cap / reference.frames_per_s)
    while True:
        ladder = [(RUNG_S, float(f"{first * RUNG**n:.3g}")) for n in range(RUNGS)]
        trial = Trial(with_queue(plan, policy=Policy.SNR), reference, ladder)
        found, first = _climb(trial, folder, progress), first * RETREAT
        if found.load or first < LEAST_LOAD:
            return found


def check(plan: Plan, reference: Reference, folder: Path, progress: Progress) -> list[Check]:
    """Run the plan at real time, and with less effort for as long as it falls behind."""
    checks, decoder = [], plan.settings.decoder
    for effort in EFFORTS[EFFORTS.index(decoder.effort) :]:
        settings = msgspec.structs.replace(
            plan.settings, decoder=msgspec.structs.replace(decoder, effort=effort)
        )
        trial = Trial(msgspec.structs.replace(plan, settings=settings), reference, [(CHECK_S, 1.0)])
        doing = f"checking the advice at real time, with the effort {effort}"
        found = _climb(trial, folder, lambda *_: progress(doing, 0))  # noqa: B023
        checks.append(Check(effort=effort, held=not found.failing_load))
        if checks[-1].held:
            break
    return checks


def _recovery_s(moments: list[Moment], end_s: float) -> float:
    """Until the last moment with pressure, a spill or a new loss."""
    troubled = [
        now.at_s
        for then, now in itertools.pairwise(moments)
        if now.pressure
        or now.spill_frames
        or (now.dropped_frames, now.blind_s) != (then.dropped_frames, then.blind_s)
        or now.messages_lost != then.messages_lost
    ]
    return round(max([end_s, *troubled]) - end_s, 1)


def run_policy(
    plan: Plan, reference: Reference, shape: Shape, folder: Path, progress: Progress
) -> PolicyRun:
    trial, moments, policy = Trial(plan, reference, shape), [], plan.settings.queue.policy.value
    length_s = trial.schedule.length_ns * 1e-9
    for moment in trial.play(folder):
        moments.append(moment)
        progress(f"overloading under {policy}", min(moment.at_s / length_s, 1))
    return PolicyRun(
        policy=policy,
        kept=trial.kept(),
        latency_ms=percentiles(trial.latencies),
        recovery_s=_recovery_s(moments, length_s - shape[-1][0]),
        moments=moments,
        ledger=trial.summary,
    )
