"""The AIS receiver for IQ samples: search a frame's slots, and cancel each burst that decodes."""

import numpy as np

from coherer_core.kernels import Array, Record, kernel
from coherer_decoder.ais import (
    MAX_SAMPLES,
    PREAMBLE_BITS,
    cancellation,
)
from coherer_decoder.ais.collisions import SHARED_FROM, SHARED_TO, burst_powers
from coherer_decoder.ais.efforts import Effort
from coherer_decoder.ais.gmsk import power
from coherer_decoder.ais.joint_detection import HINT, decode_pair, has_pair
from coherer_decoder.ais.single_detection import MIN_LEAD, decode_single
from coherer_decoder.ais.workspace import MAX_REPLICAS, Workspace
from coherer_dsp.ais import BAUD, BIT_SAMPLES, NOISE_BANDWIDTH_HZ, SLOT_SAMPLES

NOISE_BANDWIDTH_TO_BAUD = NOISE_BANDWIDTH_HZ / BAUD
# A burst belongs to the frame that starts within this many samples of it. Frames lie more than
# twice as far apart, so no two frames give the same message.
MAX_START_ERROR = 30 * BIT_SAMPLES
MAX_SAMPLE_VALUE = 1e6  # a larger value, or NaN, comes from a damaged frame and is read as 0
# Bursts of one slot have ended by this many samples after their slot's start, and the next slot's
# bursts have not begun. So power there shows a longer burst.
GUARD_FROM, GUARD_TO = 232 * BIT_SAMPLES, 246 * BIT_SAMPLES
BUSY_TO_NOISE = 1.4  # samples with less power than this many times the noise's hold no burst
# The searches of a frame, in their order. Each is a slot, counted from the frame's own, and
# whether two bursts are detected jointly.
SEARCHES = np.array([(-1, 0), (0, 0), (1, 0), (0, 1), (1, 1)])


@kernel
def preamble_start(burst: Record) -> float:
    """Return the sample at which the burst's training bits start, going by its start flag."""
    return float(burst.start + (burst.data_start - PREAMBLE_BITS) * BIT_SAMPLES)


@kernel
def is_residue(work: Workspace) -> bool:
    """Return whether the next replica's burst is only what is left of a cancelled burst."""
    burst = work.replicas[work.decoded].burst
    for replica in work.replicas[: work.decoded]:
        other = replica.burst
        same = other.payload_bytes == burst.payload_bytes
        same &= abs(other.start - burst.start) < SLOT_SAMPLES / 2
        for n in range(other.payload_bytes):
            same &= other.payload[n] == burst.payload[n]
        if same:
            return True
    return False


@kernel
def is_busy(samples: Array, noise: float) -> bool:
    total = np.float32(0)
    for n in range(len(samples)):
        total += power(samples[n])
    return bool(total > BUSY_TO_NOISE * noise * len(samples))


@kernel
def has_slot(samples: Array, at: int) -> bool:
    """Return whether there are enough samples to search a slot that starts at sample `at`."""
    return MIN_LEAD <= at <= len(samples) - SLOT_SAMPLES // 2


@kernel
def runs_on(samples: Array, at: int, noise: float) -> bool:
    """Return whether a burst seems to run on from the slot at sample `at` into the next slot."""
    return (
        has_slot(samples, at)
        and has_slot(samples, at + SLOT_SAMPLES)
        and is_busy(samples[at + GUARD_FROM : at + GUARD_TO], noise)
        and is_busy(samples[at + SHARED_FROM : at + SHARED_TO], noise)
        and is_busy(samples[at + SLOT_SAMPLES + SHARED_FROM : at + SLOT_SAMPLES + SHARED_TO], noise)
    )


@kernel
def decode_under_hint(samples: Array, at: int, effort: Effort, work: Workspace) -> bool:
    """Cancel the hint in the next replica for a while, and replace it with the burst under it."""
    hint = work.replicas[work.decoded]
    cancellation.cancel(samples, hint, work.cancellation)
    work.decoded += 1
    earlier = at - SLOT_SAMPLES
    decoded = decode_single(samples, at, effort, work) or (
        runs_on(samples, earlier, work.noise) and decode_single(samples, earlier, effort, work)
    )
    cancellation.restore(samples, hint)
    work.decoded -= 1
    work.replicas[work.decoded] = work.replicas[work.decoded + 1]
    return decoded


@kernel
def run_search(samples: Array, at: int, which: int, effort: Effort, work: Workspace) -> int:
    """Run one of the SEARCHES if it can help, and return how many replicas it has filled."""
    slot, jointly = SEARCHES[which, 0], SEARCHES[which, 1]
    start = at + slot * SLOT_SAMPLES
    if not has_slot(samples, start):
        return 0
    if slot and not (effort.adjacent_slots and runs_on(samples, min(at, start), work.noise)):
        return 0
    if not jointly:
        return int(decode_single(samples, start, effort, work))
    for n in range(effort.joint_tries):
        if not has_pair(samples, start, work.noise, work.slot):
            break
        spares = work.replicas[work.decoded :]
        filled = decode_pair(start, work.noise, n, work.slot, work.pair, spares)
        if filled == HINT:
            filled = int(decode_under_hint(samples, start, effort, work))
        if filled:
            return filled
    return 0


@kernel
def decode_with_cancellation(
    samples: Array, at: int, effort: Effort, work: Workspace, bursts: Array
) -> int:
    """Decode a frame's bursts by successive interference cancellation, and return their number.

    Each burst that is decoded is subtracted from `samples`, and the searches begin again.
    """
    found = work.decoded = which = 0
    shared = samples[at + SHARED_FROM : at + SHARED_TO]
    least_power = effort.min_weaker_to_noise * work.noise
    while which < len(SEARCHES) and work.decoded < MAX_REPLICAS:
        filled = run_search(samples, at, which, effort, work)
        which += 1
        for _ in range(filled):
            replica = work.replicas[work.decoded]
            if is_residue(work):
                break
            if abs(preamble_start(replica.burst) - at) < MAX_START_ERROR:
                bursts[found] = replica.burst
                found += 1
                is_alone = filled == 1 and burst_powers(shared, work.noise)[1] < least_power
                if found == effort.max_bursts or is_alone:
                    return found
            cancellation.cancel(samples, replica, work.cancellation)
            work.decoded, which = work.decoded + 1, 0
        if which == 0 and burst_powers(shared, work.noise)[0] < least_power:
            break
    return found


@kernel
def load_samples(frame: Record, raw: Array, samples: Array) -> int:
    """Copy the frame's samples, scaled to a signal power of 1, and return their number."""
    count = min(int(np.int64(frame.span_count)), MAX_SAMPLES)
    source = raw[8 * np.int64(frame.span_at) :][: 8 * count].view(np.float32)
    target, scale = samples.view(np.float32), np.float32(1 / max(frame.level, 1e-20))
    for n in range(2 * count):
        value = source[n] * scale
        target[n] = value if abs(value) < MAX_SAMPLE_VALUE else np.float32(0)
    return count


@kernel
def decode_iq(frames: Array, raw: Array, effort: Effort, box: Array, bursts: Array) -> None:
    """Fill one row of `bursts` for each frame. `box` is the boxed workspace.

    A burst whose `payload_bytes` is 0 holds no message.
    """
    work = box[0].workspace
    for n in range(len(frames)):
        samples = work.samples[: load_samples(frames[n], raw, work.samples[:])]
        at = int(np.int64(frames[n].span_lead))
        work.noise = NOISE_BANDWIDTH_TO_BAUD * 10 ** (-frames[n].snr_db / 10)
        found = decode_with_cancellation(samples, at, effort, work, bursts[n])
        for burst in bursts[n, found:]:
            burst.payload_bytes = 0
