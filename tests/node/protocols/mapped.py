"""The example plug-in's thermometers, with a map, two inputs, a follower and a page script."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from coherer.plugin import Map, MapInput, MergerInput, Tracker
from coherer_wh2 import PROTOCOL as THERMOMETERS

MAP = Map(
    tracker=f"{__name__}:SensorMap",
    targets="sensors",
    read_by="the garden's display",
    state_file="places",
    input=MapInput(name="places", content="sensors' places", reader=f"{__name__}:PlaceReader"),
)
PROTOCOL = replace(
    THERMOMETERS,
    map=MAP,
    page="garden_page",
    follower=f"{__name__}:MessageCounter",
    merger=f"{__name__}:HexMerger",
    merger_input=MergerInput(name="garden-in", format_title="hex"),
)
MERGER_ALONE = replace(THERMOMETERS, merger=f"{__name__}:HexMerger")


class SensorMap(Tracker):
    def __init__(self, receiver, refresh_s):
        super().__init__(receiver, refresh_s)
        self.names, self.lat = set(), None

    def update(self, messages, now_s, remote=False):
        self.names |= set(messages["name"])

    def files(self, now_s, wall_s):
        place = {} if self.lat is None else {"lat": self.lat, "lon": 8}
        return {"sensors.json": {"sensors": [{"id": name, **place} for name in sorted(self.names)]}}

    def kept(self):
        return b"" if self.lat is None else b"%f" % self.lat

    def restore(self, data):
        self.lat = float(data)


class PlaceReader:
    """Each write is a latitude for all the sensors."""

    def __init__(self, tracker, client):
        self._tracker = tracker

    def read(self, data, now_s):
        try:
            self._tracker.lat = float(data)
        except ValueError:
            return "ignoring text that is no latitude"
        return ""


class HexMerger:
    """Each line is the hex of a message from the neighbour's sensor."""

    def read(self, data, captured_ns):
        from coherer_decoder.messages import ANY_MESSAGE

        *lines, rest = data.split(b"\n")
        messages = np.zeros(len(lines), ANY_MESSAGE)
        messages["payload"] = [bytes.fromhex(line.decode()) for line in lines]
        messages["name"], messages["length"] = "neighbour", 5
        return SimpleNamespace(messages=messages, results=b"", frames=len(lines), rest=rest)

    def note(self, messages, now_ns):
        pass

    def merge(self, messages, source, now_ns):
        return SimpleNamespace(shown=messages, forwarded=messages, duplicates=0, rejected=0)


class MessageCounter:
    def __init__(self, settings):
        self._count = 0

    def hear(self, frames, messages, late):
        self._count += len(messages)
        return []

    def tick(self, at_ns):
        return []

    close = tick

    def shown(self, since_ns):
        return {"count": self._count}
