"""Frames in, messages out: kernels, fields and trackers, in one package for each protocol."""
