"""Run a program with shim.c preloaded, so that its disk, clocks and power can be made to fail."""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import time
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from coherer_bench.inspection import COHERER, node_processes

OPEN_FILES = 1024  # the usual limit
HOOK = Path(__file__).with_name("hook")
# The file that controls shim.c: the disk's state, and the offset that it adds to each clock.
CONTROL = np.dtype([(name, "i8") for name in ("disk", "wall_ns", "raw_ns", "uptime_ns")])


class Disk(IntEnum):
    """The states of a disk. shim.c uses the same numbers."""

    WORKING = 0
    FULL = 1
    BROKEN = 2
    HUNG = 3


def build_shim(folder: Path) -> Path:
    shim, source = folder / "shim.so", Path(__file__).with_name("shim.c")
    subprocess.run(["cc", "-O1", "-shared", "-fPIC", "-o", shim, source, "-ldl"], check=True)
    return shim


class Machine:
    def __init__(self, folder: Path, shim: Path) -> None:
        self.folder, self.disk, self.synced = folder, folder / "disk", folder / "synced"
        self.shim = shim
        for made in (self.disk, self.synced, folder / "tmp"):
            made.mkdir(parents=True)
        self._control = np.memmap(folder / "control", CONTROL, "w+", shape=1)
        self._boot()
        paths = [*filter(None, [os.environ.get("PYTHONPATH")]), str(HOOK)]
        self.environment = os.environ | {
            "LD_PRELOAD": str(shim),
            "PYTHONPATH": os.pathsep.join(paths),
            "SHIM_BOOT_ID": str(folder / "boot_id"),
            "SHIM_CONTROL": str(folder / "control"),
            "SHIM_DISK": str(self.disk),
            "SHIM_SYNCED": str(self.synced),
            "TMPDIR": str(folder / "tmp"),
        }
        self.process: subprocess.Popen[bytes] | None = None

    def start(self, *arguments: str, **options: Any) -> "subprocess.Popen[bytes]":
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [*COHERER, *arguments],
                env=self.environment,
                stderr=log,
                start_new_session=True,
                **options,
            )
        psutil.Process(self.process.pid).rlimit(psutil.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
        return self.process

    def _boot(self) -> None:
        (self.folder / "boot_id").write_text(secrets.token_hex(16))
        self._control["uptime_ns"] = -time.clock_gettime_ns(time.CLOCK_BOOTTIME)

    def processes(self, stream: str | None = None) -> dict[str, psutil.Process]:
        return node_processes(self.process.pid, stream) if self.process else {}

    def set_disk(self, state: Disk) -> None:
        self._control["disk"] = state

    def step_clock(self, seconds: float) -> None:
        """Set the wall clock this far ahead of the true time."""
        self._control["wall_ns"] = int(seconds * 1e9)

    def hold_raw_clock(self, seconds: float) -> None:
        self._control["raw_ns"] -= int(seconds * 1e9)

    def kill(self) -> None:
        if self.process:
            running = []
            with contextlib.suppress(psutil.Error):
                running = psutil.Process(self.process.pid).children()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            for process in running:  # A stage may be slow to release its files.
                with contextlib.suppress(psutil.Error):
                    while process.status() != psutil.STATUS_ZOMBIE:
                        os.sched_yield()

    def cut_power(self) -> None:
        """Kill the program, discard every write that was not synced, and reboot."""
        self.kill()
        shutil.rmtree(self.disk)
        shutil.copytree(self.synced, self.disk)
        self._boot()

    def restore(self, image: Path) -> None:
        """Switch the machine off, and replace its disk's contents with those of `image`."""
        self.kill()
        shutil.rmtree(self.synced)
        shutil.copytree(image, self.synced)
        self.cut_power()
