"""Simulate AIS traffic, and score decoders on it."""
