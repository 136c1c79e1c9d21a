"""Ask central about a range or a target through every view, and compare with the truth."""

import csv
import html
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import httpx

from tests.harness.fleet_sim import timelines
from tests.harness.fleet_sim.truth import BUCKET, SECOND, Counts, Truth

FRAMES = ("produced", "decoded", "rejected", "dropped", "unknown", "messages")
LOST = "estimated_messages_lost"
DROPPED = "messages_dropped"  # the part of the loss that was in frames
IDENTIFIED = "identifiable_dropped"  # the part of that which has a target
TIMES = {"listening_s": "listening", "blind_seconds": "blind"}
TERMS = (*FRAMES, LOST, *TIMES)
HOUR = 3600 * SECOND


def differences(view: str, reported: Mapping[str, Any], true: Counts) -> Iterator[str]:
    """Yield a sentence for each term in which a view differs from the truth, beyond rounding."""
    for term in reported.keys() & {*TERMS, IDENTIFIED}:
        expected = true[TIMES[term]] / SECOND if term in TIMES else true[term]
        if abs(reported[term] - expected) > 1e-3:
            yield f"{view} has {reported[term]} for {term}, and not {expected}"


def _as_on_a_page(true: Counts) -> Counts:
    """Return the counts as a page shows them, with the estimate rounded to a whole number."""
    shown = true.copy()
    shown[LOST] = round(true[LOST])
    return shown


def _sums(rows: Iterable[Mapping[str, Any]], terms: Iterable[str]) -> dict[str, float]:
    listed = list(rows)
    return {term: sum(float(row[term]) for row in listed) for term in terms}


def _numbers(pattern: str, page: str) -> list[int]:
    return [int(text.replace(",", "")) for text in re.findall(pattern, page)]


def _charts(page: str) -> list[dict[str, Any]]:
    return [json.loads(html.unescape(text)) for text in re.findall(r" plot='([^']*)'", page)]


@dataclass
class Question:
    """A time range, some nodes and a mission. Each method yields the errors that it finds."""

    client: httpx.Client = field(repr=False)
    truth: Truth = field(repr=False)
    now_ns: int
    from_ns: int
    to_ns: int
    nodes: list[str]
    mission: str | None

    def _ask(self, path: str, **query: Any) -> Any:
        query = {"node": self.nodes} | ({"mission": self.mission} if self.mission else {}) | query
        return self.client.get(path, params=query).raise_for_status()

    def _api(self, path: str, **query: Any) -> Any:
        return self._ask(
            f"/api/v1/{path}", **{"from_ns": self.from_ns, "to_ns": self.to_ns} | query
        )

    def _page(self, path: str) -> str:
        start, end = (datetime.fromtimestamp(t // SECOND, UTC) for t in (self.from_ns, self.to_ns))
        return self._ask(path, start=start.isoformat(), end=end.isoformat()).text

    def _csv(self, table: str) -> list[dict[str, str]]:
        return list(csv.DictReader(self._api(f"export/{table}.csv").text.splitlines()))

    def _true(self, span: Mapping[str, Any], nodes: list[str] | None = None) -> Counts:
        return self.truth.total(span["from_ns"], span["to_ns"], nodes or self.nodes, self.mission)

    def _check_edges(self, reported: Mapping[str, Any]) -> Iterator[str]:
        """Check that each edge moved out by less than a bucket of its tier, and with a note."""
        moves = self.from_ns - reported["from_ns"], reported["to_ns"] - self.to_ns
        for at_ns, moved_ns in zip((self.from_ns, self.to_ns), moves, strict=True):
            hours = (self.now_ns - at_ns) / HOUR
            if not 0 <= moved_ns < (BUCKET if hours <= 6 else 60 * SECOND if hours <= 72 else HOUR):
                yield f"an edge moved by {moved_ns} ns"
        if (
            not any(moves)
            == reported["widened"]
            == any("widened" in note for note in reported["notes"])
        ):
            yield "the answer is wrong about whether the range was widened"

    def about_a_range(self) -> Iterator[str]:
        report = self._api("drops").json()
        true = self._true(report)
        yield from self._check_edges(report)
        yield from differences("the API", report["total"], true)
        for row in report["nodes"]:
            yield from differences(f"{row['node']}'s row", row, self._true(report, [row["node"]]))
        causes = _sums(report["causes"], ["count", LOST])
        yield from differences("the list of causes", causes | {"dropped": causes["count"]}, true)
        yield from differences("the chart by SNR", {"dropped": sum(report["by_snr"])}, true)
        if ("No frame was dropped" in report["sentence"]) and true["dropped"]:
            yield f"the sentence is wrong: {report['sentence']}"
        page = self._page("/drops")
        yield from self._check_loss_chart(_charts(page)[0], true)
        last_row = page.partition("<b>All</b>")[2].partition("</tr>")[0]
        shown = _numbers(r">([\d,]+)<", last_row)
        terms = "messages", LOST, "dropped", "unknown"
        yield from differences(
            "the page", dict(zip(terms, shown, strict=True)), _as_on_a_page(true)
        )
        yield from self._check_files(true)
        yield from self._check_charts(self.nodes[0])
        yield from self._check_halves(report)

    def _check_loss_chart(self, chart: Mapping[str, Any], true: Counts) -> Iterator[str]:
        """Check that the area of the stacked causes is the loss, within the values' four digits."""
        steps = zip(chart.get("x", ()), chart.get("x_ends", ()), strict=True)
        past_s = [max(min(end, self.now_ns / SECOND) - start, 1) for start, end in steps]
        stack = [line["values"] for line in chart["series"] if line.get("kind") == "stacked"]
        area = sum(rate * s for rates in stack for rate, s in zip(rates, past_s, strict=True))
        if abs(area - true[LOST]) > 1e-3 * (true[LOST] + 1):
            yield f"the chart of losses has an area of {area}, and not {true[LOST]}"

    def _check_files(self, true: Counts) -> Iterator[str]:
        yield from differences("reports.csv", _sums(self._csv("reports"), TERMS), true)
        gaps = self._csv("gaps")
        dropped = sum(int(gap["count"]) for gap in gaps if gap["kind"] == "frames")
        sums = _sums(gaps, [LOST, "blind_seconds"]) | {"dropped": dropped}
        yield from differences("gaps.csv", sums, true)
        for view, rows, lost in (
            ("tallies.csv", self._csv("tallies"), "dropped"),
            (
                "the list of targets",
                self._api("targets").json()["targets"],
                "frames_dropped_at_least",
            ),
        ):
            sums = _sums(rows, ["messages", lost])
            reported = {"messages": sums["messages"], IDENTIFIED: sums[lost]}
            yield from differences(view, reported, true)
        missions = self._api("missions").json()["missions"]
        yield from differences("the list of missions", _sums(missions, TERMS), true)

    def _check_charts(self, node: str) -> Iterator[str]:
        series = self._api(f"nodes/{node}/series").json()
        true = self._true(series, [node])
        yield from differences("the series", _sums(series["buckets"], TERMS), true)
        for bucket in series["buckets"]:
            own = self._true({"from_ns": bucket["at_ns"], "to_ns": bucket["to_ns"]}, [node])
            yield from differences(f"the series at {bucket['at_ns']}", bucket, own)
        rates = _charts(self._page(f"/nodes/{node}"))[:2]
        keys = [_numbers(r"[\d,]+", line["note"])[0] for chart in rates for line in chart["series"]]
        terms = "messages", LOST, "produced", "decoded", "dropped"
        yield from differences(
            "the charts", dict(zip(terms, keys, strict=True)), _as_on_a_page(true)
        )

    def _check_halves(self, report: Mapping[str, Any]) -> Iterator[str]:
        """Check that the range's two halves add up. The second starts where the first ended."""
        middle_ns = (self.from_ns + self.to_ns) // 2 + 1
        first = self._api("drops", to_ns=middle_ns).json()
        if first["to_ns"] < self.to_ns:
            second = self._api("drops", from_ns=first["to_ns"]).json()
            halves = _sums([first["total"], second["total"]], TERMS)
            yield from differences("the sum of its halves", halves, self._true(report))

    def about_a_target(self, target: int, spelling: str, answers: Counter[str]) -> Iterator[str]:
        """Check a target's views, and count in `answers` how a strong target's holes are judged."""
        address, reported = f"{target:06x}", self._api(f"targets/{spelling}").json()
        true = self._true(reported)
        expected = [true[address, "messages"], true[address, "dropped"]]
        yield from self._check_edges(reported)
        sentence = self._page(f"/targets/{spelling}").partition('id="sentence"')[2]
        sentence = sentence.replace("none of its frames is known", "0 of its frames were")
        for view, figures in (
            ("the API", _sums(reported["nodes"], ["messages", "frames_dropped_at_least"]).values()),
            (
                "the timeline",
                _sums(reported["timeline"], ["messages", "frames_dropped_at_least"]).values(),
            ),
            ("the page", _numbers(r"([\d,]+) of its (?:messages|frames) were", sentence)),
        ):
            if list(figures) != expected:
                yield f"{view} has {list(figures)} heard and dropped, and not {expected}"
        buckets = self.truth.buckets(
            reported["from_ns"], reported["to_ns"], self.nodes, self.mission
        )
        yield from timelines.check(reported, buckets, target, answers)
