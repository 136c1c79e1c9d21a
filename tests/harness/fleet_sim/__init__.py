"""Drive a fleet through days of trouble on a made-up clock, and check all that central says."""
