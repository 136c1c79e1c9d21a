import shutil
from types import SimpleNamespace

import pytest

from coherer_core.errors import InputError
from coherer_node.supervision.streams import scratch_parent


def test_temporary_files_go_to_memory_only_when_the_disks_are_full(monkeypatch):
    full = set()
    monkeypatch.setenv("TMPDIR", "/var/tmp")
    monkeypatch.setattr(
        shutil, "disk_usage", lambda folder: SimpleNamespace(free=0 if folder in full else 1 << 30)
    )
    for folder in ("/var/tmp", "/tmp", "/dev/shm"):
        assert scratch_parent() == folder
        full.add(folder)
    with pytest.raises(InputError, match="no room for temporary files"):
        scratch_parent()
