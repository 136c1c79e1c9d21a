"""The front end, which measures and corrects a radio's raw samples for every protocol."""
