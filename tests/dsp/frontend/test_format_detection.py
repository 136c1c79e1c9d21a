import numpy as np

from coherer_core.frames.signal import SampleFormat
from coherer_dsp.frontend.format_detection import detect_format


def test_eight_bit_samples_that_were_widened_and_dithered_are_not_called_eight_bit():
    random = np.random.default_rng(0)
    narrow = random.normal(0, 2, 30_000).round()
    wide = (256 * narrow + random.normal(0, 3.4, len(narrow)).round()).astype("<i2")
    assert detect_format(narrow.astype(np.int8).view(np.uint8)) is SampleFormat.CS8
    assert detect_format(wide.view(np.uint8)) in (SampleFormat.CS16, None)
