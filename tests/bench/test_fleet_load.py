import pytest

from coherer_bench.benchmarks import fleet_load


@pytest.mark.long
def test_a_small_fleet_gives_every_figure(tmp_path, monkeypatch, capsys):
    for name, value in (("FLEET_NODES", 12), ("HISTORY_NODES", 10), ("TARGETS", 2)):
        monkeypatch.setattr(fleet_load, name, value)
    fleet_load.main(f"sqlite:///{tmp_path}/central.db")
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("uploads with 2 tracks")
    assert lines[-1].startswith("reports from 12 nodes")
    assert any(line.startswith("/drops?last=2592000") for line in lines)
