"""The types and functions with which a protocol's parts are written.

A demodulator turns each `Block` of samples into a `Batch` of frames, and a decoder turns a batch
into `Decoded` messages. A parser gives each message's fields, and an `Observation` of its target.
A simulated scene lists its messages as `Truth`, and a scorer returns a `Score`.

This module loads NumPy and Numba. A protocol's declaration should import only `coherer.plugin`.
"""

from coherer_core.frames.batch import Batch
from coherer_core.frames.header import CLEAN, FrameClass, new_frames
from coherer_core.frames.samples import complex_samples
from coherer_core.frames.signal import SampleFormat, Signal
from coherer_core.records.targets import target_key
from coherer_decoder.columns import Column
from coherer_decoder.messages import Decoded, Observation, common_fields, new_messages
from coherer_dsp.blocks import Block, Geometry
from coherer_node.protocols.truth import Score, Truth

__all__ = [
    "CLEAN",
    "Batch",
    "Block",
    "Column",
    "Decoded",
    "FrameClass",
    "Geometry",
    "Observation",
    "SampleFormat",
    "Score",
    "Signal",
    "Truth",
    "common_fields",
    "complex_samples",
    "new_frames",
    "new_messages",
    "target_key",
]
