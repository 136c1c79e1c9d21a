"""Each protocol's simulator."""

import pkgutil
from typing import Any

SIMULATORS = {"modes": "coherer_bench.modes.scene"}


def busy_scene(protocol: str) -> Any:
    """A dataclass with `seconds`, `rate_hz`, `seed`, `render` and `write`."""
    return pkgutil.resolve_name(f"{SIMULATORS[protocol]}:BUSY")
