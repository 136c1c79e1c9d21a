"""`coherer loadtest --simulated`: compare the policies on a simulated clock."""

import contextlib
import hashlib
import io
import logging
from pathlib import Path

import msgspec

from coherer_bench.loadtest import shapes
from coherer_bench.loadtest.reference import LONGEST_S
from coherer_bench.loadtest.running import PEAK, Request, planned, scratch_folder
from coherer_core.errors import InputError
from coherer_node.config.plan import Plan
from coherer_node.pipeline.simulation import Outcome, Trace, play

log = logging.getLogger(__name__)

COSTS, RESULT = "costs.json", "simulated.json"


class Comparison(msgspec.Struct, kw_only=True):
    version: int = 1
    frames_per_s: float  # that the decoder tries
    lossless_load: float
    shape: shapes.Shape
    outcomes: dict[str, Outcome]


def _measured_once(path: Path, plan: Plan, trace: Trace) -> float:
    """Frames a second on one core. It is kept, so that the next answer is the same."""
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
    with scratch_folder(request.out) as folder:
        plan = planned(request, folder)
        most = int(LONGEST_S * plan.signal.rate_hz) * plan.signal.sample_format.sample_bytes
        with plan.recording.open() as file:
            trace = Trace.of(plan, io.BytesIO(io.BufferedReader(file).read(most)))
    if not any(trace.targets):
        raise InputError(f"the recording gives no {plan.protocol.title} messages; check --protocol")
    rate = plan.settings.decoder.max_frames_per_s or _measured_once(
        request.out / COSTS, plan, trace
    )
    lossless = rate * trace.seconds / len(trace.frames)
    peak = request.peak or max(PEAK * lossless, 1)
    shape = shapes.shape(request.shape, request.seconds, lossless, peak)
    outcomes = {p.value: play(plan, trace, p, rate, shape[:-1]) for p in request.policies}
    found = Comparison(
        frames_per_s=rate, lossless_load=lossless, shape=shape[:-1], outcomes=outcomes
    )
    (request.out / RESULT).write_bytes(msgspec.json.encode(found))
    return found


def table(found: Comparison) -> str:
    peak = max(load for _, load in found.shape)
    lines = [
        f"Simulated: a decoder that tries {found.frames_per_s:,g} frames a second keeps up with "
        f"{found.lossless_load:.3g} times real time. The peak is {peak:g}.",
        "policy        on time    late    lost  longest wait, s  drained after, s",
    ]
    for policy, each in found.outcomes.items():
        on_time, late, lost = (
            n / max(each.offered, 1) for n in (each.on_time, each.late, each.lost)
        )
        lines.append(
            f"{policy:<12}{on_time:>9.1%}{late:>8.1%}{lost:>8.1%}"
            f"{each.longest_wait_s:>17.2f}{each.drained_s:>18.1f}"
        )
    return "\n".join(lines)
