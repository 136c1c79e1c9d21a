"""Samples in, frames out: recordings, and one demodulator for each protocol."""
