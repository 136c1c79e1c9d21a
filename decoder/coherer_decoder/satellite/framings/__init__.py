"""From channel symbols to packets, in each framing."""
