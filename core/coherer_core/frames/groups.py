"""A group is a frame and the JOINED frames that follow it, which are best decoded together."""

MAX_GROUP_FRAMES = 16  # A longer chain of overlaps is cut, which bounds the size of a job.
