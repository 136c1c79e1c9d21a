"""Try a node out, and look at it from outside."""

import contextlib
import socket
from pathlib import Path
from typing import Any

import msgspec
import psutil

from coherer_node.config.settings import Settings


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def without_found_downlinks(settings: Settings) -> Settings:
    """A trial's traffic must not replace the list that the real node has written."""
    if (own := getattr(settings, "satellite", None)) is None:
        return settings
    changes: dict[str, Any] = {"satellite": msgspec.structs.replace(own, found=None)}
    return msgspec.structs.replace(settings, **changes)


def processes(supervisor: int, stream: str | None = None) -> dict[str, psutil.Process]:
    """Those of `supervisor`, `dsp` and `decoder` that are there."""
    found = {}
    with contextlib.suppress(psutil.Error):
        found["supervisor"] = psutil.Process(supervisor)
        for child in found["supervisor"].children():
            with contextlib.suppress(psutil.Error):
                words = child.cmdline()
                if stream is None or stream in words:
                    found |= {name: child for name in ("dsp", "decoder") if name in words}
    return found


def folder_bytes(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with contextlib.suppress(OSError):
            total += path.stat().st_size * path.is_file()
    return total
