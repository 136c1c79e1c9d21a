import io

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from coherer_core.frames.signal import SampleFormat
from coherer_dsp.blocks import BlockReader, Geometry


class Trickle(io.BytesIO):
    def readinto(self, buffer):
        return super().readinto(buffer[:7])


class Live(Trickle):
    def gather(self, wanted):
        """Report that more or fewer bytes have arrived than were wanted."""
        return wanted + self.tell() * 37 % 200 - 50


@given(
    st.sampled_from([Trickle, Live]),
    st.integers(0, 400),
    st.integers(1, 60),
    st.integers(0, 9),
    st.integers(0, 40),
    st.integers(0, 3),
)
def test_blocks_cover_the_stream_once_and_show_their_neighbours(
    kind, count, about, before, after, extra
):
    samples = np.arange(1, count + 1, dtype="<i4")
    padded = np.concatenate([np.zeros(before), samples, np.zeros(300)])
    stream, covered = kind(samples.tobytes() + b"\xff" * extra), 0
    for block in BlockReader(stream, SampleFormat.CS16, Geometry(8, before, after), about):
        seen = block.raw.view("<i4")
        assert block.first_sample == covered
        assert np.array_equal(seen, padded[covered : covered + len(seen)])
        assert block.padding == max(covered - before + len(seen) - count, 0)
        covered += block.count
    assert covered == count
