"""Cut narrow channels out of a wide band."""
