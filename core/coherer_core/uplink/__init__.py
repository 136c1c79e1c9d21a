"""What a node and central say to each other."""
