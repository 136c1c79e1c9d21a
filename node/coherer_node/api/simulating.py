"""`coherer.simulate`."""

import contextlib
import math
from collections.abc import Callable, Iterable
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from coherer_core.errors import InputError
from coherer_core.kernels import Array
from coherer_core.records.reasons import Policy
from coherer_node.api.sources import Options, Source, argument, number, opened, planned
from coherer_node.pipeline.simulation import Outcome, Trace, play

OWN = "value"
# What a queue can know of a frame before it is decoded.
KNOWN = "seq", "captured_ns", "snr_db", "chance", "offset_hz", "channel", "target", "frame_class"
LEAST_LOAD, MOST_LOAD = 0.01, 1e5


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
    """Play a recording through the real queue under each policy, on a simulated clock.

    The decoder tries `frames_per_s`, by default half of what comes, and the recording plays at
    `load` times real time. `value` takes the columns of all frames and returns a number for each.
    It adds the outcome "value", in which the frame with the least goes. The other arguments are
    those of `decode`. The same arguments always give the same answer.
    """
    rate, speed = number("frames_per_s", frames_per_s), number("load", load)
    if speed is None or not LEAST_LOAD <= speed <= MOST_LOAD:
        raise InputError(f"`load` must be from {LEAST_LOAD:g} to {MOST_LOAD:g}")
    if rate is not None and not 0.01 <= rate < math.inf:
        raise InputError("`frames_per_s` must be a finite number from 0.01 up")
    with argument("policies", f"a list of some of {', '.join(Policy)}"):
        chosen = list(Policy if policies is None else map(Policy, policies))
    with argument("watch", "a list of targets"):
        watched = [watch] if isinstance(watch, str) else list(watch)
    if not (value is None or callable(value)):
        raise InputError("`value` must be a function")
    more = {
        "queue.max_frames": int(max_frames) if isinstance(max_frames, np.integer) else max_frames,
        "queue.max_age_s": number("max_age_s", max_age_s),
        "decoder.watch": watched,
    }
    plan, samples = planned(source, options, more)
    with contextlib.closing(opened(plan, samples)) as stream:
        trace = Trace.of(plan, stream)
    rate = rate or max(len(trace.frames) / max(trace.seconds, 1e-9) * speed / 2, 0.01)
    steps = [(trace.seconds / speed, speed)]
    found = {policy.value: play(plan, trace, policy, rate, steps) for policy in chosen}
    if value:
        given = value({name: trace.frames[name].copy() for name in KNOWN})
        with argument("value", "a function that returns a number for each frame, and no NaN"):
            values = np.asarray(given, float).reshape(len(trace.frames))
            if np.isnan(values).any():
                raise ValueError
        found[OWN] = play(plan, trace, Policy.SNR, rate, steps, values)
    return found
