"""The formats of frames, of the batches that hold them, and of the samples that they carry."""
