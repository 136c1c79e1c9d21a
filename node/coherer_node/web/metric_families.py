"""The names and values of a stream's Prometheus metrics."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from coherer_core.efforts import EffortName
from coherer_core.records.reasons import Reason
from coherer_core.uplink.status import Status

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


@dataclass
class MetricFamilies(Collector):
    status: Status
    within_s: dict[float, int]  # for each latency, the messages that took no longer
    total_latency_s: float

    def encode(self, accepted: str) -> tuple[bytes, str]:
        """Return the metrics and their content type, given a request's `Accept` header."""
        encode, content_type = choose_encoder(accepted)
        return encode(self), content_type

    def collect(self) -> Iterator[Metric]:
        status = self.status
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
        buckets = [(str(s).replace("inf", "+Inf"), count) for s, count in self.within_s.items()]
        yield HistogramMetricFamily(
            "coherer_latency_seconds",
            "Time from a live message's capture to its delivery.",
            buckets,
            self.total_latency_s,
        )
