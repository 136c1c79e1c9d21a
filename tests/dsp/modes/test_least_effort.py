"""Frames are marked with the least effort that detects them, and the effort may change."""

import io
import itertools

import numpy as np
import pytest

from coherer_bench.modes.scene import Scene
from coherer_core.frames.batch import join
from coherer_core.frames.header import LEAST_EFFORT_SHIFT
from coherer_core.frames.signal import SampleFormat, Signal
from coherer_decoder.modes.decoder import Decoder
from coherer_dsp.framer import Framer
from coherer_dsp.modes.demodulator import CHUNK, Demodulator
from coherer_dsp.modes.thresholds import EFFORTS, FILTERED_EFFORTS
from coherer_dsp.sources import OfflineSource

SIGNAL = Signal("modes", SampleFormat.CU8, 2.4e6)


@pytest.fixture(scope="module")
def far_sky(tmp_path_factory):
    """A busy sky whose furthest aircraft are weak enough that `max` alone detects some."""
    path = tmp_path_factory.mktemp("far") / "far.cu8"
    Scene(seconds=2, aircraft=150, snr_db=(1.0, 28.0), mode_ac_per_s=1500).write(path)
    return path


def detected(path, *efforts, block=8 * CHUNK):
    """Return the recording's frames, with the `efforts` taken in turn for each block."""
    demodulator, turns = Demodulator(SIGNAL, efforts[0]), itertools.cycle(efforts)
    source = OfflineSource(io.BytesIO(path.read_bytes()), SIGNAL.rate_hz, 0)

    def next_effort(_):
        demodulator.effort = next(turns)

    outputs = Framer(source, demodulator, SIGNAL, block, 4096, inspect=next_effort)
    return join([output.batch for output in outputs])


def marks_of_messages(batch, effort):
    """Return each message's least effort, and how many needed a burst that `fast` misses."""
    messages = Decoder(SIGNAL, effort).decode(batch).messages
    return batch.frames["flags"][messages["frame"]] >> LEAST_EFFORT_SHIFT, messages["hidden"].sum()


@pytest.mark.parametrize("efforts", [EFFORTS, FILTERED_EFFORTS])
def test_no_threshold_rises_with_the_effort(efforts):
    thresholds = np.array(list(efforts.values()))
    assert (thresholds[1:] <= thresholds[:-1]).all()


@pytest.mark.parametrize(
    ("scene", "lower", "ceiling"),
    [("sky", "fast", "balanced"), ("sky", "fast", "max"), ("far_sky", "balanced", "max")],
)
def test_least_efforts_predict_the_yield_at_a_lower_effort(request, scene, lower, ceiling):
    sky = request.getfixturevalue(scene)
    marks, hidden = marks_of_messages(detected(sky, ceiling), ceiling)
    actual = len(marks_of_messages(detected(sky, lower), ceiling)[0])
    predicted = np.count_nonzero(marks <= list(EFFORTS).index(lower)) - hidden * (lower == "fast")
    assert predicted < len(marks)
    assert int(predicted) == pytest.approx(actual, abs=0.007 * len(marks))


def test_an_effort_that_changes_with_every_block_finds_what_each_effort_finds_there(sky):
    mixed = detected(sky, *EFFORTS).frames
    assert np.diff(mixed["sample"] + mixed["fraction"].astype(float)).min() > 2.4  # 1 µs
    for turn, effort in enumerate(EFFORTS):
        steady, changing = (
            {at for at in frames["sample"].tolist() if at // (8 * CHUNK) % len(EFFORTS) == turn}
            for frames in (detected(sky, effort).frames, mixed)
        )
        assert len(steady ^ changing) < 0.01 * len(steady)
