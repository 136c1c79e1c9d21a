"""Serve a stream's Prometheus metrics, on loopback only."""

import logging

import numpy as np

from coherer_core.errors import in_words
from coherer_core.kernels import Array
from coherer_core.uplink.status import Status
from coherer_node.outputs.ports import listen_on
from coherer_node.web.server import Answer, Request, Site

log = logging.getLogger(__name__)

MAX_CLIENTS = 16  # A node has few scrapers, and each client takes an open file.
CLIENT_S = 10.0  # for a request and its answer. This is Prometheus's default timeout for a scrape.
LATENCY_BUCKETS_S = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, np.inf)


class Metrics:
    """Keeps the stream's latest status, and a histogram of its messages' latencies.

    The decoder's thread only ever replaces those two whole, so the server's thread reads them
    without a lock.
    """

    def __init__(self, status: Status) -> None:
        self._status = status
        self._latency = np.zeros(len(LATENCY_BUCKETS_S), np.int64), 0.0
        self._new_latencies_ns: list[Array] = []

    def sites(self, port: int) -> list[Site]:
        """Listen on the port. If that fails, warn and return no site, since decoding can go on."""
        try:
            listener = listen_on("127.0.0.1", port)
        except OSError as error:
            cause = in_words(error)
            log.warning("no metrics on port %d: %s; give another --metrics-port", port, cause)
            return []
        site = Site(
            listener=listener, route=self._route, max_clients=MAX_CLIENTS, client_s=CLIENT_S
        )
        return [site]

    async def _route(self, request: Request) -> Answer:
        """Answer any path with the metrics, in the format that the client accepts."""
        # A node that nobody scrapes saves this import's 4 MB.
        from coherer_node.web.metric_families import MetricFamilies

        counts, total_s = self._latency
        within_s = dict(zip(LATENCY_BUCKETS_S, np.cumsum(counts).tolist(), strict=True))
        families = MetricFamilies(self._status, within_s, total_s)
        return Answer(200, *families.encode(request.headers.get("accept", "")))

    def observe(self, latencies_ns: Array) -> None:
        """Note live messages' latencies. The histogram takes them with the next status."""
        self._new_latencies_ns.append(latencies_ns)

    def put_status(self, status: Status) -> None:
        if self._new_latencies_ns:
            new_s, self._new_latencies_ns = np.concatenate(self._new_latencies_ns) * 1e-9, []
            counts, total_s = self._latency
            more = np.bincount(np.searchsorted(LATENCY_BUCKETS_S, new_s), minlength=len(counts))
            self._latency = counts + more, total_s + float(new_s.sum())
        self._status = status
