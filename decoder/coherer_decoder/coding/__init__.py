"""Error-correcting codes and scramblers, which belong to no one protocol."""
