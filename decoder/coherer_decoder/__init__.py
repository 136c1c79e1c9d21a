"""The decoder turns frames into messages. Each protocol has a package of its own."""
