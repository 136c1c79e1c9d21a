"""A group is a frame and the JOINED frames that follow it, which are best decoded together."""

from coherer_core.frames.header import JOINED, MAX_GROUP_FRAMES
from coherer_core.kernels import Array


def group_end(frames: Array, index: int) -> int:
    """Return the index after the last frame of the group that holds frame `index`."""
    end, limit = index + 1, min(index + MAX_GROUP_FRAMES, len(frames))
    while end < limit and frames[end]["flags"] & JOINED:
        if frames[end]["seq"] != frames[end - 1]["seq"] + 1:
            break
        end += 1
    return end
