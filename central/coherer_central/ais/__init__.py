"""What central knows of AIS alone."""
