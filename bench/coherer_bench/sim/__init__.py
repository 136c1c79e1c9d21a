"""The code that all protocols' simulators and scorers share, and the means to find them.

A scene is a simulated recording. Its truth is the list of the messages that were sent in it.
"""
