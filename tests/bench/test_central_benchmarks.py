import re

import pytest

from coherer_bench.benchmarks import failover, fleet_load, storage
from tests.central.conftest import postgresql  # noqa: F401


@pytest.mark.long
def test_a_small_fleet_gives_every_figure(tmp_path, monkeypatch, capsys):
    for name, value in (("FLEET_NODES", 12), ("HISTORY_NODES", 10), ("TARGETS", 2)):
        monkeypatch.setattr(fleet_load, name, value)
    fleet_load.main(f"sqlite:///{tmp_path}/central.db")
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("uploads with 2 tracks")
    assert lines[-1].startswith("reports from 12 nodes")
    assert any(line.startswith("/drops?last=2592000") for line in lines)


@pytest.mark.long
def test_a_small_failover_keeps_the_totals_exact(postgresql, capsys):  # noqa: F811
    failover.main([f"{postgresql}/postgres", "--nodes", "200"], standalone_mode=False)
    assert "the totals are exact" in capsys.readouterr().out


@pytest.mark.long
def test_the_storage_benchmark_gives_a_size_for_each_day(capsys):
    storage.main(targets=3)
    assert float(re.match(r"([\d.]+) MB a day", capsys.readouterr().out)[1]) > 0
