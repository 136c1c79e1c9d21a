"""Write a trial's settings as a file for `--config`."""

from typing import Any

import msgspec
import tomlkit

from coherer_node.config import loading
from coherer_node.config.settings import Settings

# A load test decides these, so they are written even where they have their defaults.
ALWAYS_WRITTEN = (
    "input.protocol", "decoder.effort", "queue.policy", "queue.max_frames", "queue.max_age_s",
)  # fmt: skip


def _changes(table: dict[str, Any], defaults: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    changes = {}
    for key, value in table.items():
        if isinstance(value, dict):
            if inner := _changes(value, defaults[key], f"{prefix}{key}."):
                changes[key] = inner
        elif value != defaults[key] or prefix + key in ALWAYS_WRITTEN:
            changes[key] = value
    return changes


def as_toml(settings: Settings) -> str:
    """Return the text of a file that loads as exactly these settings."""
    defaults = loading.load(None, {"input.protocol": settings.input.protocol})
    return tomlkit.dumps(_changes(msgspec.to_builtins(settings), msgspec.to_builtins(defaults)))
