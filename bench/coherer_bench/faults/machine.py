"""A machine that runs one program, with a disk, a clock and a power switch that we hold."""

import contextlib
import os
import shutil
import signal
import subprocess
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from coherer_bench.peers import COHERER
from coherer_bench.watching import processes


class Disk(IntEnum):
    """As in shim.c."""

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
        self.folder, self.disk, self._synced = folder, folder / "disk", folder / "synced"
        for made in (self.disk, self._synced / "spill", folder / "tmp"):
            made.mkdir(parents=True)
        self._control = np.memmap(folder / "control", np.int64, "w+", shape=2)
        self.environment = os.environ | {
            "LD_PRELOAD": str(shim),
            "SHIM_CONTROL": str(folder / "control"),
            "SHIM_DISK": str(self.disk),
            "SHIM_SYNCED": str(self._synced),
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
        return self.process

    def processes(self) -> dict[str, psutil.Process]:
        return processes(self.process.pid) if self.process else {}

    def set_disk(self, state: Disk) -> None:
        self._control[0] = state

    def step_clock(self, seconds: float) -> None:
        """To so far from the true time."""
        self._control[1] = int(seconds * 1e9)

    def kill(self) -> None:
        if self.process:
            running = list(self.processes().values())
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            for process in running:  # a stage may be slow to let go of its files
                with contextlib.suppress(psutil.Error):
                    while process.status() != psutil.STATUS_ZOMBIE:
                        os.sched_yield()

    def cut_power(self) -> None:
        """Of all that was written, only what was synced is left."""
        self.kill()
        shutil.rmtree(self.disk)
        shutil.copytree(self._synced, self.disk)
