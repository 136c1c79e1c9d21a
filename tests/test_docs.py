import re
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.emulated import with_dongle
from tests.support.running import COHERER, ROOT, until

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("adr/*.md")]
PAGES.append(ROOT / "tests/harness/README.md")


@pytest.mark.long
def test_the_readme_s_commands_work(sky, tmp_path):
    """CI itself runs the ones that start with make."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    lines = [line.partition(" #")[0].strip() for block in blocks for line in block.splitlines()]
    _, env = with_dongle(tmp_path / "air", sky)
    env["PATH"] = f"{Path(COHERER).parent}:{env['PATH']}"
    options = {"shell": True, "cwd": tmp_path, "env": env, "stdout": subprocess.PIPE}
    assert len(lines) > 4
    for line in lines:
        if line.startswith("make"):
            assert f"\n{line}" in (ROOT / ".ci" / "run").read_text()
        elif line == "coherer run":  # which goes on until it is stopped
            with subprocess.Popen(f"exec {line}", **options) as node:
                until(node.stdout.readline)
                node.send_signal(signal.SIGTERM)
                assert b'"df":17' in node.stdout.read()
            assert node.returncode == 0
        elif "activate" not in line:
            subprocess.run(line, check=True, **options)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [title.lower().replace("'", "").replace(" ", "-") for title in titles]
