"""The ways in which the load can vary during a trial."""

import itertools
from typing import NamedTuple

from coherer_dsp.schedule import Schedule, Step

SHAPES = ("ramp", "steady", "bursts")
CALM_SHARE = 0.4  # The load between overloads is this share of the highest lossless load.
WARM_UP_S = (
    0.7  # A new node's first blocks are short and its first calls slow, so they do not count.
)
# A node's buffers absorb the start of an overload and drain after its end, which would flatter the
# result. So a load lasts this long before the counting starts, and this long after it ends.
SETTLE_S, TAIL_S = 1.2, 0.8
REST_S = 1.5  # A last part at the calm load shows whether the node recovers.
PEAK_FACTOR = 2.0  # The default peak is this many times the highest lossless load.
RAMP = ((0.25, 0.2), (0.5, 0.2), (1, 0.6))  # each step's share of the peak, and of the time
BURST_S, BETWEEN_BURSTS_S = 1.5, 3.5


class Part(NamedTuple):
    """A stretch of time at one load."""

    seconds: float
    load: float
    counts: bool = True  # whether the messages of this part count towards the result


Shape = list[Part]


def held_at(load: float, seconds: float) -> Shape:
    """Return a constant load, of which `seconds` count."""
    return [Part(WARM_UP_S + SETTLE_S, load, False), Part(seconds, load), Part(TAIL_S, load, False)]


def make_shape(name: str, seconds: float, lossless: float, peak: float | None) -> Shape:
    """Return the named shape with about `seconds` that count, followed by a rest.

    `lossless` is the highest load with no loss. The default peak is never below real time.
    """
    peak = peak or max(PEAK_FACTOR * lossless, 1)
    calm = min(CALM_SHARE * lossless, peak)
    if name == "bursts":
        count = max(round(seconds / (BURST_S + BETWEEN_BURSTS_S)), 1)
        parts = [Part(BETWEEN_BURSTS_S, calm), Part(BURST_S, peak)] * count
    else:
        parts = []
        for load_share, time_share in RAMP if name == "ramp" else ((1, 1),):
            load = load_share * peak
            parts += [Part(SETTLE_S, load, False)] * (load > lossless or load == peak)
            parts.append(Part(time_share * seconds, load))
        parts.append(Part(TAIL_S, peak, False))
    parts = [Part(WARM_UP_S, calm, False), *parts, Part(REST_S, calm, False)]
    return [part._replace(load=float(f"{part.load:.3g}")) for part in parts]


def overload_of(shape: Shape, seconds: float) -> Shape:
    """Return the shape with no ramp before its peak, no rest, and at most about `seconds` more."""
    peak = max(part.load for part in shape)
    first = next(n for n, part in enumerate(shape) if n and part.load == peak)
    parts = shape[first:-1]
    starts_s = itertools.accumulate((part.seconds for part in parts), initial=0)
    early = (p for p, at_s in zip(parts, starts_s, strict=False) if at_s < seconds or not p.counts)
    return [shape[0], *(part._replace(seconds=min(part.seconds, seconds)) for part in early)]


def steps_of(shape: Shape, rate_hz: float) -> tuple[Step, ...]:
    return tuple(Step(round(part.seconds * part.load * rate_hz), part.load) for part in shape)


def schedule_of(shape: Shape, rate_hz: float) -> Schedule:
    return Schedule(steps_of(shape, rate_hz), rate_hz)
