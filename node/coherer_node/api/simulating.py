"""The function `coherer.simulate`."""

import contextlib
import math
from collections.abc import Callable, Iterable
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from coherer_core.errors import InputError
from coherer_core.kernels import Array
from coherer_core.records.reasons import Policy
from coherer_node.api.sources import Options, Source, argument, as_float, open_source, plan_source
from coherer_node.pipeline.simulation import Outcome, Trace, simulate_policy

# The fields of a frame that a queue can know before the frame is decoded.
QUEUE_FIELDS = (
    "seq", "captured_ns", "snr_db", "chance", "offset_hz", "channel", "target", "frame_class",
)  # fmt: skip
MIN_LOAD, MAX_LOAD = 0.01, 1e5
MIN_FRAMES_PER_S = 0.01
DEFAULT_DECODED_SHARE = 0.5  # A decoder that manages half of the frames makes the policies differ.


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
    arriving_per_s = len(trace.frames) / max(trace.seconds, 1e-9) * speed
    rate = rate or max(DEFAULT_DECODED_SHARE * arriving_per_s, MIN_FRAMES_PER_S)
    steps = [(trace.seconds / speed, speed)]
    outcomes = {
        policy.value: simulate_policy(plan, trace, policy, rate, steps) for policy in chosen
    }
    if value:
        returned = value({name: trace.frames[name].copy() for name in QUEUE_FIELDS})
        with argument("value", "a function that returns a number for each frame, and no NaN"):
            values = np.asarray(returned, float).reshape(len(trace.frames))
            if np.isnan(values).any():
                raise ValueError
        outcomes["value"] = simulate_policy(plan, trace, Policy.SNR, rate, steps, values)
    return outcomes
