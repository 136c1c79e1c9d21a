"""Read the orbital elements that `--tle` names, and read them again when the file changes."""
