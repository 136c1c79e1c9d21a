import logging

from coherer_dsp.satellite.downlink import OrbitFile
from coherer_node.satellite.elements.files import checksum
from coherer_node.satellite.elements.watching import Watcher
from tests.support import orbits


def test_each_new_version_of_a_file_gives_its_good_sets_and_no_others(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    path, updates = tmp_path / "tle", []

    def write(to, anomaly_deg):
        sets = (orbits.elements(name, 90001 + n, anomaly_deg) for n, name in enumerate("AB"))
        return orbits.write_tle(to, *sets)

    def changes():
        watcher.poll()
        assert not updates  # The write may not have ended.
        watcher.poll()
        watcher.poll()
        found = [{name: round(own.anomaly_deg) for name, [own] in u.items()} for u in updates]
        updates.clear()
        return found

    file = OrbitFile(str(path), checksum(write(path, 10)), {"A": None, "B": 90002})
    watcher = Watcher(file, updates.append)
    assert (changes(), caplog.messages) == ([], [])
    write(tmp_path / "new", 20).replace(path)
    assert changes() == [{"A": 20, "B": 20}]
    path.write_text(write(path, 30).read_text()[:-20])
    assert changes() == [{"A": 30}]
    assert "bad elements for B" in caplog.text
    for spoil in (lambda: path.write_text("<html>503</html>"), path.unlink):
        spoil()
        assert changes() == []
    assert caplog.text.count("keeping the orbital elements that the node has") == 2
    write(path, 40)
    assert changes() == [{"A": 40, "B": 40}]
