"""Recordings from wideband radios, with the signal far from the centre."""

import numpy as np
import pytest
import scipy.fft

import coherer
from coherer_bench.sim.scenes import busy_scene


@pytest.mark.parametrize(("rate_hz", "offset_hz"), [(40e6, 0), (61.44e6, -21e6)])
@pytest.mark.parametrize(
    ("protocol", "frequency_hz", "narrow_hz", "seconds"),
    [("modes", 1090e6, 8e6, 0.03), ("ais", 162e6, 288e3, 0.2)],
)
def test_a_wide_recording_gives_the_messages_and_times_of_a_narrow_one(
    protocol, frequency_hz, narrow_hz, seconds, rate_hz, offset_hz
):
    """Mode S fits in one block at each rate, since a reply needs its address heard by then."""
    scene = busy_scene(protocol, seconds=seconds, rate_hz=narrow_hz)
    narrow = np.concatenate([part for part, _ in scene.render()]).astype("c8")
    spectrum = np.zeros(round(len(narrow) * rate_hz / narrow_hz), "c8")
    bins = np.rint(np.fft.fftfreq(len(narrow)) * len(narrow) + offset_hz * len(spectrum) / rate_hz)
    spectrum[bins.astype(int)] = scipy.fft.fft(narrow, norm="forward")
    wide = scipy.fft.ifft(spectrum, norm="forward")
    wanted, found = (
        [(m.data, m.captured_ns) for m in coherer.decode(samples, protocol=protocol, **options)]
        for samples, options in (
            (narrow, {"rate_hz": narrow_hz}),
            (wide, {"rate_hz": rate_hz, "centre_hz": frequency_hz - offset_hz}),
        )
    )
    same = [
        a for a, ns in wanted if any(a == b and abs(ns - at) < 2e9 / narrow_hz for b, at in found)
    ]
    assert len(same) >= 0.95 * len(wanted) > 0
