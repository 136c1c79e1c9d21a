"""The simulated fault run: overlapping faults, checked against the fate of every frame."""
