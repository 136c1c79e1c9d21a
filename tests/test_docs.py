import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.emulated import Air, from_cu8
from tests.support.manual import commands_in, names_another_host, parse
from tests.support.running import COHERER, ROOT, install_examples

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("adr/*.md")]
PAGES.append(ROOT / "tests/harness/README.md")
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
MANUAL = [page for page in MANUAL if re.search("```(sh|toml|python)", page.read_text())]
OWN_NETWORK = ["unshare", "--map-root-user", "--net"]


@pytest.mark.long
@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_a_page_s_commands_work(page, sky, tmp_path):
    """Pages use the usual ports, so each gets a loopback of its own, or else they take turns."""
    air = Air(tmp_path / "air", from_cu8(sky), noise_dbfs=-60, keeps_time=False)
    for serial in ("00001090", "00000162"):
        air.plug_in(serial=serial)
    env = os.environ | air.env | {"PATH": f"{Path(COHERER).parent}:{os.environ['PATH']}"}
    env["PYTHONPATH"] = f"{ROOT}:{tmp_path / 'site'}"
    env["XDG_DATA_HOME"] = str(tmp_path / "user-data")  # central's database is the page's own
    env.pop("COHERER_DB", None)
    if examples := re.findall(r"^pip install \./examples/(\w+)", page.read_text(), re.M):
        install_examples(tmp_path / "site", *examples)
    (folder := tmp_path / "reader").mkdir()
    (folder / "docs").symlink_to(ROOT / "docs")
    command = [sys.executable, "-m", "tests.support.manual", page]
    if subprocess.run([*OWN_NETWORK, "true"], check=False).returncode == 0:
        command = [*OWN_NETWORK, *command, "--own-network"]
    else:
        command = ["flock", __file__, *command]
    options = {"cwd": folder, "env": env, "stdin": subprocess.DEVNULL, "start_new_session": True}
    with subprocess.Popen(command, **options) as reader:
        try:
            assert reader.wait() == 0
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(reader.pid, signal.SIGKILL)


@pytest.mark.parametrize(
    "command",
    [
        "coherer run --no-such-flag",
        "sudo -u coherer /opt/coherer/bin/coherer status --no-such-flag",
        "TOKEN=$(coherer central add-node north --no-such-flag)",
        "cat sky.cu8 | coherer decode - --no-such-flag > out",
    ],
)
def test_a_command_that_is_only_parsed_must_have_real_options(command):
    (line,) = commands_in(f"# a comment\n{command}   # another\n")
    with pytest.raises(Exception, match="No such option"):
        parse(line)


def test_another_host_is_noticed_in_a_command_and_in_its_settings(tmp_path):
    (file := tmp_path / "node.toml").write_text('central.url = "https://localhost.example"')
    assert names_another_host("coherer run --connect beast://feed.example:30004")
    assert names_another_host(f"coherer run --config {file}")
    assert not names_another_host("curl http://127.0.0.1:8090/ http://localhost/")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [title.lower().replace("'", "").replace(" ", "-") for title in titles]
