import numpy as np
import pytest

from coherer_core.frames.samples import unpack_samples
from coherer_core.frames.signal import SampleFormat


def unpack(values, sample_format, first=0):
    i, q = np.empty((2, len(values) // 2 - first), np.float32)
    unpack_samples(values.view(np.uint8), int(sample_format), first, i, q)
    return np.column_stack([i, q]).ravel()


@pytest.mark.parametrize(
    ("name", "centre", "scale"),
    [("CU8", 127.5, 128), ("CS8", 0, 128), ("CS16", 0, 32768), ("CF32", 0, 1)],
)
def test_each_format_reads_as_numpy_reads_it(name, centre, scale):
    sample_format = SampleFormat[name]
    values = (centre + scale * np.linspace(-0.99, 0.99, 200)).astype(sample_format.dtype)
    np.testing.assert_allclose(
        unpack(values, sample_format, 3), (values[6:] - centre) / scale, atol=1e-6
    )


def test_floats_that_would_poison_a_sum_read_as_zero():
    values = np.array([np.nan, np.inf, -1e30, 0.5], np.float32)
    assert unpack(values, SampleFormat.CF32).tolist() == [0, 0, 0, 0.5]
