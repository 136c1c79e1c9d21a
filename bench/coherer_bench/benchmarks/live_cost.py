"""Measure the CPU, memory and disk writes of a live station, for coherer and for each peer.

Usage: python -m coherer_bench.benchmarks.live_cost RECORDING [--seconds S] [--effort EFFORT]

Each decoder in turn reads the recording from a pipe at a radio's pace, serves a feed to one client
and writes its map's files. The measurement needs Linux.

`coherer bench` runs this benchmark too, but its own process has NumPy and Numba loaded and takes a
share of their pages, which lowers coherer's memory figure. Run alone, this module loads neither.
"""

import contextlib
import itertools
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import click
import psutil

from coherer_bench.inspection import COHERER, free_port, memory_bytes
from coherer_bench.sim.stations import protocol_module
from coherer_core.efforts import DEFAULT_EFFORT, EFFORTS
from coherer_node.protocols.registry import DEFAULT

FORMAT, SAMPLE_BYTES = "cu8", 2  # an RTL-SDR's samples
TRANSFER_BYTES = 1 << 18  # an RTL-SDR's USB transfer
START_TIMEOUT_S = 180.0  # The first message may have to wait for kernels to compile.
SETTLE_S = 3.0  # from the first message to the measurement, so that start-up work is left out
POLL_S = 0.1
DAY_S = 86_400


class Station(Protocol):
    """The members of a protocol's `station` module that this benchmark needs.

    In the flags, "{port}" stands for the feed's TCP port and "{map}" for the map's folder.
    """

    RATE_HZ: int
    OUTPUTS: str  # the outputs in words, for the table's heading
    NODE_FLAGS: Sequence[str]  # the flags that turn those outputs on in `coherer run`
    PEERS: Mapping[str, Sequence[str]]  # each peer's flags, by the name of its program

    def count_messages(self, feed: bytes) -> int: ...


class Counters(NamedTuple):
    """A decoder's running totals at one time."""

    at_s: float
    messages: int
    cpu_s: float
    wakes: int  # times that a thread was given a CPU
    written_bytes: int


@dataclass(frozen=True)
class Cost:
    """One decoder's row of the table."""

    name: str
    messages_per_s: float
    cores: float
    wakes_per_s: float
    memory_bytes: int
    written_bytes_per_day: float


def has_station(protocol: str, format_name: str, rate_hz: float) -> bool:
    """Return whether the protocol describes a live station that reads such samples."""
    station_rate_hz = getattr(protocol_module(protocol), "RATE_HZ", None)
    return (format_name, rate_hz) == (FORMAT, station_rate_hz)


def _command_lines(protocol: str, station: Station, efforts: Sequence[str]) -> dict[str, list[str]]:
    """Return the command of each peer on PATH, and of coherer at each effort, by name."""
    peers = {name: [name, *flags] for name, flags in station.PEERS.items() if shutil.which(name)}
    node = [
        *COHERER, "run", "--protocol", protocol, "--input", "-", "--rate", str(station.RATE_HZ),
        "--format", FORMAT, "--output", "none", "--state", "{state}", *station.NODE_FLAGS,
    ]  # fmt: skip
    return peers | {f"coherer {effort}": [*node, "--effort", effort] for effort in efforts}


def _feed_samples(recording: Path, rate_hz: float, process: subprocess.Popen[bytes]) -> None:
    """Write the recording to the decoder in a loop, in real time from the decoder's first read."""
    assert process.stdin
    samples, began_s = recording.read_bytes(), None
    samples = samples[: len(samples) // SAMPLE_BYTES * SAMPLE_BYTES]
    ring = memoryview(samples * (2 + TRANSFER_BYTES // len(samples)))
    with contextlib.suppress(OSError, ValueError):
        for sent_bytes in itertools.count(0, TRANSFER_BYTES):
            process.stdin.write(ring[sent_bytes % len(samples) :][:TRANSFER_BYTES])
            began_s = began_s or time.monotonic()
            next_due_s = began_s + (sent_bytes + TRANSFER_BYTES) / SAMPLE_BYTES / rate_hz
            time.sleep(max(next_due_s - time.monotonic(), 0))


class _FeedClient(threading.Thread):
    """A client that counts the messages in a decoder's feed for as long as the decoder runs."""

    def __init__(self, station: Station, port: int, process: subprocess.Popen[bytes]) -> None:
        super().__init__(daemon=True)
        self._station, self._port, self._process = station, port, process
        self.messages = 0

    def run(self) -> None:
        while self._process.poll() is None:
            with contextlib.suppress(OSError):
                self._read()
            time.sleep(POLL_S)

    def _read(self) -> None:
        with socket.create_connection(("127.0.0.1", self._port)) as connection:
            while data := connection.recv(1 << 20):
                self.messages += self._station.count_messages(data)


def _read_counters(family: list[psutil.Process], messages: int) -> Counters:
    """Sum the scheduler's statistics over all threads. They are exact, unlike clock ticks."""
    cpu_ns = wakes = 0
    for process in family:
        for thread in Path(f"/proc/{process.pid}/task").iterdir():
            running_ns, _, timeslices = map(int, (thread / "schedstat").read_text().split())
            cpu_ns, wakes = cpu_ns + running_ns, wakes + timeslices
    written_bytes = sum(process.io_counters().write_bytes for process in family)
    return Counters(time.monotonic(), messages, cpu_ns * 1e-9, wakes, written_bytes)


@contextlib.contextmanager
def _run_decoder(
    station: Station, command: list[str], recording: Path
) -> Iterator[tuple[psutil.Process, _FeedClient]]:
    """Start a decoder and its client, and wait for the first message.

    The map's files go to memory, as they do under /run on a station. The state goes to a disk.
    """
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as map_folder,
        tempfile.TemporaryDirectory(dir="/var/tmp") as state,
        tempfile.TemporaryFile("w+") as log,
    ):
        port = free_port()
        placeholders = {"{port}": str(port), "{map}": map_folder, "{state}": state}
        arguments = [placeholders.get(word, word) for word in command]
        with subprocess.Popen(
            arguments, bufsize=0, stdin=subprocess.PIPE, stdout=log, stderr=log
        ) as process:
            try:
                threading.Thread(
                    target=_feed_samples, args=(recording, station.RATE_HZ, process), daemon=True
                ).start()
                (client := _FeedClient(station, port, process)).start()
                deadline_s = time.monotonic() + START_TIMEOUT_S
                while not client.messages:
                    if process.poll() is not None or time.monotonic() > deadline_s:
                        log.seek(0)
                        raise OSError(f"{arguments[0]} gave no message: {log.read()[-300:]}")
                    time.sleep(POLL_S)
                yield psutil.Process(process.pid), client
            finally:
                process.terminate()


def _measure(
    station: Station, name: str, command: list[str], recording: Path, seconds: float
) -> Cost:
    with _run_decoder(station, command, recording) as (process, client):
        time.sleep(min(SETTLE_S, seconds))
        family = [process, *process.children(recursive=True)]
        before = _read_counters(family, client.messages)
        time.sleep(seconds)
        after = _read_counters(family, client.messages)
        elapsed_s = after.at_s - before.at_s
        return Cost(
            name=name,
            messages_per_s=(after.messages - before.messages) / elapsed_s,
            cores=(after.cpu_s - before.cpu_s) / elapsed_s,
            wakes_per_s=(after.wakes - before.wakes) / elapsed_s,
            memory_bytes=memory_bytes(family),
            written_bytes_per_day=(after.written_bytes - before.written_bytes) / elapsed_s * DAY_S,
        )


def compare(protocol: str, recording: Path, efforts: Sequence[str], seconds: float) -> str:
    """Run each peer, and coherer at each effort, for `seconds`. Return a table of their costs."""
    station: Station = protocol_module(protocol)
    costs = [
        _measure(station, name, command, recording, seconds)
        for name, command in _command_lines(protocol, station, efforts).items()
    ]
    lines = [
        f"live, with {station.OUTPUTS}; the ratio is to {costs[0].name}; memory is PSS",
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


@click.command()
@click.argument("recording", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--seconds", type=click.FloatRange(0.1), default=20, show_default=True)
@click.option(
    "--effort", "efforts", type=click.Choice(EFFORTS), multiple=True, default=[DEFAULT_EFFORT]
)
def main(recording: Path, seconds: float, efforts: tuple[str, ...]) -> None:
    """Measure live stations of the default protocol on RECORDING, cu8 at the usual rate."""
    click.echo(compare(DEFAULT, recording, efforts, seconds))


if __name__ == "__main__":
    main()
