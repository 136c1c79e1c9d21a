"""What the operating system gives every part: clocks, logs, memory and cores."""
