"""Each protocol's simulator and scorer, which are in the package of its name."""

import importlib
from typing import Any


def busy_scene(protocol: str) -> Any:
    """A dataclass with `seconds`, `rate_hz`, `snr_db`, `seed`, `render` and `write`."""
    return importlib.import_module(f"coherer_bench.{protocol}.scene").BUSY


def scoring(protocol: str) -> Any:
    """A module with `OUTPUT`, `peers`, `read_message` and `score`."""
    return importlib.import_module(f"coherer_bench.{protocol}.scoring")
