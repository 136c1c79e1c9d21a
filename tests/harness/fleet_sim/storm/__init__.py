"""Faults that overlap at random, at nodes of every protocol, against the fate of each frame."""
