"""Describe the maps of central's pages, which the browser draws."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from markupsafe import Markup

from coherer_central.fleet.overview import Brief
from coherer_central.formatting import DETAIL_TITLES, clock, listed
from coherer_central.geodesy import METRES_PER_NM, destination, distance_and_bearing
from coherer_central.history.timeline import during
from coherer_central.web.charts import timeline_colour
from coherer_central.web.pages.links import Links
from coherer_core.browser.plots import element

Row = dict[str, Any]
Place = tuple[float, float]

MAX_STATIONS = 300  # on the fleet's map, the worst first
STILL_M = 300  # A ship at anchor swings within this.
OLD_S = 60  # A target whose position is older than this is drawn faint.
# The colour of a leg of a track that lies in no stretch of the timeline, by its `since_last`.
LEG_COLOURS = {"": "good", "thinned": "warn"}


def _map(**picture: Any) -> Markup:
    return Markup(element("coherer-map", "picture", picture))


def _target(row: Row, at_ns: int) -> Row:
    details, age_s = dict(row["details"]), max(at_ns - row["at_ns"], 0) // 10**9
    return {
        "key": f"{row['protocol']}/{row['target']}",
        "id": row["target"],
        "name": row["name"] or row["target"],
        "kind": details.pop("kind", ""),
        "place": (row["lat"], row["lon"]),
        "age_s": age_s,
        "old": age_s > OLD_S,
        "facts": [(DETAIL_TITLES.get(name, name), text) for name, text in details.items()],
    } | {
        name: value
        for name in ("altitude_ft", "speed_kt", "course_deg", "emergency")
        if (value := row.get(name)) is not None
    }


def fleet_map(seen: Row, nodes: Sequence[Brief], links: Links) -> Markup | None:
    """Map each target once, and the stations. Return None if nothing has a place."""
    placed = (node for node in nodes if None not in (node.digest.lat, node.digest.lon))
    stations = [
        {
            "name": node.name,
            "place": (node.digest.lat, node.digest.lon),
            "tone": node.shown.tone,
            "facts": [("condition", node.shown.word)],
            "link": links.to("/nodes", node.name),
        }
        for node in itertools.islice(placed, MAX_STATIONS)
    ]
    targets = [_target(row, seen["at_ns"]) for row in seen["targets"]]
    for target, row in zip(targets, seen["targets"], strict=True):
        target["facts"].append(("heard by", listed(row["nodes"])))
        target["link"] = links.to("/targets", row["target"], protocol=row["protocol"])
    return _map(targets=targets, stations=stations) if targets or stations else None


def _legs(track: Sequence[Row], stretches: list[Row]) -> Iterator[tuple[Row, Place, Place]]:
    """Yield the style and the ends of each straight piece of a track."""
    for before, after in itertools.pairwise(track):
        from_ns, to_ns, since_last = before["at_ns"], after["at_ns"], after["since_last"]
        north, east = after["lat"] - before["lat"], (after["lon"] - before["lon"] + 180) % 360 - 180
        # A gap in the track is divided among the timeline's stretches, in proportion to their time.
        gap = [] if since_last in LEG_COLOURS else during(stretches, from_ns, to_ns)
        if not gap:
            style = {"colour": LEG_COLOURS.get(since_last, "void"), "text": since_last}
            style["dashed"] = since_last not in LEG_COLOURS
            yield style, (before["lat"], before["lon"]), (after["lat"], after["lon"])
        for stretch in gap:
            edges_ns = max(stretch["from_ns"], from_ns), min(stretch["to_ns"], to_ns)
            start, end = (
                (round(before["lat"] + share * north, 5), round(before["lon"] + share * east, 5))
                for share in ((at_ns - from_ns) / (to_ns - from_ns) for at_ns in edges_ns)
            )
            text = f"no position from {clock(from_ns)} UTC: {stretch['state']}"
            yield {"colour": timeline_colour(stretch), "dashed": True, "text": text}, start, end


def still_within_m(track: Sequence[Row]) -> int | None:
    """Return the farthest that a moored or parked target strayed, or None if the target moved."""
    if not track:
        return None
    places = ([point[key] for point in track] for key in ("lat", "lon"))
    distances_nm, _ = distance_and_bearing(track[0]["lat"], track[0]["lon"], *places)
    farthest_m = round(METRES_PER_NM * float(distances_nm.max()))
    return farthest_m if farthest_m < STILL_M else None


def track_map(found: Row, now_ns: int) -> Markup | None:
    """Map a target's track, with its gaps dashed, and the target at its end."""
    if not (track := found["track"]):
        return None
    lines = []
    for style, run in itertools.groupby(_legs(track, found["timeline"]), key=lambda leg: leg[0]):
        _, starts, ends = zip(*run, strict=True)
        lines.append(style | {"points": [starts[0], *ends]})
    last = _target(found | track[-1], now_ns) | {"old": False}
    if len(track) > 1:
        places = ([point[key]] for point in track[-2:] for key in ("lat", "lon"))
        (moved_nm,), (course_deg,) = distance_and_bearing(*places)
        last |= {"course_deg": round(float(course_deg))} if moved_nm else {}
    return _map(targets=[last], lines=lines)


def coverage_map(nodes: Sequence[Row], colours: dict[str, str], links: Links) -> Markup | None:
    """Map each station, with an outline through its farthest position in each sector."""
    stations, lines = [], []
    for row in reversed([row for row in nodes if row["lat"] is not None]):
        name, ranges_nm = row["node"], row["range_by_bearing_nm"]
        facts = [("targets", f"{row['targets']:,}"), ("only here", f"{row['only_here']:,}")]
        place, link = (row["lat"], row["lon"]), links.to("/nodes", name)
        stations.append({"name": name, "place": place, "tone": "dim", "facts": facts, "link": link})
        points = [
            destination(*place, 360 * (n + 0.5) / len(ranges_nm), range_nm or 0)
            for n, range_nm in enumerate(ranges_nm)
        ]
        if any(ranges_nm):
            colour = colours.get(name, "hush")
            lines.append({"points": points, "colour": colour, "closed": True, "text": name})
    return _map(stations=stations, lines=lines) if stations else None
