import re

import pytest

from coherer_bench.benchmarks import failover, fleet_load, storage
from tests.central.conftest import postgresql  # noqa: F401


@pytest.mark.long
def test_a_small_fleet_gives_every_figure(tmp_path, capsys):
    flags = "--nodes", "12", "--tracking", "2", "--seconds", "10"
    fleet_load.main([f"sqlite:///{tmp_path}/central.db", *flags], standalone_mode=False)
    printed = capsys.readouterr().out
    assert "every record is stored: " in printed
    assert " 24 reports" in printed
    for start in ("CPU of central", "backlog", "uploads: every 5 s", *fleet_load.PAGES):
        assert f"\n{start}" in printed


@pytest.mark.long
def test_a_small_failover_keeps_the_totals_exact(postgresql, capsys):  # noqa: F811
    failover.main([f"{postgresql}/postgres", "--nodes", "200"], standalone_mode=False)
    assert "the totals are exact" in capsys.readouterr().out


@pytest.mark.long
def test_the_storage_benchmark_gives_a_size_for_each_day(capsys):
    storage.main(targets=3)
    assert float(re.match(r"([\d.]+) MB a day", capsys.readouterr().out)[1]) > 0
