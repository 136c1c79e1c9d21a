"""How a protocol adds views of its own to central.

A protocol that needs such views registers a `Views` under its own name in the entry-point group
`coherer.central_views`. Any other protocol gets the general pages alone.
"""

import functools
import importlib.metadata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fastapi import APIRouter

GROUP = "coherer.central_views"


@dataclass(frozen=True, kw_only=True)
class Views:
    """The routes, links and templates that one protocol adds to central."""

    routers: Sequence[APIRouter] = ()  # each must check the operator's token itself
    links: Mapping[str, str] = field(default_factory=dict)  # label and path, for the navigation bar
    templates: Path | None = None  # a folder, whose templates may extend the general ones
    # Whether the protocol's events are routine. The fleet page leaves routine events out, since
    # they would crowd out emergencies.
    routine_events: bool = False
    is_emergency: Callable[[str], bool] = bool  # given an event's text; by default, every event is


@functools.cache
def installed_views() -> dict[str, Views]:
    """Return the views of each protocol that has some, by the protocol's name."""
    entries = sorted(importlib.metadata.entry_points(group=GROUP), key=lambda entry: entry.name)
    return {entry.name: entry.load() for entry in entries}


def routine_protocols() -> list[str]:
    return [name for name, views in installed_views().items() if views.routine_events]


def is_emergency(protocol: str, text: str) -> bool:
    views = installed_views().get(protocol) or Views()
    return not views.routine_events and views.is_emergency(text)
