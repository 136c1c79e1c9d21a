"""Decode frames from a software radio. These names are coherer's whole public Python API."""

from coherer_node.api import Decoding, Message, decode
from coherer_queues.errors import InputError

__all__ = ["Decoding", "InputError", "Message", "decode"]
