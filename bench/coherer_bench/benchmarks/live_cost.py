"""What a Mode S station costs as users run it: a radio's pace, a Beast client, and the map's files.

Each decoder reads the same pipe in turn, in an RTL-SDR's transfers. It needs Linux.
"""

import contextlib
import itertools
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from coherer_bench.benchmarks.peers import COHERER
from coherer_bench.inspection import free_port
from coherer_core.frames.signal import SampleFormat, Signal

RATE_HZ = 2_400_000
SIGNAL = Signal("modes", SampleFormat.CU8, RATE_HZ)
TRANSFER_BYTES = 1 << 18
START_S = 180.0  # for the first message, since kernels may have to be compiled
SETTLE_S = 3.0
DAY_S = 86_400
NETWORK = (
    "--net", "--net-bind-address", "127.0.0.1", "--net-bo-port", "{port}", "--write-json", "{map}",
    "--quiet",
)  # fmt: skip
PEERS = {
    "dump1090-mutability": ("--ifile", "-", "--fix", *NETWORK, *(
        word for kind in ("ri", "ro", "sbs", "bi") for word in (f"--net-{kind}-port", "0")
    )),
    "readsb": ("--device-type", "ifile", "--ifile", "-", *NETWORK),
}  # fmt: skip
NODE = (
    "run", "--input", "-", "--rate", str(RATE_HZ), "--format", "cu8", "--output", "none",
    "--beast-port", "{port}", "--map", "{map}", "--state", "{state}",
)  # fmt: skip


class Counts(NamedTuple):
    at_s: float
    messages: int
    cpu_s: float
    wakes: int
    written_bytes: int


@dataclass(frozen=True)
class Cost:
    name: str
    messages_per_s: float
    cores: float
    wakes_per_s: float
    memory_bytes: int
    written_bytes_per_day: float


def contestants(efforts: Sequence[str]) -> dict[str, list[str]]:
    commands = {name: [name, *flags] for name, flags in PEERS.items() if shutil.which(name)}
    return commands | {f"coherer {e}": [*COHERER, *NODE, "--effort", e] for e in efforts}


def _play(recording: Path, process: subprocess.Popen[bytes]) -> None:
    """Loop it at a radio's pace. The clock starts once the decoder reads."""
    assert process.stdin
    samples, began_s = recording.read_bytes(), None
    samples = samples[: len(samples) // 2 * 2]
    ring = memoryview(samples * (2 + TRANSFER_BYTES // len(samples)))
    with contextlib.suppress(OSError, ValueError):
        for sent in itertools.count(0, TRANSFER_BYTES):
            process.stdin.write(ring[sent % len(samples) :][:TRANSFER_BYTES])
            began_s = began_s or time.monotonic()
            time.sleep(max(began_s + (sent + TRANSFER_BYTES) / 2 / RATE_HZ - time.monotonic(), 0))


class _Client(threading.Thread):
    """Counts the Mode S messages on a Beast port."""

    def __init__(self, port: int, process: subprocess.Popen[bytes]) -> None:
        super().__init__(daemon=True)
        self._port, self._process, self.messages = port, process, 0

    def run(self) -> None:
        while self._process.poll() is None:
            with contextlib.suppress(OSError):
                self._read()
            time.sleep(0.1)

    def _read(self) -> None:
        with socket.create_connection(("127.0.0.1", self._port)) as end:
            while data := end.recv(1 << 20).replace(b"\x1a\x1a", b"."):
                self.messages += data.count(b"\x1a2") + data.count(b"\x1a3")


def _counts(family: list[psutil.Process], messages: int) -> Counts:
    """The scheduler's own account of each thread, which is exact where clock ticks are not."""
    tasks = [task for p in family for task in Path(f"/proc/{p.pid}/task").iterdir()]
    rows = [[int(word) for word in (task / "schedstat").read_text().split()] for task in tasks]
    return Counts(
        time.monotonic(), messages, sum(row[0] for row in rows) * 1e-9, sum(row[2] for row in rows),
        sum(p.io_counters().write_bytes for p in family),
    )  # fmt: skip


def memory_bytes(family: list[psutil.Process]) -> int:
    """Resident pages. A file's are counted once, and in full if other programs share them."""
    files: Counter[str] = Counter()
    private = 0
    for maps in (process.memory_maps() for process in family):
        private += sum(part.anonymous for part in maps)
        files |= Counter({part.path: part.rss - part.anonymous for part in maps})
    return private + files.total()


@contextlib.contextmanager
def _running(command: list[str], recording: Path) -> Iterator[tuple[psutil.Process, _Client]]:
    """The map's files are in memory, as under /run on a station. The state is on a disk."""
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as map_folder,
        tempfile.TemporaryDirectory(dir="/var/tmp") as state,
        tempfile.TemporaryFile("w+") as said,
    ):
        places = {"{port}": str(port := free_port()), "{map}": map_folder, "{state}": state}
        words = [places.get(word, word) for word in command]
        with subprocess.Popen(
            words, bufsize=0, stdin=subprocess.PIPE, stdout=said, stderr=said
        ) as process:
            try:
                threading.Thread(target=_play, args=(recording, process), daemon=True).start()
                (client := _Client(port, process)).start()
                deadline = time.monotonic() + START_S
                while not client.messages:
                    if process.poll() is not None or time.monotonic() > deadline:
                        said.seek(0)
                        raise OSError(f"{words[0]} gave no message: {said.read()[-300:]}")
                    time.sleep(0.1)
                yield psutil.Process(process.pid), client
            finally:
                process.terminate()


def measure(name: str, command: list[str], recording: Path, seconds: float) -> Cost:
    with _running(command, recording) as (process, client):
        time.sleep(min(SETTLE_S, seconds))
        family = [process, *process.children(recursive=True)]
        before = _counts(family, client.messages)
        time.sleep(seconds)
        after = _counts(family, client.messages)
        gain = Counts._make(b - a for a, b in zip(before, after, strict=True))
        return Cost(
            name, gain.messages / gain.at_s, gain.cpu_s / gain.at_s, gain.wakes / gain.at_s,
            memory_bytes(family), gain.written_bytes / gain.at_s * DAY_S,
        )  # fmt: skip


def table(costs: list[Cost]) -> str:
    lines = [
        f"live, with a Beast client and the map; the ratio is to {costs[0].name}",
        f"{'station':<22}{'messages/s':>11}{'cores':>8}{'ratio':>7}{'wakes/s':>9}"
        f"{'memory MB':>11}{'disk MB/day':>13}",
    ]
    lines += [
        f"{cost.name:<22}{cost.messages_per_s:>11.1f}{cost.cores:>8.3f}"
        f"{cost.cores / costs[0].cores:>7.2f}{cost.wakes_per_s:>9.0f}"
        f"{cost.memory_bytes / 1e6:>11.0f}{cost.written_bytes_per_day / 1e6:>13.0f}"
        for cost in costs
    ]
    return "\n".join(lines)
