"""Simulate stations through a pass of several satellites, and check central's pass report."""

import csv
import html
import random
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from coherer_core.buckets import BUCKET_NS, SECOND_NS, Span
from coherer_core.frames.signal import SampleFormat
from coherer_dsp.recordings.recording import Recording
from coherer_node.config.loading import load
from coherer_node.config.plan import make_plan
from tests.harness.fleet_sim.central import Central
from tests.harness.fleet_sim.node import Node
from tests.harness.fleet_sim.satellite_sky import SATELLITES, Packet, Satellite, Sky, transmissions

START_NS = 1_800_000_000 * SECOND_NS
# In seconds from the start: the pass, the moment at which an operator opens it, and the end.
RISE_S, SET_S, OPENED_S, END_S = 20, 140, 60, 220
QUEUE_FRAMES = 8
SLACK_S = 1.0  # of a station's times, since it takes a moment to start
# A 95% interval misses now and then, so a true loss may lie outside it by this share of its width.
INTERVAL_SLACK = 0.25
WEAK_SLACK = 0.3  # the share by which the stations' estimates for the weak satellite may be wrong


class Role(NamedTuple):
    """A station's settings and mishaps. Each span is in seconds from the start."""

    name_of: Callable[[Satellite], str] = lambda satellite: satellite.name
    policy: str | None = None  # None if the station keeps up
    clock_error_s: int = 0
    frames_per_s: float = 2.5  # that it decodes under its policy; the satellites send 4.3
    is_listed: bool = True  # whether it has a list of the satellites
    is_in_range: bool = True
    faults: tuple[tuple[str, int, int], ...] = ()


LATE_START = "stop the node", 0, 30
ROLES = {
    "oldest": Role(policy="drop-oldest", faults=(LATE_START,)),
    "snr": Role(lambda s: s.norad, "snr", 7, faults=(LATE_START,)),
    "decimate": Role(
        lambda s: s.name.lower(), "decimate",
        faults=(LATE_START, ("overrun", 90, 100)),
    ),
    "throttle": Role(policy="throttle", clock_error_s=-3, faults=(LATE_START,)),
    # Only this station hears the start of the pass, and its records come after the pass is opened.
    "spill": Role(policy="spill", frames_per_s=4.0, faults=(("uplink cut", 10, 170),)),
    "survey": Role(
        lambda s: f"{s.frequency_hz / 1e6:.3f} MHz", "snr", 45, is_listed=False,
        faults=(LATE_START, ("unplug the radio", 70, 85)),
    ),
    "off": Role(faults=(LATE_START, ("stop the node", 50, END_S + 1))),
    "far": Role(is_listed=False, is_in_range=False),
}  # fmt: skip
TIME_KEYS = {"listening": "listening_s", "blind": "blind_seconds", "off": "off_seconds"}


class Station:
    """A simulated node, with the truth about its time and its packets."""

    def __init__(
        self, name: str, folder: Path, central: Central, sent: list[list[Packet]], seed: int
    ) -> None:
        self.role = role = ROLES[name]
        chance, names = random.Random(f"{seed} {name}"), {s: role.name_of(s) for s in SATELLITES}
        flags: dict[str, object] = {"input.protocol": "satellite", "input.centre_hz": 436.5e6}
        flags |= {"decoder.effort": "fast", "queue.max_frames": QUEUE_FRAMES}
        if role.policy:
            flags |= {"queue.policy": role.policy, "decoder.max_frames_per_s": role.frames_per_s}
        if role.is_listed:
            rows = (f"{names[s]},{s.frequency_hz:.0f},fsk9600-ax25\n" for s in SATELLITES)
            (listed := folder / f"{name}.csv").write_text(
                "name,frequency_hz,mode\n" + "".join(rows)
            )
            flags["satellite.downlinks"] = str(listed)
        plan = make_plan(load(None, flags), Recording("", SampleFormat.CS8, 300e3))
        self.sky = Sky(sent * role.is_in_range, names, chance)
        self.node = Node(name, folder / name, plan, self.sky, central, chance)
        self.node.clock_error_ns = role.clock_error_s * SECOND_NS
        self._states: list[tuple[int, str]] = []  # for each step, by the station's clock
        self._decodable = set[Packet]()  # had the station had CPU enough
        central.add_node(name)

    def step(self, now_ns: int) -> None:
        node, at_s, step_ns = self.node, (now_ns - START_NS) / SECOND_NS, self.sky.step_ns
        node.faults = Counter(f for f, from_s, to_s in self.role.faults if from_s < at_s <= to_s)
        if node.has_fault("stop the node"):
            if node.decoder:
                node.stop()
            return
        node.start()
        node.pass_batches()
        node.listen()
        node.pass_batches()
        self._states.append(
            (node.wall_ns() - step_ns, "blind" if node.blind_cause else "listening")
        )
        if not node.has_fault("unplug the radio"):
            self._decodable.update(self.sky.decodable(Span(now_ns - step_ns, now_ns)))
        node.age_queue()
        node.decode()
        if now_ns % (2 * SECOND_NS) == 0:
            node.tick()
        node.write()
        if now_ns % BUCKET_NS == 0:
            node.deliver(even_if_idle=True)

    def seconds(self, state: str, span: Span) -> float:
        if state == "off":
            return span.seconds - self.seconds("listening", span) - self.seconds("blind", span)
        steps = sum(own == state and span.from_ns <= at < span.to_ns for at, own in self._states)
        return steps * self.sky.step_ns / SECOND_NS

    def heard(self, satellite: Satellite) -> set[Packet]:
        return {packet for packet in self.sky.heard if packet.satellite == satellite}

    def lost(self, satellite: Satellite) -> int:
        return sum(packet.satellite == satellite for packet in self._decodable - self.sky.heard)


def _check_station(
    station: Station, satellite: Satellite, span: Span, row: dict[str, Any]
) -> Iterator[str]:
    about = f"For {satellite.name} at {row['node']},"
    if row["heard"] != (heard := len(station.heard(satellite))):
        yield f"{about} central has {row['heard']} packets heard, but there were {heard}."
    lost, (low, high) = station.lost(satellite), row["estimated_messages_lost_interval"]
    if high is None:
        if station.seconds("listening", span):
            yield f"{about} central cannot tell the loss, though it has every record."
    elif not low - (slack := INTERVAL_SLACK * (high - low)) <= lost <= high + slack:
        yield f"{about} central has {low} to {high} packets lost, but {lost} were lost."
    for state, key in TIME_KEYS.items():
        if abs(row[key] - (true_s := station.seconds(state, span))) > SLACK_S:
            yield f"{about} central has {row[key]:.1f} s {state}, but it was {true_s:.1f} s."


def _check_export(text: str, heard: set[Packet], about: str) -> Iterator[str]:
    exported = Counter(row["hex"] for row in csv.DictReader(text.splitlines()))
    true = Counter(packet.data.hex() for packet in heard)
    if extra := (exported - true).total():
        yield f"{about} has {extra} packets too many."
    if missing := (true - exported).total():
        yield f"{about} lacks {missing} packets."


class Simulation:
    def __init__(self, folder: Path, seed: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.central = central = Central(folder, START_NS)
        passing = Span(START_NS + RISE_S * SECOND_NS, START_NS + SET_S * SECOND_NS)
        sent = transmissions(passing, random.Random(seed))
        self.stations = {name: Station(name, folder, central, sent, seed) for name in ROLES}
        self._links: dict[Satellite, tuple[str, str]] = {}

    def _run_until(self, at_s: int) -> None:
        while self.central.now_ns < START_NS + at_s * SECOND_NS:
            self.central.now_ns += Sky.step_ns
            for station in self.stations.values():
                station.step(self.central.now_ns)

    def _get(self, path: str) -> Any:
        return self.central.client.get(path).raise_for_status()

    def _link(self, path: str, start: str) -> str:
        """Return the first link of a page that starts with some text, or else that text."""
        found = re.search(f'href="({re.escape(start)}[^"]*)"', self._get(path).text)
        return html.unescape(found[1]) if found else start

    def _open_pass(self, satellite: Satellite) -> tuple[str, str]:
        """Return the links to a pass's page and to its export, as an operator finds them."""
        page = self._link("/passes", f"/passes/{satellite.name}")
        return page, self._link(page, "/api/v1/frames.csv")

    def _check_unreported(self) -> Iterator[str]:
        """Check the rows of the stations whose uplinks are cut."""
        for found in self._get("/api/v1/passes").json()["passes"]:
            for row in found["stations"]:
                if not self.stations[row["node"]].node.cut_off:
                    continue
                about = f"For {found['satellite']} at {row['node']}, whose uplink is cut,"
                if row["off_seconds"]:
                    yield f"{about} central has {row['off_seconds']:.0f} s off."
                if row["estimated_messages_lost_interval"][1] is not None:
                    yield f"{about} central gives a limit to the loss."

    def _heard(self, satellite: Satellite) -> set[Packet]:
        return set().union(*(station.heard(satellite) for station in self.stations.values()))

    def _check_pass(self, satellite: Satellite, page: str, export: str) -> Iterator[str]:
        """Check a pass, and the links to it that were taken while it lasted."""
        name, heard = satellite.name, self._heard(satellite)
        alone = self._get(f"/api/v1/passes/{satellite.norad}").json()
        listed = [p for p in self._get("/api/v1/passes").json()["passes"] if name in p["names"]]
        for found in (alone, *listed):
            if found["frames"] != len(heard):
                yield f"The pass of {name} has {found['frames']} packets, and not {len(heard)}."
            rows = {row["node"]: row for row in found["stations"]}
            span = Span(found["from_ns"], found["to_ns"])
            for node, station in self.stations.items():
                if node in rows:
                    yield from _check_station(station, satellite, span, rows[node])
                else:
                    yield f"The pass of {name} has no row for {node}."
        if f"has {len(heard):,} packets" not in self._get(page).text:
            yield f"The page of {name} that was opened early lacks some of {len(heard)} packets."
        about = f"The export of {name}"
        yield from _check_export(self._get(export).text, heard, f"{about} that was linked early")
        by_name = self._get(f"/api/v1/frames.csv?satellite={name}")
        yield from _check_export(by_name.text, heard, about)

    def play(self) -> Iterator[str]:
        """Run the stations, and look at each pass while it lasts."""
        try:
            self._run_until(OPENED_S)
            self._links = {satellite: self._open_pass(satellite) for satellite in SATELLITES}
            yield from self._check_unreported()
            self._run_until(END_S)
        finally:
            for station in self.stations.values():
                station.node.kill()

    def check(self) -> Iterator[str]:
        """Check all that central says once every record has come."""
        for satellite, (page, export) in self._links.items():
            yield from self._check_pass(satellite, page, export)
        report = self._get("/api/v1/passes").json()
        if report["count"] != len(SATELLITES):
            yield f"Central has {report['count']} passes, but there were {len(SATELLITES)}."
        heard = set().union(*map(self._heard, SATELLITES))
        yield from _check_export(self._get("/api/v1/frames.csv").text, heard, "The whole export")
        weak = min(SATELLITES, key=lambda satellite: satellite.chances)
        rows = self._get(f"/api/v1/passes/{weak.name}").json()["stations"]
        estimate = sum(row["estimated_messages_lost"] or 0 for row in rows)
        lost = sum(station.lost(weak) for station in self.stations.values())
        if abs(estimate - lost) >= WEAK_SLACK * lost:
            yield f"The stations lost {lost} packets of {weak.name}, but estimate {estimate:.0f}."


def run(folder: Path, seed: int) -> Iterator[str]:
    """Simulate a pass, and yield a sentence for each wrong thing that central says about it."""
    simulation = Simulation(folder, seed)
    with simulation.central.serving():
        yield from simulation.play()
        yield from simulation.check()
