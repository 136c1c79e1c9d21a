"""What every protocol needs of raw samples: their format, levels, faults and frequency."""
