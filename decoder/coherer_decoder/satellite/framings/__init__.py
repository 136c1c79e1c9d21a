"""Turn channel symbols into packets, in each framing."""
