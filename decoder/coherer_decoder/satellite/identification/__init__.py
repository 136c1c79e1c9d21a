"""Identify the mode of a downlink whose mode was not given.

span ─ cyclic.py ─► lines ─ ranking.py ─► waveforms ─ search.py ─► packets and their modes
"""
