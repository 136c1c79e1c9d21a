"""A simulated 1090 MHz sky. It shares no code with the decoder that it tests."""
