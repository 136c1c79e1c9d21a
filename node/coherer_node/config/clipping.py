"""Work out where a stream's clips go and how much memory they need, and check both."""

import sys
from pathlib import Path
from typing import NamedTuple

import psutil

from coherer_core.errors import InputError
from coherer_node.config.plan import Plan

FOLDER = "clips"
REQUEST_FILE = "clip-request"  # `coherer clip` puts this in the state folder
# The ring holds this much real time beyond `clips.seconds`. It covers the wait of a frame in the
# queue, the status that notices an overload, and the disk's first writes.
SLACK_S = 4.0
MAX_SLACK_BYTES = 256 << 20  # for a replay at a high speed
MEMORY_SHARE = 0.5  # of the machine's memory, which the ring may take at most


def clip_folder(plan: Plan) -> Path:
    """Return the folder of a stream's clips. Named streams have a subfolder each."""
    if (folder := plan.settings.clips.folder) is not None:
        return Path(folder, plan.stream or "")
    return Path(plan.state or "", FOLDER)


class RingShape(NamedTuple):
    capacity: int  # in samples
    sample_bytes: int
    sample_ns: float  # the capture time between two samples, which a fast replay shortens


def ring_shape(plan: Plan) -> RingShape:
    """Describe the ring in which the stream keeps its latest samples."""
    rate_hz, size = plan.signal.rate_hz, plan.signal.sample_format.sample_bytes
    slack = min(SLACK_S * max(plan.speed, 1) * rate_hz, MAX_SLACK_BYTES // size)
    capacity = round(plan.settings.clips.seconds * rate_hz + slack)
    return RingShape(capacity, size, 1e9 / (rate_hz * plan.speed))


def check_clips(plan: Plan) -> None:
    """Refuse settings under which the stream could never save a clip."""
    clips, signal = plan.settings.clips, plan.signal
    if not clips.seconds:
        return
    if plan.settings.link.address or sys.platform != "linux":
        raise InputError("clips need both stages on one Linux machine; leave --clip-seconds out")
    size = signal.sample_format.sample_bytes
    ring_bytes, memory_bytes = ring_shape(plan).capacity * size, psutil.virtual_memory().total
    if ring_bytes > MEMORY_SHARE * memory_bytes:
        raise InputError(
            f"--clip-seconds {clips.seconds:g} needs {ring_bytes / 1e6:,.0f} MB of this machine's "
            f"{memory_bytes / 1e6:,.0f} MB of memory; give fewer seconds"
        )
    if (clip_bytes := (clips.seconds + clips.after_s) * signal.rate_hz * size) > clips.max_bytes:
        raise InputError(
            f"one clip takes {clip_bytes / 1e6:,.1f} MB, which is over clips.max_bytes; "
            "raise that, or give fewer --clip-seconds"
        )
