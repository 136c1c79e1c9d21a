"""A port with its consumers, or an address with its one."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

from coherer_core.uplink.status import Feed
from coherer_node.outputs.consumers import Consumer

LISTED_CONSUMERS = 8  # of one port's, those that have lost the most


@dataclass
class Outlet:
    name: str
    format: str
    consumers: list[Consumer] = field(default_factory=list)
    lost: int = 0  # by consumers that have left
    serves: bool = False
    datagrams: bool = False
    _leaving: threading.Lock = field(default_factory=threading.Lock)  # as another thread reports

    def part_with(self, consumer: Consumer) -> None:
        with self._leaving:
            self.consumers.remove(consumer)
            self.lost += consumer.lost

    def report(self) -> Iterator[Feed]:
        """The whole, and then the consumers that have lost the most."""
        with self._leaving:
            consumers, lost = list(self.consumers), self.lost
        connected = sum(consumer.connected for consumer in consumers)
        yield Feed(self.name, connected, lost + sum(consumer.lost for consumer in consumers))
        losers = sorted((c for c in consumers if c.lost and self.serves), key=lambda c: -c.lost)
        yield from (Feed(consumer.name, 1, consumer.lost) for consumer in losers[:LISTED_CONSUMERS])
