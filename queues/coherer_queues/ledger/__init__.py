"""The ledger accounts for every frame, and estimates the messages that each loss cost."""
