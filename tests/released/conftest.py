import json
import tarfile
from pathlib import Path

import pytest

from tests.central.conftest import db_url, postgresql  # noqa: F401


@pytest.fixture(params=["d18d3e8", "c767bec"])
def release(request):
    return request.param


@pytest.fixture
def data(release, tmp_path):
    """A copy of what make_data.py describes."""
    folder = tmp_path / "data"
    with tarfile.open(Path(__file__).with_name(f"{release}.tar.xz")) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(archive.extractfile(member).read())
    return folder


@pytest.fixture
def answers(data):
    return json.loads((data / "answers.json").read_text())
