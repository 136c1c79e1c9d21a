"""The files that a real satellite station writes, which a test of the node must leave alone."""

OUTPUT_FILE_SETTINGS = ("found_downlinks",)
