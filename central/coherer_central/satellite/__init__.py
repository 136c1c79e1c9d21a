"""The views that only satellites have: passes, and the packets received in them."""
