"""Find the mode of a downlink that nobody described.

span ─ cyclic.py ─► lines ─ ranking.py ─► waveforms ─ search.py ─► packets and their modes
"""
