"""Deliver a live stream's messages, gaps and status to the readers on this machine's ports."""

import socket
import sys
import time
from pathlib import Path

from coherer_core.kernels import Array
from coherer_core.uplink.status import Status
from coherer_decoder.messages import Follower
from coherer_node.link.intake import Intake
from coherer_node.outputs.feeds import Feeds
from coherer_node.outputs.formats import Notes
from coherer_node.outputs.map_files import MapFiles
from coherer_node.outputs.standard_output import BufferedOutput
from coherer_node.outputs.writers import needs_fields
from coherer_node.protocols.declaration import HTTP
from coherer_node.supervision.stage_config import StageConfig
from coherer_node.web.metrics import Metrics
from coherer_node.web.server import Server


class Delivery:
    """Standard output, the feeds, the map, the page and the metrics. None of them ever blocks."""

    def __init__(self, config: StageConfig, link: Intake, first_status: Status) -> None:
        self._plan = plan = config.plan
        self._clock_jumps = link.clock_jumps
        self.output = BufferedOutput(plan, sys.stdout.fileno())
        listeners = [(name, socket.socket(fileno=n)) for name, n in config.listeners]
        self._map = None
        if plan.keeps_map:
            self._map = MapFiles(plan, Path(config.state), lambda: link.dsp_cpu_ns)
        self.feeds = Feeds(plan, [e for e in listeners if e[0] != HTTP], map_files=self._map)
        self.follower: Follower | None = None
        if plan.protocol.follower:
            self.follower = plan.part("follower")()
        self._metrics = Metrics(first_status)
        sites = self._metrics.sites(plan.metrics_port) if plan.metrics_port else []
        self._page = None
        if plan.has_page:
            from coherer_node.web.page import Page  # A node with no page saves this memory.

            page_listeners = [sock for name, sock in listeners if name == HTTP]
            scratch = Path(config.scratch).parent
            self._page = Page(
                plan, page_listeners, scratch, link, self._map, first_status, self.follower
            )
            sites += self._page.sites
        self._server = Server(sites) if sites else None

    def put_messages(self, messages: Array, late: bool) -> None:
        """Deliver decoded messages. They are `late` if their frames waited in the spill."""
        plan = self._plan
        for_feeds = messages if plan.replay else self._clock_jumps.applied_to(messages)
        # Standard output is a record of the stream, unless it has one of the feeds' raw formats.
        is_record = needs_fields(plan.protocol, plan.settings.output.format)
        self.output.put(messages if is_record else for_feeds, late)
        if not late or plan.protocol.feeds_late:
            self.feeds.put(for_feeds, late)
        if not late:
            self._metrics.observe(time.time_ns() - messages["captured_ns"])

    def put_notes(self, notes: Notes) -> None:
        self.output.put(notes)
        self.feeds.put(notes)

    def put_status(self, status: Status) -> None:
        self._metrics.put_status(status)
        if self._map:
            self._map.status = status
        if self._page:
            self._page.put_status(status)

    def awaits_last_look(self) -> bool:
        """Return whether the stopped stream should wait, so that an open page learns why."""
        return self._page is not None and self._page.awaits_last_look()
