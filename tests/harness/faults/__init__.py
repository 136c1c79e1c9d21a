"""The fault run: inject faults into a small fleet, and check it against an outside count."""
