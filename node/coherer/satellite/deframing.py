"""The names with which a plug-in writes a deframer."""

from coherer_decoder.satellite.framings.sync_words import Sync
from coherer_decoder.satellite.framings.sync_words import find as find_sync
from coherer_decoder.satellite.symbols import Deframer, Packet, Symbols

__all__ = ["Deframer", "Packet", "Symbols", "Sync", "find_sync"]
