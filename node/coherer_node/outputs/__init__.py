"""Where messages go. Each consumer has its own bounded buffer, so none can stall decoding."""
