import os

import pytest
from hypothesis import HealthCheck, settings

from coherer_bench.modes.scene import Scene
from tests.support.running import coherer

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60,
    suppress_health_check=list(HealthCheck),
)  # fmt: skip
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def sky(tmp_path_factory):
    """Two busy seconds, with every kernel compiled by the time that they are ready."""
    path = tmp_path_factory.mktemp("sky") / "sky.cu8"
    Scene(seconds=2, aircraft=150, mode_ac_per_s=1500).write(path)
    (start := path.with_name("start.cu8")).write_bytes(bytes(1000))
    coherer("replay", start, "--map", path.with_name("map"))
    return path


@pytest.fixture(scope="session")
def sky_avr(sky):
    return coherer("decode", sky, "--output", "avr").stdout


@pytest.fixture
def silence(tmp_path):
    (tmp_path / "silence.cu8").write_bytes(bytes(1000))
    return tmp_path / "silence.cu8"


@pytest.fixture(autouse=True)
def _own_state_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "user-state"))


@pytest.fixture
def usual_umask():
    """New files are readable by every user, unless the product sees to it."""
    before = os.umask(0o022)
    yield
    os.umask(before)
