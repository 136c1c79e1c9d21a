"""The stand-in for a slower machine."""

from types import SimpleNamespace

import pytest

from coherer_node.system import cpu_limit
from coherer_node.system.slowdown import Slowdown

MS = 10**6


def cores_won(cores, threads):
    """Let stages that always have work run six times slower, and return the cores each gets."""
    stages, machine_ns = [Slowdown(6, cores) for _ in threads], 0
    free_ns, cpu_ns = [0] * len(threads), [0] * len(threads)
    while (now_ns := min(free_ns)) < 60_000 * MS:
        n = free_ns.index(now_ns)
        work_ns = (3 + 4 * n) * MS
        cpu_ns[n] += work_ns * threads[n]
        stages[n].stretch(now_ns, cpu_ns[n] - work_ns * threads[n], machine_ns)
        until_ns, machine_ns = stages[n].stretch(now_ns + work_ns, cpu_ns[n], machine_ns)
        free_ns[n] = max(until_ns, now_ns + work_ns)
    return [6 * each / now_ns for each in cpu_ns]


@pytest.mark.parametrize(
    ("cores", "threads", "won"),
    [(4, [1], [1]), (1, [1, 1], [0.5, 0.5]), (2, [1, 2], [1, 1]), (4, [1, 4], [1, 3])],
)
def test_busy_stages_share_the_slower_cores_and_a_thread_gets_only_one(cores, threads, won):
    assert cores_won(cores, threads) == pytest.approx(won, rel=0.03)


@pytest.mark.parametrize("is_dsp", [True, False])
def test_both_stages_read_the_slowdown_from_the_shared_file(tmp_path, monkeypatch, is_dsp):
    clock = SimpleNamespace(process_time_ns=lambda: 0)
    monkeypatch.setattr(cpu_limit, "time", clock)
    cpu_limit.create_cpu_clocks(tmp_path, slower=6)
    limit = cpu_limit.CpuLimit(tmp_path, is_dsp)
    limit.charge(10_000 * MS)
    clock.process_time_ns = lambda: 100 * MS
    assert limit.charge(20_000 * MS)[0] == pytest.approx(500 * MS, abs=20 * MS)


@pytest.mark.parametrize(("cores", "ends_ms"), [(1, 1200), (4, 600)])
def test_work_beside_a_job_delays_the_stage_only_if_no_core_is_free(cores, ends_ms):
    stage = Slowdown(6, cores)
    _, machine_ns = stage.stretch(0, 0, 0)
    _, machine_ns = stage.stretch(100 * MS, 100 * MS, machine_ns)
    until_ns, _ = stage.stretch(200 * MS, 200 * MS, machine_ns, aside=True)
    assert until_ns == pytest.approx(ends_ms * MS, abs=20 * MS)
