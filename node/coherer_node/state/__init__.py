"""The state folder, which holds the ledger, the spill and the outbox across restarts."""
