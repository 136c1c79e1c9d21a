"""Simulate satellites' signals, and score the packets that a decoder gets from them."""
