import os
import re
import shutil
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from coherer_core import kernel_cache
from tests.support.running import ROOT


@pytest.fixture
def site(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    site = tmp_path / "site"
    subprocess.run(
        [sys.executable, "-m", "zipfile", "-e", next(tmp_path.glob("*.whl")), site], check=True
    )
    return site


def run_from(site, *arguments):
    # -S leaves out the editable install, so only the wheel's files can be imported.
    libraries = [path for path in sys.path if path.endswith("site-packages")]
    env = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(site), *libraries]),
        "PYTHONDONTWRITEBYTECODE": "1",
        "COHERER_CACHE_DIR": str(site.parent / "cache"),
    }
    command = [sys.executable, "-S", "-m", "coherer_node", *arguments]
    return subprocess.run(
        command, cwd=site.parent, env=env, capture_output=True, text=True, check=True
    )


def test_the_wheel_has_every_file_of_its_packages_and_runs_outside_the_checkout(site):
    wanted = {
        path.relative_to(package.parent)
        for package in ROOT.glob("[!.]*/coherer*/")
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert len(wanted) > 400
    assert {path for path in wanted if not (site / path).exists()} == set()
    assert (site / "coherer" / "py.typed").exists()
    added = run_from(site, "central", "add-node", "north", "--db", "sqlite:///central.db")
    assert added.stdout.startswith("node_")


@pytest.mark.long
def test_the_wheel_decodes_outside_the_checkout_and_writes_nothing_beside_itself(
    sky, sky_avr, site
):
    """One kernel is left to compile, which is enough to show where compiled kernels go."""
    others = shutil.ignore_patterns("*.build_messages-*", "*.draft")
    shutil.copytree(kernel_cache.folder(), site.parent / "cache", ignore=others)
    files = set(site.rglob("*"))
    done = run_from(site, "decode", sky, "--output", "avr")
    assert (done.stdout, done.stderr.count("compiling")) == (sky_avr, 1)
    assert set(site.rglob("*")) == files


def pinned(file_name):
    pins = re.findall(r"^(\S+)==(\S+)$", (ROOT / file_name).read_text(), re.M)
    return {canonicalize_name(name): Version(version) for name, version in pins}


def test_ci_installs_the_oldest_version_of_each_dependency_and_the_newest_numba():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    needs = *project["dependencies"], *extras["central"], *extras["mqtt"]
    limits = {
        (canonicalize_name(need.name), limit.operator): Version(limit.version)
        for need in map(Requirement, needs)
        for limit in need.specifier
    }
    admitted = {name: version for (name, operator), version in limits.items() if operator == ">="}
    assert "numba" in admitted
    assert admitted.items() <= pinned("constraints-oldest.txt").items()
    newest = pinned("constraints.txt")["numba"]
    assert limits["numba", "<"] == Version(f"{newest.major}.{newest.minor + 1}")
