"""The bounded priority queue, its policies, the spill and the throttle.

Start with `dispatcher.py`, which connects the other modules.
"""
