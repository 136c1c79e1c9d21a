"""Frames, the batches that hold them, and the samples that they carry."""
