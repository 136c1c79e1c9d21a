import pytest

import coherer
from coherer_bench.benchmarks import peers
from coherer_bench.modes import encoding
from coherer_bench.modes.radio import TRIALS, Faults, receive
from coherer_bench.modes.scene import NOISE, Scene
from coherer_bench.modes.scoring import DUMP1090_FLAGS, match
from coherer_bench.sim.scenes import read_truth
from coherer_core.frames.samples import quantise
from coherer_core.frames.signal import SampleFormat
from tests.support.running import program
from tests.support.signals import on_air


@pytest.mark.parametrize("trial", TRIALS)
def test_no_fault_of_real_radios_puts_us_behind_the_baseline(tmp_path, trial):
    path = tmp_path / "scene.cu8"
    Scene(seconds=1.5, aircraft=50, seed=5, faults=TRIALS[trial]).write(path)
    truth = read_truth(path)
    (theirs,) = peers.score_all(
        path, "modes", {"": [program("dump1090-mutability"), *DUMP1090_FLAGS]}
    ).values()
    ours = match(
        truth, [(message.captured_ns * 1e-9, message.data) for message in coherer.decode(path)]
    )
    assert len(ours.right) >= len(theirs.right) > 50
    assert (len(ours.false) <= 1, ours.duplicates) == (True, 0)


def test_a_dc_offset_or_carriers_cost_under_three_messages_in_a_hundred():
    ((air, _),) = Scene(seconds=1, seed=5).render()
    heard = {}
    for trial in ("none", "dc", "carrier", "carriers", "beating"):
        samples = quantise(receive(air, 0, 2.4e6, NOISE, TRIALS[trial]), SampleFormat.CU8)
        heard[trial] = len(list(coherer.decode(samples, rate_hz=2.4e6, effort="fast")))
    assert min(heard.values()) > 0.97 * heard["none"] > 500


@pytest.mark.parametrize("rate_hz", [2.4e6, 8e6])
def test_max_effort_hears_a_message_beneath_a_stronger_one(rate_hz):
    weak, strong = (
        encoding.squitter(address, encoding.identity_data("TEST1")) for address in (0xA1, 0xB2C3)
    )
    bursts = [
        burst
        for n in range(1, 21)
        for burst in ((n * 1e-3, weak, 16), (n * 1e-3 + 20e-6 + n * 1.37e-6, strong, 28))
    ]
    samples = on_air(bursts, 0.022, rate_hz, Faults(incoherent_share=0))
    heard = {
        e: [m.data for m in coherer.decode(samples, rate_hz=rate_hz, effort=e)]
        for e in ("fast", "max")
    }
    assert set(heard["max"]) == {weak, strong}
    assert heard["fast"].count(weak) == 0
    assert heard["max"].count(weak) >= 10
