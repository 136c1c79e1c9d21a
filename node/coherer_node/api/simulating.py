"""The function `coherer.simulate`."""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from coherer_core.buckets import SECOND_NS
from coherer_core.efforts import EFFORTS
from coherer_core.errors import InputError
from coherer_core.frames.batch import Batch
from coherer_core.kernels import Array
from coherer_core.records.reasons import Policy
from coherer_dsp.schedule import Schedule, Step
from coherer_node.api.sources import Options, Source, argument, as_float, open_source, plan_source
from coherer_node.config.plan import Plan, with_settings
from coherer_node.pipeline.decoding import live_dispatcher
from coherer_node.pipeline.dispatching import JobOutput
from coherer_node.pipeline.simulation import Machine, Outcome, SimulatedNode
from coherer_node.pipeline.trace import FrameResults, Trace
from coherer_queues.queue.governor import Governor
from coherer_queues.queue.ranking import TOP_RANK, Ranker

# The fields of a frame that a queue can know before the frame is decoded.
QUEUE_FIELDS = (
    "seq", "captured_ns", "snr_db", "chance", "offset_hz", "channel", "target", "frame_class",
)  # fmt: skip
MIN_LOAD, MAX_LOAD = 0.01, 1e5
MIN_FRAMES_PER_S = 0.01
DEFAULT_DECODED_SHARE = 0.5  # A decoder that manages half of the frames makes the policies differ.
# The dispatcher is told of a job of this length, so that it knows the service rate from the start.
PRIMING_S = 100


class _GivenValueRanker(Ranker):
    """Ranks frames by the caller's values. Classes, and so reservations, work as usual."""

    def __init__(self, plan: Plan, values: Array) -> None:
        super().__init__(plan.settings.classes.weights, ())
        distinct, places = np.unique(values, return_inverse=True)
        self._ranks = (places * TOP_RANK // max(len(distinct) - 1, 1)).astype(np.int16)

    def rank(self, batch: Batch, now_ns: int, policies: Sequence[Policy] = ()) -> Array:
        super().rank(batch, now_ns)
        return self._ranks.take(batch.frames["seq"], mode="wrap")


def _simulate_policy(
    plan: Plan, trace: Trace, policy: Policy, frames_per_s: float, load: float,
    values: Array | None = None,
) -> Outcome:  # fmt: skip
    """Play a trace to a decoder that tries `frames_per_s`, and that sheds no work.

    `values`, if given, holds a number for each frame, by which the frames are ranked.
    """
    plan, effort = with_settings(plan, "queue", policy=policy), plan.settings.decoder.effort
    dispatcher, level = live_dispatcher(plan, threads=1), EFFORTS.index(effort)
    dispatcher.governor = Governor(effort)
    primed = round(PRIMING_S * frames_per_s)
    dispatcher.service_rate.note_served(level, primed, PRIMING_S * SECOND_NS, 0)
    if values is not None:
        dispatcher.ranker = _GivenValueRanker(plan, values)
    live, late, waits_ns = Counter[int](), Counter[int](), [0]

    def count(output: JobOutput) -> None:
        (late if output.late else live).update(output.messages["target"].tolist())
        if not output.late:
            waits_ns.append(node.now_ns - int(output.frames["captured_ns"].min()))

    machine = Machine({level: np.full(len(trace.frames), 1 / frames_per_s)}, {level: 0.0})
    node = SimulatedNode(plan, FrameResults({level: trace}), machine, dispatcher, count)
    schedule = Schedule([Step(trace.samples, load)], plan.signal.rate_hz)
    for _ in node.play(schedule):
        pass
    offered = Counter(trace.messages["target"].tolist())
    return Outcome(
        offered=offered.total(),
        on_time=live.total(),
        late=late.total(),
        by_target={trace.names[t]: (n, live[t] + late[t]) for t, n in offered.most_common()},
        longest_wait_s=max(waits_ns) / SECOND_NS,
        drained_s=max(node.now_ns - schedule.length_ns, 0) / SECOND_NS,
        summary=dispatcher.totals().summary(),
    )


def simulate(
    source: Source,
    *,
    frames_per_s: float | None = None,
    load: float = 1.0,
    policies: Iterable[str] | None = None,
    value: Callable[[dict[str, Array]], ArrayLike] | None = None,
    max_frames: int | None = None,
    max_age_s: float | None = None,
    watch: Iterable[str] = (),
    **options: Unpack[Options],
) -> dict[str, Outcome]:
    """Compare the queue's policies on a recording, with a decoder that cannot keep up.

    The source is decoded once. Its frames are then played through the node's real queue under each
    policy, on a simulated clock. Every frame takes the decoder the same time, and gives the
    messages that it gave at first. The same arguments therefore always give the same result.

    Args:
        source: The path of a recording, a NumPy array, or an iterable of arrays, as for `decode`.
        frames_per_s: The speed of the simulated decoder. The default is half the rate at which
            frames arrive.
        load: The speed at which the recording plays, as a multiple of real time.
        policies: The names of the policies to compare. The default is all of them.
        value: A ranking of your own. The function gets a dict of arrays with an element for each
            frame: "seq", "captured_ns", "snr_db", "chance", "offset_hz", "channel", "target" and
            "frame_class". It returns a number for each frame. The result then has one more
            outcome, "value", from a queue that drops the frames with the lowest numbers first.
        max_frames: The most frames that the queue holds. The default is the node's.
        max_age_s: The longest that a frame may wait in the queue. The default is the node's.
        watch: The targets whose frames are dropped last, written as for `--watch`.
        **options: Any keyword arguments of `decode`.

    Returns:
        An `Outcome` for each policy, by the policy's name.

    Raises:
        InputError: The source or an argument cannot be used.
    """
    rate, speed = as_float("frames_per_s", frames_per_s), as_float("load", load)
    if speed is None or not MIN_LOAD <= speed <= MAX_LOAD:
        raise InputError(f"`load` must be from {MIN_LOAD:g} to {MAX_LOAD:g}")
    if rate is not None and not MIN_FRAMES_PER_S <= rate < math.inf:
        raise InputError(f"`frames_per_s` must be finite, and at least {MIN_FRAMES_PER_S:g}")
    with argument("policies", f"a list of policies from {', '.join(Policy)}"):
        chosen = list(Policy if policies is None else map(Policy, policies))
    with argument("watch", "a list of targets"):
        watched = [watch] if isinstance(watch, str) else list(watch)
    if not (value is None or callable(value)):
        raise InputError("`value` must be a function")
    extra_settings = {
        "queue.max_frames": int(max_frames) if isinstance(max_frames, np.integer) else max_frames,
        "queue.max_age_s": as_float("max_age_s", max_age_s),
        "decoder.watch": watched,
    }
    plan, samples = plan_source(source, options, extra_settings)
    with contextlib.closing(open_source(plan, samples)) as stream:
        trace = Trace.of(plan, stream)
    arriving_per_s = len(trace.frames) / max(trace.samples, 1) * plan.signal.rate_hz * speed
    rate = rate or max(DEFAULT_DECODED_SHARE * arriving_per_s, MIN_FRAMES_PER_S)
    outcomes = {
        policy.value: _simulate_policy(plan, trace, policy, rate, speed) for policy in chosen
    }
    if value:
        returned = value({name: trace.frames[name].copy() for name in QUEUE_FIELDS})
        with argument("value", "a function that returns a number for each frame, and no NaN"):
            values = np.asarray(returned, float).reshape(len(trace.frames))
            if np.isnan(values).any():
                raise ValueError
        outcomes["value"] = _simulate_policy(plan, trace, Policy.SNR, rate, speed, values)
    return outcomes
