"""Run the machine's own tools, and run commands as the service would run them."""

import contextlib
import os
import pwd
import re
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil

from coherer_core.private_files import SERVICE
from coherer_node.service.unit import Line, last_value, words_of

TRIAL_UNIT = "coherer-trial"  # the transient unit in which a command runs as the service
# These keys of the unit decide what its processes can reach.
SANDBOX_KEYS = re.compile(
    r"User|\w*Groups?|\w+Directory(Mode)?|UMask|Environment(File)?|NoNewPrivileges|Private\w+"
    r"|Protect\w+|\w+Paths|TemporaryFileSystem"
)


class StepError(Exception):
    """A step of the set-up failed. The text gives the cause."""


def has_systemd() -> bool:
    """Return whether systemd runs this machine, as it does not in a chroot."""
    return Path("/run/systemd/system").is_dir()


def run(*command: str) -> str:
    """Return a tool's output, or raise StepError."""
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise StepError(f"cannot run {command[0]} ({error.strerror})") from None
    if done.returncode:
        cause = done.stderr.strip().rstrip(".") or f"status {done.returncode}"
        raise StepError(f"'{' '.join(command)}' failed ({cause})")
    return done.stdout.strip()


def succeeds(*command: str) -> bool:
    try:
        run(*command)
    except StepError:
        return False
    return True


def is_active(service: str) -> bool:
    return succeeds("systemctl", "is-active", service)


def started_s(service: str) -> float:
    """Return the time at which the service's process started, or 0 if it is not running."""
    with contextlib.suppress(StepError, ValueError, psutil.Error):
        if pid := int(run("systemctl", "show", "--value", "--property=MainPID", service)):
            return psutil.Process(pid).create_time()
    return 0.0


def _start_in_sandbox(unit: list[Line]) -> list[str]:
    """Return the start of a command line that runs a program in the unit's sandbox."""
    kept = (line for line in unit if SANDBOX_KEYS.fullmatch(line.key))
    return [
        "systemd-run", "--quiet", "--pipe", "--wait", "--collect", f"--unit={TRIAL_UNIT}",
        *(f"--property={line}".replace("%%", "%") for line in kept),
    ]  # fmt: skip


def _start_as_user(unit: list[Line]) -> list[str]:
    """Return the start of a command line that runs a program as the unit's user, unconfined."""
    user = last_value(unit, "User")
    values = (word for line in unit if line.key == "Environment" for word in words_of(line.value))
    return [
        "setpriv", f"--reuid={user}", f"--regid={SERVICE}", "--init-groups", "--reset-env",
        "env", *values,
    ]  # fmt: skip


def run_as_service(
    unit: list[Line], command: Sequence[str], say: Callable[[str], object]
) -> tuple[int, list[str]]:
    """Run a command as the service. Pass its lines to `say`, and return its status and lines."""
    lines = []
    with contextlib.ExitStack() as stack:
        start = _start_in_sandbox(unit) if has_systemd() else _start_as_user(unit)
        if has_systemd():  # An interrupted set-up may have left its command running.
            succeeds("systemctl", "stop", TRIAL_UNIT)
            stack.callback(succeeds, "systemctl", "stop", TRIAL_UNIT)
        process = subprocess.Popen(
            [*start, *command], cwd="/", stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT, text=True, errors="replace",
        )  # fmt: skip
        stack.enter_context(process)
        stack.callback(process.kill)
        for line in process.stdout or ():
            lines.append(line.rstrip())
            say(f"    {lines[-1]}")
        return process.wait(), lines


def make_folder(folder: Path, user: str, mode: int) -> None:
    """Make a folder for the service, unless the folder exists."""
    if not folder.exists():
        folder.mkdir(mode)
        os.chown(folder, (account := pwd.getpwnam(user)).pw_uid, account.pw_gid)
