"""The fault run: hurt a small fleet at random, and check it against a count kept outside."""
