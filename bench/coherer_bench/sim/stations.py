"""Find out how a real station of a protocol is set up.

A protocol's folder in the bench may hold a module `station`, which must be quick to import. That
module may define `OUTPUT_FILE_SETTINGS`, and the members of `benchmarks.live_cost.Station`.
"""

import importlib
from typing import Any

import msgspec

from coherer_node.config.settings import Settings
from coherer_node.protocols.registry import PROTOCOLS


def protocol_module(protocol: str, name: str = "station") -> Any:
    """Return a module of the protocol's folder in the bench, or None if it has no such module."""
    try:
        return importlib.import_module(f"coherer_bench.{protocol}.{name}")
    except ModuleNotFoundError:
        return None


def output_file_settings(protocol: str) -> tuple[str, ...]:
    """Return the keys in the protocol's table of settings that name a file for a node to write."""
    return getattr(protocol_module(protocol), "OUTPUT_FILE_SETTINGS", ())


def without_output_files(settings: Settings) -> Settings:
    """Unset the protocols' output files, so that test traffic cannot overwrite the real node's."""
    for protocol in PROTOCOLS:
        if keys := output_file_settings(protocol):
            table = getattr(settings, protocol)
            unset = {f.name: None for f in msgspec.structs.fields(table) if f.encode_name in keys}
            table = msgspec.structs.replace(table, **unset)
            settings = msgspec.structs.replace(settings, **{protocol: table})
    return settings
