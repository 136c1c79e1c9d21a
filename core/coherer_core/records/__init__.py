"""The records in which a node accounts for its frames: totals, gaps and reports."""
