"""Find the highest load at which a node loses nothing."""

import math
import statistics
from collections.abc import Callable, Iterator

from coherer_bench.loadtest.results import Bottleneck, Capacity, Reading
from coherer_bench.loadtest.shapes import Part, Shape
from coherer_bench.loadtest.testbed import Trial

STEP_S = 1.6  # This is long enough for a load 10% too high to show in the latency.
STEP_FACTOR = 1.12  # Smaller steps would find the capacity more exactly, and take longer.
MAX_STEPS = 40
SHOWS_AFTER_S = 0.6  # the time from the start of an overload until the node's status shows it
FIRST_LOAD_SHARE = 0.5  # The search starts at this share of the estimated capacity.
RETRY_FACTOR = 0.4  # If the first step already loses, the search starts again this much lower.
MIN_LOAD = 0.01

# The node is falling behind if its median latency has grown by this much from its lowest.
MAX_LATENCY_GROWTH_MS = 150.0
# A slow frame's latency depends on its length, so such protocols go by the queue's depth instead.
# Their node is behind if the queue holds this many frames more than arrive in this time.
MAX_WAITING_FRAMES, MAX_WAITING_S = 8, 0.25
BEHIND_READINGS = 2  # The node must be behind in this many readings in a row, as one may be noise.

BOTTLENECK_READINGS = 3  # the last readings, from which the bottleneck is judged
BUSY_DSP_CORES = 0.8  # A DSP stage that uses this much of its one core is the bottleneck.


def bottleneck(readings: list[Reading]) -> Bottleneck:
    """Name the part of the node that fell behind, from the readings up to a loss."""
    if not readings:
        return "DSP stage"  # No message came, so no reading was taken.
    last = readings[-1]
    if last.unwritten_messages and not (last.blind_s or last.dropped_frames):
        return "output"
    dsp_cores = statistics.mean(each.dsp_cores for each in readings[-BOTTLENECK_READINGS:])
    if last.blind_s or (dsp_cores > BUSY_DSP_CORES and not last.dropped_frames):
        return "DSP stage"
    return "decoder"


def _play_until_loss(trial: Trial, readings: Iterator[Reading]) -> Capacity:
    """Stop the trial when the node drops a frame, sheds work, misses a sample or falls behind."""
    loads, seen = [part.load for part in trial.shape], []
    lowest_latency_ms, behind = math.inf, 0
    capacity = Capacity(load=loads[-1], failing_load=0, set_by="nothing tried", queue_peak_frames=0)
    for reading in readings:
        seen.append(reading)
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
            # A loss takes a while to show, so blame an earlier load.
            step = trial.schedule.step_at((reading.at_s - SHOWS_AFTER_S - trial.interval_s) * 1e9)
            capacity.load, capacity.failing_load = loads[step - 1] if step else 0, loads[step]
            capacity.set_by, trial.stopping = bottleneck(seen), True
    if not seen and trial.summary["blind_seconds"]:  # The node was too slow to give any message.
        capacity.load, capacity.failing_load, capacity.set_by = 0, loads[0], bottleneck(seen)
    capacity.queue_peak_frames = max(
        (each.depth_frames for each in seen if each.load <= capacity.load), default=0
    )
    capacity.other_cores = trial.other_cores
    return capacity


def find_capacity(
    start: Callable[[Shape], tuple[Trial, Iterator[Reading]]], estimate: float,
    fell_behind: Bottleneck | None,
) -> Capacity:  # fmt: skip
    """Raise the load step by step, and return the highest load at which the node loses nothing.

    `fell_behind` is the part that did so in the longer trial at real time, or None if the node kept
    up. The search stays on that trial's side of real time, so the two never contradict each other.
    """
    first = FIRST_LOAD_SHARE * (min(estimate, 1) if fell_behind else estimate)
    lowest = MIN_LOAD if fell_behind else STEP_FACTOR
    while True:
        first = max(first, lowest)
        loads = [float(f"{first * STEP_FACTOR**n:.3g}") for n in range(MAX_STEPS)]
        shape = [Part(STEP_S, load, False) for load in loads if load < 1 or not fell_behind]
        capacity = _play_until_loss(*start(shape))
        if capacity.load or first == lowest:
            break
        first *= RETRY_FACTOR
    if not fell_behind:
        capacity.load = max(capacity.load, 1)
    elif not capacity.failing_load:
        capacity.failing_load, capacity.set_by = 1, fell_behind
    return capacity
