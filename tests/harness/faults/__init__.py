"""The fault run: faults in a fleet of real processes, checked against an independent count."""
