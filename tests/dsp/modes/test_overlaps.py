import numpy as np

from coherer_core.frames.header import JOINED, MAX_GROUP_FRAMES, new_frames
from coherer_dsp.modes.overlaps import join_overlapping

SHORT, LONG, MODE_AC = range(3)


def joined(*bursts):
    """Return the indices of the flagged bursts, each given as (start in µs, kind)."""
    frames, (starts_us, kinds) = new_frames(len(bursts)), np.array(bursts).T
    frames["sample"], frames["soft_at"] = 2 * starts_us, kinds
    frames["soft_count"] = np.where(kinds == MODE_AC, 16, 112)
    join_overlapping(frames, np.array([-100, 100, 100], np.int8), 1.0)
    return np.flatnonzero(frames["flags"] & JOINED).tolist()


def test_a_frame_is_joined_while_any_earlier_mode_s_burst_lasts():
    assert joined((0, SHORT), (70, LONG), (80, SHORT), (180, SHORT), (250, LONG)) == [2, 3]
    assert joined((0, MODE_AC), (5, LONG), (50, MODE_AC), (100, SHORT)) == [2, 3]


def test_a_long_chain_is_cut():
    count = 2 * MAX_GROUP_FRAMES + 1
    flagged = joined(*((50 * n, LONG) for n in range(count)))
    assert flagged == [n for n in range(count) if n % MAX_GROUP_FRAMES]
