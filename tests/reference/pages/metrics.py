"""The Prometheus metrics of a node and of central."""

import math
from collections.abc import Iterable

from prometheus_client.core import Metric
from prometheus_client.parser import text_string_to_metric_families

from coherer_central.web.metrics import TERMS
from coherer_core.uplink.status import Feed, Health, Radio, Setup, Status
from coherer_node.web.metric_families import MetricFamilies
from tests.reference import listed, table
from tests.reference.central import descriptions

# A node with this status has every metric, including those that need a radio, a feed or a limit.
FULL_STATUS = Status(
    setup=Setup(max_cpu=1), health=Health(radio=Radio(gain_db=0)), feeds=[Feed("feed", 0, 0)]
)


def _table(metrics: Iterable[Metric]) -> str:
    rows = []
    for metric in metrics:
        labels = sorted({label for sample in metric.samples for label in sample.labels} - {"le"})
        name = metric.name + "_total" * (metric.type == "counter")
        name += f"{{{','.join(labels)}}}" if labels else ""
        rows.append((f"`{name}`", metric.type, metric.documentation))
    return table(("metric and labels", "type", "meaning"), rows)


def page() -> str:
    return f"""
# Metrics

The [glossary](../glossary.md) explains the words.

## A node

`coherer run` serves these in Prometheus's format at `http://127.0.0.1:9109/metrics`, on loopback
only. `--metrics-port` changes the port.

{_table(MetricFamilies(FULL_STATUS, {math.inf: 0}, 0).collect())}

## Central

Central serves these at `/metrics`, and needs an operator's token. Each metric that starts with
`coherer_node_` has the label `node`. `coherer_node_frames` also has the label `term`, which is one
of {listed(TERMS)}.

{_table(text_string_to_metric_families(descriptions()[1]))}
"""
