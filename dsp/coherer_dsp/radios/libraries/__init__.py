"""Radios that are read through a C library, in a child process that imports no NumPy.

A library that hangs or crashes then costs only that child, and a library's callback never waits for
the DSP stage's interpreter lock. `radio.py` is the node's end, and `reader.py` is the child.
"""
