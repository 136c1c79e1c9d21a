"""The node's use of the operating system: clocks, logs, memory and cores."""
