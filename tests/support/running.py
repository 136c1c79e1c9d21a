"""Run the product as a user does, and find the outside parts that some tests need."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
COHERER = str(Path(sys.executable).with_name("coherer"))
LATE_KERNEL = "was not loaded at the start"  # No node in any test may log this.


def coherer(*arguments, status=0, **options):
    options = {"capture_output": True, "text": True, **options}
    done = subprocess.run([COHERER, *map(str, arguments)], check=False, **options)
    assert done.returncode == status, done.stderr
    assert LATE_KERNEL not in str(done.stderr), done.stderr
    return done


def refusal(*arguments):
    """The one line with which a command exits 2."""
    done = coherer(*arguments, status=2)
    assert done.stdout == ""
    (line,) = (line for line in done.stderr.splitlines() if "assuming" not in line)
    return line


def shared(name, folder=ROOT.parent / "shared"):
    """In CI, a folder that is there must be whole, or a renamed file would pass unnoticed."""
    path = folder / name
    if not path.exists():
        stop = pytest.fail if os.environ.get("CI") and folder.exists() else pytest.skip
        stop(f"needs ../shared/{name}, which is not part of the project")
    return path


def program(name):
    if found := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
        return found
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name} on PATH")


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def alive(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def balances(summary):
    frames = summary["frames"]
    settled = frames["decoded"] + frames["rejected"] + sum(frames["dropped"].values())
    return frames["produced"] == settled + frames["unknown"] + frames["pending"]


def install_examples(folder, *names):
    """Install packages of examples/ into a folder with pip, as any third party's would be."""
    offline = "--no-deps", "--no-index", "--no-build-isolation"
    pip = sys.executable, "-m", "pip", "install", "--quiet", *offline, "--target", folder
    subprocess.run([*pip, *(ROOT / "examples" / name for name in names)], check=True)
