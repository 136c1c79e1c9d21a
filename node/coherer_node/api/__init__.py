"""The implementation of the Python API, which users import from the package `coherer`."""

from coherer_node.api.decoding import Decoding, Message, decode
from coherer_node.api.framing import Frame, Framing, frames
from coherer_node.api.simulating import simulate
from coherer_node.pipeline.simulation import Outcome

__all__ = ["Decoding", "Frame", "Framing", "Message", "Outcome", "decode", "frames", "simulate"]
