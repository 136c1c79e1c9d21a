"""The outputs for messages. Each consumer has a bounded buffer, so none can stall decoding."""
