"""Compare the policies on a simulated clock, for `coherer loadtest --simulated`."""

import contextlib
import hashlib
import io
import logging
from pathlib import Path

import msgspec

from coherer_bench.loadtest import shapes
from coherer_bench.loadtest.reference import MAX_RECORDING_S
from coherer_bench.loadtest.running import Request, make_test_plan, scratch_folder
from coherer_core.errors import InputError
from coherer_node.config.plan import Plan
from coherer_node.pipeline.simulation import Outcome, Trace, simulate_policy

log = logging.getLogger(__name__)

COSTS, RESULT = "costs.json", "simulated.json"


class Comparison(msgspec.Struct, kw_only=True):
    """The whole of simulated.json."""

    version: int = 1
    frames_per_s: float  # the decoder's speed
    lossless_load: float  # the highest load with which that decoder keeps up
    shape: shapes.Shape
    outcomes: dict[str, Outcome]  # by policy


def _cached_frames_per_s(path: Path, plan: Plan, trace: Trace) -> float:
    """Return the decoder's speed on one core. Save it in `path`, so that later runs agree."""
    key = hashlib.sha256(trace.frames["sample"].tobytes()).hexdigest()[:16]
    key, costs = f"{plan.protocol.name} {plan.settings.decoder.effort} {key}", dict[str, float]()
    with contextlib.suppress(OSError, msgspec.DecodeError):
        costs = msgspec.json.decode(path.read_bytes(), type=dict[str, float])
    if not 0.01 <= costs.get(key, 0) <= 1e9:
        costs[key] = float(f"{len(trace.frames) / max(trace.cpu_s, 1e-6):.3g}")
        path.write_bytes(msgspec.json.encode(costs))
        log.info("measured the decoder's speed; remove %s to measure it again", path)
    return costs[key]


def compare(request: Request) -> Comparison:
    """Simulate each policy, and write the results to simulated.json."""
    with scratch_folder(request.out) as folder:
        plan = make_test_plan(request, folder)
        max_bytes = (
            int(MAX_RECORDING_S * plan.signal.rate_hz) * plan.signal.sample_format.sample_bytes
        )
        with plan.recording.open() as file:
            trace = Trace.of(plan, io.BytesIO(io.BufferedReader(file).read(max_bytes)))
    if not any(trace.targets):
        raise InputError(f"the recording gives no {plan.protocol.title} messages; check --protocol")
    frames_per_s = plan.settings.decoder.max_frames_per_s or _cached_frames_per_s(
        request.out / COSTS, plan, trace
    )
    lossless = frames_per_s * trace.seconds / len(trace.frames)
    # The simulation drains its own queue, so it needs no final rest.
    shape = shapes.make_shape(request.shape, request.seconds, lossless, request.peak)[:-1]
    outcomes = {
        p.value: simulate_policy(plan, trace, p, frames_per_s, shape) for p in request.policies
    }
    comparison = Comparison(
        frames_per_s=frames_per_s, lossless_load=lossless, shape=shape, outcomes=outcomes
    )
    (request.out / RESULT).write_bytes(msgspec.json.encode(comparison))
    return comparison


def table(comparison: Comparison) -> str:
    peak = max(load for _, load in comparison.shape)
    lines = [
        f"Simulated: a decoder that tries {comparison.frames_per_s:,g} frames a second keeps up "
        f"with {comparison.lossless_load:.3g} times real time. The peak load is {peak:g}.",
        "policy        on time    late    lost  longest wait, s  drained after, s",
    ]
    for policy, outcome in comparison.outcomes.items():
        on_time, late, lost = (
            n / max(outcome.offered, 1) for n in (outcome.on_time, outcome.late, outcome.lost)
        )
        lines.append(
            f"{policy:<12}{on_time:>9.1%}{late:>8.1%}{lost:>8.1%}"
            f"{outcome.longest_wait_s:>17.2f}{outcome.drained_s:>18.1f}"
        )
    return "\n".join(lines)
