"""A load test's results and advice, on a simulated clock and with fixed costs."""

import json
from dataclasses import replace

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coherer_bench.inspection import CpuUse, competing_cores
from coherer_bench.loadtest import advice, running, shapes, simulated, testbed
from coherer_bench.loadtest.costs import Costs
from coherer_bench.loadtest.reference import Reference, loops_to_settle
from coherer_bench.loadtest.settings_file import as_toml
from coherer_bench.loadtest.tally import Tally
from coherer_core.records.reasons import Policy
from coherer_node.config import loading
from coherer_node.config.plan import make_plan
from coherer_node.pipeline.trace import Trace
from coherer_node.protocols.registry import PROTOCOLS

RATE_HZ = 2_400_000
COSTS = Costs(
    search_s=[0.01, 0.02, 0.03], successes_s=[0.003, 0.005, 0.01], failures_s=[0.002, 0.02, 0.15],
    block_s=3e-4, job_s=6e-4, frames_s=0.01, idle_cores=0.001, other_cores=0,
)  # fmt: skip


@pytest.fixture(scope="module")
def references():
    return {}


@pytest.fixture
def forecast(sky, tmp_path, monkeypatch, references):
    """Run a whole simulated test, on a machine with two cores."""

    def reference(plan, loops, timed):
        if (effort := plan.settings.decoder.effort) not in references:
            references[effort] = Reference(plan, loops, timed)
        return references[effort]

    def run(flags=None, policies=(Policy.SNR,), costs=COSTS, **request):
        monkeypatch.setattr(simulated, "measure_costs", lambda *_: costs)
        (tmp_path / simulated.COSTS).unlink(missing_ok=True)
        request = {"shape": "steady", "seconds": 2, "peak": 1, "sets_queue": True} | request
        return running.run_load_test(
            running.Request(
                str(sky), loading.load(None, flags or {}), tmp_path,
                policies=list(policies), simulated=True, **request,
            )
        )  # fmt: skip

    monkeypatch.setattr(testbed, "Reference", reference)
    monkeypatch.setattr(running, "usable_cores", lambda: 2)
    monkeypatch.setattr(running.signal, "signal", lambda *_: None)
    return run


def words(report):
    return " ".join([advice.headline(report), *report.advice])


@pytest.mark.parametrize("slower", [4, 8, 9, 10, 30, 200])
def test_the_headline_the_capacity_and_the_advice_agree_on_any_machine(forecast, slower):
    report = forecast({"decoder.effort": "max"}, slower=slower)
    given, advised = report.checks[0], report.forecast
    assert given.held == (report.capacity.load >= 1) == ("kept up" in advice.headline(report))
    assert advised in report.sweep
    assert advised.held == any(each.held for each in report.checks)
    assert advised.held != ("No effort that was tried kept up" in words(report))
    assert advised.effort not in [each.effort for each in report.checks if each.held < advised.held]
    assert (slower > 4 or given.held, slower < 200 or not advised.held) == (True, True)


@pytest.mark.parametrize("cost", ["search_s", "successes_s", "block_s", "job_s"])
def test_each_stage_and_each_fixed_cost_is_slowed(forecast, cost):
    free = msgspec.convert(
        {n: [0] * 3 if isinstance(v, list) else 0 for n, v in msgspec.to_builtins(COSTS).items()},
        Costs,
    )
    costs = msgspec.structs.replace(
        free, **{"search_s": [1e-2] * 3, cost: {"block_s": 0.05, "job_s": 0.1}.get(cost, [0.3] * 3)}
    )
    kept = [forecast({"decoder.effort": "fast"}, costs=costs, slower=n).checks[0] for n in (1, 20)]
    assert (kept[0].messages_kept, kept[1].messages_kept < 0.9) == (1, True)


def test_the_file_holds_all_the_settings_of_the_advised_trial(forecast, tmp_path, monkeypatch):
    ran, trial = [], simulated.Simulation.trial
    monkeypatch.setattr(
        simulated.Simulation, "trial", lambda self, *args: ran.append(args[0]) or trial(self, *args)
    )
    flags = {"queue.max_age_s": 1.5, "decoder.block_s": 0.1, "decoder.watch": ["KLM123"]}
    report = forecast(flags | {"decoder.effort": "max"}, slower=20)
    settings = loading.load(tmp_path / "recommended.toml", {})
    assert settings in ran
    assert (settings.queue.max_age_s, settings.decoder.effort) == (1.5, report.forecast.effort)
    assert report.forecast.effort != "max"


@given(
    protocol=st.sampled_from(sorted(PROTOCOLS)),
    flags=st.fixed_dictionaries(
        {},
        optional={
            "queue.max_age_s": st.sampled_from([1.0, 120.0, 0.3]),
            "queue.max_bytes": st.sampled_from([100_000_000, 500_000_000]),
            "queue.policy": st.sampled_from([policy.value for policy in Policy]),
            "decoder.effort": st.sampled_from(["auto", "max", "balanced"]),
            "decoder.max_cpu": st.floats(0.01, 8),
            "decoder.watch": st.lists(st.text(max_size=9), max_size=2),
            "classes.event": st.just({"policy": "spill", "weight": 3.0}),
            "satellite.frequency": st.floats(1e6, 1e9),
            "modes.mode_ac": st.booleans(),
        },
    ),
)
def test_written_settings_load_as_the_same_settings(tmp_path, protocol, flags):
    settings = loading.load(None, flags | {"input.protocol": protocol})
    (path := tmp_path / "node.toml").write_text(as_toml(settings), encoding="utf-8")
    assert loading.load(path, {}) == settings


def test_auto_is_run_and_advised_as_auto(forecast):
    report = forecast({"decoder.effort": "auto"}, slower=20)
    assert 'effort = "auto"' in report.settings
    assert report.forecast.held
    assert 0.7 < report.forecast.messages_kept < 0.99
    assert json.loads(msgspec.json.encode(report))["runs"][0]["ledger"][
        "estimated_messages_forgone"
    ]


def test_other_programs_are_blamed_in_place_of_the_machine(forecast):
    assert "a faster machine" in words(forecast(slower=200))
    text = words(forecast(slower=200, costs=msgspec.structs.replace(COSTS, other_cores=1.5)))
    assert ("Other programs used 1.5" in text, "faster machine" in text) == (True, False)
    text = words(forecast({"decoder.max_frames_per_s": 100}))
    assert ("Raise decoder.max_frames_per_s" in text, "faster machine" in text) == (True, False)


@pytest.mark.parametrize(
    ("cores", "idle", "own", "blamed"),
    [(2, 0, 1, 1), (2, 0, 1.9, 0), (8, 5, 1, 0), (1, 0, 0.6, 0.4)],
)
def test_other_programs_count_only_if_they_leave_no_core_to_spare(cores, idle, own, blamed):
    assert competing_cores(CpuUse(5, 5, 5, 5), CpuUse(6, 5 + cores, 5 + idle, 5 + own)) == blamed


@pytest.mark.long
def test_the_sweep_shows_what_each_policy_and_queue_keeps(forecast):
    policies = Policy.DROP_OLDEST, Policy.SNR, Policy.DECIMATE
    flags = {"decoder.max_frames_per_s": 300, "queue.policy": "drop-oldest"}
    report = forecast(flags, policies, sets_queue=False, seconds=6)  # past the cold start
    assert len({(each.effort, each.policy, each.max_frames) for each in report.sweep}) == 27
    rows = {o.policy: o for o in report.sweep if (o.effort, o.max_frames) == ("balanced", 1000)}
    wasted = {policy: 300 - row.messages_per_s for policy, row in rows.items()}  # tries a second
    assert wasted["snr"] < 0.5 * wasted["drop-oldest"]
    assert rows["decimate"].tracks_kept > rows["snr"].tracks_kept > rows["drop-oldest"].tracks_kept
    assert rows["decimate"].targets_lost < rows["snr"].targets_lost


def test_a_policy_that_was_not_run_is_not_advised(forecast):
    assert 'policy = "spill"' in forecast(policies=[Policy.SPILL], slower=4).settings


def test_a_node_whose_queue_hides_an_overload_did_not_keep_up(forecast):
    flags = {"decoder.max_frames_per_s": 1000, "queue.max_age_s": 120, "queue.max_frames": 50_000}
    report = forecast(flags)
    assert (report.checks[0].messages_kept, report.checks[0].held) == (1, False)
    assert "A longer run will lose more" in advice.headline(report)


def test_the_lightest_load_keeps_everything_while_the_decoder_learns_the_targets(sky, tmp_path):
    """The node's messages here are those of a separate decode of four loops."""
    (loops := tmp_path / "loops.cu8").write_bytes(4 * sky.read_bytes())
    plan = make_plan(loading.load(None, {}), str(sky))
    reference = Reference(plan, loops_to_settle(2 * RATE_HZ, RATE_HZ))
    assert reference.loops == 3
    tally = Tally(reference, [shapes.Part(1, 0.1), shapes.Part(7.4, 1)])
    with replace(plan.recording, path=str(loops)).open() as stream:
        messages = Trace.of(plan, stream).messages
    tally.add(reference.to_samples(messages["clock"]), messages["target"], late=False)
    first, later = tally.kept()
    assert first.offered < 0.95 * len(next(reference.offered(2 * RATE_HZ, 21 * RATE_HZ // 10))[0])
    for kept in first, later:
        assert kept.live == pytest.approx(kept.offered, rel=0.003)
        assert (kept.track_share, kept.targets_lost) == (1, 0)


def test_the_spill_is_suggested_only_if_it_saves_messages(forecast):
    policies, flags = (Policy.SNR, Policy.SPILL), {"decoder.effort": "fast"}
    request = {"policies": policies, "shape": "ramp", "seconds": 1, "peak": 3}
    capped = forecast(flags | {"decoder.max_frames_per_s": 2000}, **request)
    assert ("--policy spill" in words(capped), "spill" in words(forecast(flags, **request))) == (
        True,
        False,
    )
