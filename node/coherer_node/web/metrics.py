"""A stream's Prometheus metrics, which are served only on loopback."""

import logging
from collections.abc import Iterator
from typing import get_args

import numpy as np
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from coherer_core.efforts import EffortName
from coherer_core.errors import in_words
from coherer_core.kernels import Array
from coherer_core.records.reasons import Reason
from coherer_core.uplink.status import Status
from coherer_node.outputs.ports import listen_on
from coherer_node.web.server import Answer, Request, Site

log = logging.getLogger(__name__)

MAX_CLIENTS = 16  # A node has few scrapers, and each client takes an open file.
CLIENT_S = 10.0  # for a request and its answer. This is Prometheus's default timeout for a scrape.
LATENCY_BUCKETS_S = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, np.inf)
# Each metric's name, its field, and its help.
COUNTERS = (
    ("frames_produced", "produced", "Frames that the DSP stage detected."),
    ("frames_decoded", "decoded", "Frames that gave a message."),
    ("frames_rejected", "rejected", "Frames that were tried and gave no message."),
    ("frames_unknown", "unknown", "Frames that a dead process left unaccounted for."),
    ("messages", "messages", "Messages decoded."),
    ("late_messages", "late_messages", "Messages decoded from the spill."),
    ("unwritten_messages", "unwritten_messages", "Messages that standard output's reader missed."),
    ("estimated_messages_lost", "estimated_messages_lost", "Estimated messages lost to overload."),
    (
        "estimated_messages_forgone",
        "estimated_messages_forgone",
        "Estimated messages that the effort `auto` gave up, compared with `max`.",
    ),
    ("blind_seconds", "blind_seconds", "Time whose samples were never searched."),
    ("retune_seconds", "retune_seconds", "Blind time caused by changes of gain."),
    ("probes", "probes", "Frames kept at random to estimate the loss."),
    ("refused_batches", "refused_batches", "Batches refused as malformed."),
)
GAUGES = (
    ("queue_depth_frames", "depth_frames", "Frames in the queue."),
    ("queue_capacity_frames", "capacity_frames", "Frames that the queue may hold now."),
    ("queue_depth_bytes", "depth_bytes", "Bytes in the queue."),
    ("queue_capacity_bytes", "capacity_bytes", "Bytes that the queue may hold."),
    ("queue_oldest_age_seconds", "oldest_age_s", "Age of the queue's oldest frame."),
    (
        "queue_pressure",
        "pressure",
        "1 from when the queue reaches its high-water mark until it falls to the low one.",
    ),
    (
        "service_frames_per_second",
        "service_frames_per_s",
        "Frames that the decoder can try each second.",
    ),
    ("spill_frames", "spill_frames", "Frames in the spill."),
    ("spill_bytes", "spill_bytes", "Bytes in the spill."),
)


class Metrics(Collector):
    """Collects the metrics from the stream's latest status.

    The decoder's thread only ever replaces the status and the histogram whole, so the server's
    thread reads them without a lock.
    """

    def __init__(self, status: Status) -> None:
        self.status = status
        self._latency = np.zeros(len(LATENCY_BUCKETS_S), np.int64), 0.0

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
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Answer(200, encode(self), content_type)

    def observe(self, latencies_s: Array) -> None:
        """Add live messages' latencies to the histogram."""
        counts, total_s = self._latency
        more = np.bincount(np.searchsorted(LATENCY_BUCKETS_S, latencies_s), minlength=len(counts))
        self._latency = counts + more, total_s + float(latencies_s.sum())

    def collect(self) -> Iterator[Metric]:
        status, (counts, total_s) = self.status, self._latency
        for name, field, text in COUNTERS:
            yield CounterMetricFamily(f"coherer_{name}", text, getattr(status.totals, field))
        for name, field, text in GAUGES:
            yield GaugeMetricFamily(f"coherer_{name}", text, float(getattr(status.gauges, field)))
        yield GaugeMetricFamily(
            "coherer_frames_pending", "Frames yet to be tried.", status.totals.pending
        )
        efforts = GaugeMetricFamily("coherer_effort", "1 for the effort in use.", labels=["effort"])
        for effort in get_args(EffortName):
            efforts.add_metric([effort], effort == status.setup.effort)
        yield efforts
        yield GaugeMetricFamily(
            "coherer_auto_effort", "1 if the effort is automatic.", status.setup.auto_effort
        )
        if status.setup.max_cpu:
            yield GaugeMetricFamily(
                "coherer_max_cpu_cores", "The CPU limit, in cores.", status.setup.max_cpu
            )
        yield GaugeMetricFamily(
            "coherer_outbox_bytes", "Bytes waiting to be sent to central.", status.outbox.nbytes
        )
        if radio := status.health.radio:
            yield GaugeMetricFamily("coherer_noise_dbfs", "The noise floor.", radio.noise_dbfs)
            yield GaugeMetricFamily(
                "coherer_clipped_share",
                "The share of samples that are clipped.",
                radio.clipped_share,
            )
            if radio.gain_db is not None:
                yield GaugeMetricFamily("coherer_gain_db", "The radio's gain.", radio.gain_db)
        consumers = GaugeMetricFamily(
            "coherer_feed_consumers", "Consumers connected to the feed.", labels=["feed"]
        )
        missed = CounterMetricFamily(
            "coherer_feed_lost_messages",
            "Messages that the feed's consumers missed.",
            labels=["feed"],
        )
        for feed in status.feeds:
            consumers.add_metric([feed.name], feed.consumers)
            missed.add_metric([feed.name], feed.lost_messages)
        yield from (consumers, missed)
        dropped = CounterMetricFamily(
            "coherer_frames_dropped",
            "Frames dropped without being tried.",
            labels=["class", "reason"],
        )
        by_class = {"other": {}, **status.totals.dropped_by_class}
        for frame_class, by_reason in by_class.items():
            for reason, count in ({Reason.SNR.value: 0} | by_reason).items():
                dropped.add_metric([frame_class, reason], count)
        yield dropped
        bounds = (str(bound).replace("inf", "+Inf") for bound in LATENCY_BUCKETS_S)
        buckets = list(zip(bounds, np.cumsum(counts).tolist(), strict=True))
        yield HistogramMetricFamily(
            "coherer_latency_seconds",
            "Time from a live message's capture to its delivery.",
            buckets,
            total_s,
        )
