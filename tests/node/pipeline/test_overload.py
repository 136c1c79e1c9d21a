"""The overload curve and the estimate of loss, against unloaded runs, on a simulated clock."""

import zlib
from collections.abc import Callable
from typing import NamedTuple

import pytest

from coherer_bench.sim.scenes import busy_scene
from coherer_bench.sim.truth import write_scene
from coherer_core.records.reasons import Policy
from coherer_decoder.satellite import decoder as satellite_decoder
from tests.node.pipeline import machine
from tests.node.pipeline.machine import replay

pytestmark = pytest.mark.long

POLICIES = [policy.value for policy in Policy]
# Each is played in about 30 s. A satellite sends few packets, so its scene has a fifth as many.
SCENES = {
    "modes": {"seconds": 30, "aircraft": 16, "mode_ac_per_s": 500},
    "ais": {"seconds": 120},
    "satellite": {"seconds": 240, "snr_db": (4, 20)},
}
PLAYED_S = 30


class Sky(NamedTuple):
    play: Callable
    fast: object  # the outcomes with CPU to spare, on a machine with a slowness of 1
    most: object

    def lost(self, outcome):
        return self.most.summary["messages"] - outcome.summary["messages"]

    def needing(self, cores, effort="max", policy="snr", of="most"):
        """Play on one core that is so slow that the unloaded run `of` would need `cores`."""
        settings = {"decoder.effort": effort, "queue.policy": policy}
        return self.play(settings, slowness=cores / getattr(self, of).cores)


@pytest.fixture(scope="module", autouse=True)
def _remembered_receptions():
    """A satellite's samples give the same packets in every run, so each is worked on only once."""
    receive, found = satellite_decoder._receive, {}

    def remembered(span, job, modes, effort):
        key = zlib.crc32(span.samples), span.offset_hz, job.downlink, modes, effort
        if key not in found:
            found[key] = receive(span, job, modes, effort)
        return found[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(satellite_decoder, "_receive", remembered)
        yield


def sky_of(protocol, scene, folder, speed, loops=1):
    write_scene(scene.render(), path := folder / "scene.cu8")
    given = {"input.protocol": protocol, "input.rate_hz": scene.rate_hz}
    if protocol == "satellite":
        given |= {"satellite.mode": (scene.mode,), "queue.max_age_s": 4}

    def play(settings, **cpu):
        return replay(path, given | settings, speed=speed, loops=loops, **cpu)

    return Sky(play, *(play({"decoder.effort": effort}) for effort in ("fast", "max")))


@pytest.fixture(scope="module", params=SCENES)
def sky(request, tmp_path_factory):
    scene = busy_scene(request.param, **SCENES[request.param])
    return sky_of(request.param, scene, tmp_path_factory.mktemp("sky"), scene.seconds / PLAYED_S)


def is_covered(sky, outcome):
    low, high = outcome.summary["estimated_messages_lost_interval"]
    return low <= max(sky.lost(outcome), 0) <= high


def test_an_unloaded_node_sheds_nothing_and_takes_no_probes(sky):
    for summary in (sky.fast.summary, sky.most.summary):
        assert (summary["estimated_messages_lost_interval"], summary["probes"]) == ([0, 0], 0)


def test_in_a_busy_sky_max_keeps_most_of_its_messages_on_a_few_times_the_cpu_of_fast(tmp_path):
    sky = sky_of("modes", busy_scene("modes", seconds=8), tmp_path, speed=2, loops=4)
    for times, least in ((5.5, 0.92), (2.75, 0.85)):
        summary = sky.needing(1 / times, of="fast").summary
        assert summary["blind_seconds"] == 0
        assert summary["messages"] >= least * sky.most.summary["messages"]


def test_on_part_of_its_cpu_max_keeps_over_half_of_what_it_adds_to_fast(request, sky):
    fast, most = (each.summary["messages"] for each in (sky.fast, sky.most))
    # Half of the CPU of Mode S's `max` is little more than that of `fast`.
    is_mode_s = request.node.callspec.params["sky"] == "modes"
    outcome = sky.needing(1 / 2.45, of="fast") if is_mode_s else sky.needing(2)
    assert outcome.summary["messages"] >= (fast + most) / 2


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("effort", ["balanced", "max"])
def test_where_fast_keeps_up_no_effort_keeps_fewer(sky, effort, policy):
    summary = sky.needing(0.8, effort, policy, of="fast").summary
    assert summary["blind_seconds"] == 0
    assert summary["messages"] >= sky.fast.summary["messages"]


def test_where_fast_needs_one_and_a_half_cores_neither_stage_starves(sky):
    outcome = sky.needing(1.5, of="fast")
    assert outcome.summary["messages"] > 0.5 * sky.fast.summary["messages"]
    assert is_covered(sky, outcome)


@pytest.mark.parametrize("limit", [None, 0.15])
def test_a_starved_node_does_not_spend_its_cpu_on_the_fixed_cost_of_small_jobs(
    tmp_path, monkeypatch, limit
):
    monkeypatch.setattr(machine, "JOB_S", 1e-3)
    sky = sky_of("modes", busy_scene("modes", seconds=2), tmp_path, speed=1, loops=8)
    slowness = 2.5 * (limit or 1) / sky.fast.cores
    settings = {"decoder.effort": "max"} | ({"decoder.max_cpu": limit} if limit else {})
    outcome = sky.play(settings, slowness=slowness)
    assert outcome.summary["messages"] > 0.25 * sky.fast.summary["messages"]
    assert outcome.summary["estimated_messages_lost"] == pytest.approx(sky.lost(outcome), rel=0.15)


def test_auto_hears_what_max_does_and_counts_the_rest_as_forgone(sky):
    auto, most = (sky.needing(0.8, effort, of="fast").summary for effort in ("auto", "max"))
    assert (auto["messages"], auto["estimated_messages_lost"]) == (most["messages"], 0)
    assert auto["estimated_messages_forgone"] == most["estimated_messages_lost"] > 0


def test_a_limit_on_cpu_is_reached_but_not_exceeded(sky):
    limit = (sky.fast.cores * sky.most.cores) ** 0.5 * 10
    outcome = sky.play({"decoder.effort": "max", "decoder.max_cpu": limit}, slowness=10, cores=2)
    assert outcome.cores == pytest.approx(limit, rel=0.1)
    assert sky.fast.summary["messages"] <= outcome.summary["messages"]
    assert is_covered(sky, outcome)


def test_the_spill_ends_with_all_of_the_messages(sky):
    cap = 0.4 * sky.most.summary["frames"]["produced"] / PLAYED_S
    settings = {"decoder.effort": "max", "queue.policy": "spill", "decoder.max_frames_per_s": cap}
    summary = sky.play(settings).summary
    assert summary["late_messages"] > 0.2 * summary["messages"]
    assert summary["messages"] >= 0.998 * sky.most.summary["messages"]


def test_the_estimate_is_near_the_loss_and_its_interval_contains_the_loss(sky):
    """The bounds are on all the runs, since each has a sampling error of a few percent."""
    frames_per_s = sky.most.summary["frames"]["produced"] / PLAYED_S
    outcomes = [
        sky.play({"decoder.effort": "max", "queue.policy": p, "decoder.max_frames_per_s": cap})
        for p in POLICIES
        if p != "spill"
        for cap in (0.25 * frames_per_s, 0.55 * frames_per_s)
    ]
    lost = [sky.lost(outcome) for outcome in outcomes]
    estimates = [outcome.summary["estimated_messages_lost"] for outcome in outcomes]
    assert sum(estimates) == pytest.approx(sum(lost), rel=0.05)
    assert estimates == pytest.approx(lost, rel=0.12)
    assert sum(is_covered(sky, outcome) for outcome in outcomes) >= 9
