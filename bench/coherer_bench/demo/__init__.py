"""`coherer demo`, which runs a node and central on simulated signals."""
