"""A feed's consumers, and the count of the messages that they have missed."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

from coherer_core.uplink.status import Feed
from coherer_node.outputs.consumers import Consumer

LISTED_CONSUMERS = 8  # the most consumers of one port that a report names


@dataclass
class Outlet:
    """A listening port with its consumers, or an outgoing connection with its one consumer."""

    name: str
    format: str
    consumers: list[Consumer] = field(default_factory=list)
    lost: int = 0  # the messages lost by consumers that have left
    is_port: bool = False
    datagrams: bool = False
    # Another thread calls `report`.
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def remove(self, consumer: Consumer) -> None:
        """Remove a consumer that has disconnected, and keep its count of lost messages."""
        with self._lock:
            self.consumers.remove(consumer)
            self.lost += consumer.lost

    def report(self) -> Iterator[Feed]:
        """Yield the outlet's totals, and then the port's consumers that have lost the most."""
        with self._lock:
            consumers, lost = list(self.consumers), self.lost
        connected = sum(consumer.connected for consumer in consumers)
        yield Feed(self.name, connected, lost + sum(consumer.lost for consumer in consumers))
        lossy = sorted((c for c in consumers if c.lost and self.is_port), key=lambda c: -c.lost)
        yield from (Feed(consumer.name, 1, consumer.lost) for consumer in lossy[:LISTED_CONSUMERS])
