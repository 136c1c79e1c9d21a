"""Protocol plug-ins: how one is declared, how they are found, and those that are built in."""
