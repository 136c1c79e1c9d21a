"""The parts that all stages share: the kernel decorator, errors, and the formats of data."""
