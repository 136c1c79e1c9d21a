"""A recording that is made three times as busy, against a scene with three times the traffic."""

import numpy as np
import pytest

from coherer_bench.loadtest.denser import make_denser
from coherer_bench.sim.scenes import busy_scene
from coherer_bench.sim.truth import write_scene
from coherer_core.errors import InputError
from coherer_core.frames.samples import complex_samples
from coherer_decoder.messages import payloads
from coherer_node.config import loading
from coherer_node.config.plan import make_plan
from coherer_node.pipeline.trace import Trace


def plan_of(path, protocol, flags=None, turn=None, **fields):
    scene = busy_scene(protocol, **fields)
    whole = np.concatenate([part for part, _ in scene.render()])
    write_scene([((turn(whole) if turn else whole).astype(np.complex64), [])], path)
    given = {"input.protocol": protocol, "input.rate_hz": scene.rate_hz, **(flags or {})}
    return make_plan(loading.load(None, given), str(path))


def heard(plan):
    with plan.recording.open() as stream:
        return Trace.of(plan, stream).messages


def samples(plan):
    return complex_samples(np.fromfile(plan.recording.path, np.uint8), plan.signal.sample_format)


@pytest.mark.parametrize(
    ("protocol", "seconds", "traffic"),
    [("modes", 1.5, {"aircraft": 60, "mode_ac_per_s": 400}), ("ais", 20, {"ships": 60})],
)
def test_it_gives_the_messages_and_targets_of_a_busier_scene(tmp_path, protocol, seconds, traffic):
    plan = plan_of(tmp_path / "a.cu8", protocol, seconds=seconds, **traffic)
    tripled = {name: 3 * value for name, value in traffic.items()}
    busier = heard(plan_of(tmp_path / "b.cu8", protocol, seconds=seconds, **tripled))
    own, denser = heard(plan), heard(make_denser(plan, 3, tmp_path / "denser.cu8"))
    assert len(denser) == pytest.approx(len(busier), rel=0.12)
    assert len(denser) < 2.9 * len(own)  # Collisions take the rest.
    assert len({*denser["target"]}) == pytest.approx(3 * len({*own["target"]}), rel=0.12)
    assert np.isin(denser["target"], own["target"]).sum() <= len(own)


def test_it_adds_no_noise_and_no_clipping(tmp_path):
    plan = plan_of(tmp_path / "a.cu8", "modes", seconds=0.5, snr_db=(20, 27))
    before, after = samples(plan), samples(make_denser(plan, 3, tmp_path / "denser.cu8"))
    clipped = [(np.abs(each.view(np.float32)) > 0.993).sum() for each in (before, after)]
    assert clipped[1] <= clipped[0]
    quiet = np.convolve(np.abs(after) > 0.12, np.ones(400), "same") == 0
    assert np.corrcoef(before[quiet].real, after[quiet].real)[0, 1] > 0.99
    assert after[quiet].std() <= 1.01 * before[quiet].std()


def test_copies_land_on_the_signal_in_a_mirrored_recording_that_is_off_centre(tmp_path):
    def turn(air):
        return 1j * (air * np.exp(2j * np.pi * 40e3 / 288e3 * np.arange(len(air)))).conj()

    flags = {"input.centre_hz": 162e6 - 40e3, "input.swap_iq": True}
    plan = plan_of(tmp_path / "a.cu8", "ais", flags, turn, seconds=10, ships=30)
    denser = heard(make_denser(plan, 2.5, tmp_path / "denser.cu8"))
    assert len(denser) == pytest.approx(2.4 * len(heard(plan)), rel=0.15)


def test_a_satellite_s_downlink_gets_packets_that_are_no_duplicates(tmp_path):
    flags = {"satellite.mode": ["fsk9600-ax25"]}
    plan = plan_of(tmp_path / "a.cu8", "satellite", flags, seconds=12, snr_db=(14, 22))
    own, denser = (payloads(heard(p)) for p in (plan, make_denser(plan, 3, tmp_path / "b.cu8")))
    assert 1.2 * len(own) < len(denser) == len({*denser}) < 2.8 * len(own)


def test_audio_is_refused(silence, tmp_path):
    plan = make_plan(
        loading.load(None, {"input.protocol": "ais", "input.audio": True}),
        str(silence.rename(tmp_path / "audio")),
    )
    with pytest.raises(InputError, match="--denser needs I and Q"):
        make_denser(plan, 3, tmp_path / "denser")
