"""Stereo files that hold one audio signal, and those that hold I and Q."""

import numpy as np
import pytest
import soundfile

from coherer_node.config.plan import make_plan
from coherer_node.config.settings import Input, Settings
from tests.dsp.recordings.test_recordings import samples_of

COUNT = 48_000
CHANCE = np.random.default_rng(0)
NOISE = CHANCE.normal(0, 1, (COUNT, 2))
BITS = np.convolve(np.repeat(CHANCE.choice([-0.3, 0.3], COUNT // 5), 5), [0.25, 0.5, 0.25], "same")
AUDIO = BITS + 0.03 * CHANCE.normal(0, 1, COUNT)


def plan(folder, pairs, name="a.wav", rate_hz=48_000, protocol="satellite", **flags):
    soundfile.write(folder / name, pairs, rate_hz)
    return make_plan(Settings(input=Input(protocol=protocol, **flags)), str(folder / name))


def channels(made):
    form = made.signal.sample_format
    return np.frombuffer(samples_of(made.recording), form.dtype).reshape(-1, 2).T


@pytest.mark.parametrize("name", ["a.wav", "a.ogg"])
@pytest.mark.parametrize("gains", [(1, 1), (1, -1), (0.2, 1), (1, 0), (0, 1)])
def test_one_signal_in_two_channels_is_read_as_one_channel_of_audio(tmp_path, name, gains):
    pairs = np.concatenate([np.zeros((20_000, 2)), AUDIO[:, None] * gains + 0.002 * NOISE])
    made = plan(tmp_path, pairs, name)
    assert made.signal.audio
    i, q = channels(made)
    assert np.array_equal(
        i, soundfile.read(tmp_path / name, dtype=i.dtype.name)[0][:, np.argmax(gains)]
    )
    assert not q.any()


@pytest.mark.parametrize(
    "iq",
    [
        0.3 * np.exp(1j * np.cumsum(BITS)),
        BITS * np.exp(2j * np.pi * np.arange(COUNT) / COUNT),
        BITS * np.exp(0.8j) + 0.01 * NOISE @ [1, 1j],
        BITS * (np.arange(COUNT) < COUNT / 2) + 0.003 * NOISE @ [1, 1j],
        0.5 + 0.5j + 0.001 * NOISE @ [1, 1j],
        0.1 * NOISE @ [1, 0.6j],
        0j * BITS,
    ],
    ids=["FSK", "BPSK at 1 Hz", "BPSK at 0 Hz", "a burst at 0 Hz", "DC", "imbalance", "silence"],
)
def test_i_and_q_are_not_taken_for_audio(tmp_path, iq):
    assert not plan(tmp_path, np.column_stack([iq.real, iq.imag])).signal.audio


def test_a_format_that_is_given_says_that_the_channels_are_i_and_q(tmp_path):
    assert not plan(tmp_path, BITS[:, None] * (1, 0), format="cs16").signal.audio


@pytest.mark.parametrize("rate_hz", [48_000, 192_000])
@pytest.mark.parametrize(("gains", "heard"), [((1, 1), [True, False]), ((0, 1), [False, True])])
def test_ais_hears_a_copy_once_and_a_lone_side_on_its_own_channel(tmp_path, rate_hz, gains, heard):
    made = plan(tmp_path, AUDIO[:, None] * gains, rate_hz=rate_hz, protocol="ais")
    assert made.signal.audio
    assert channels(made).any(axis=1).tolist() == heard
