"""Simulate AIS, and score its decoders."""
