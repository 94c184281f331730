"""Taking secrets out of text."""

SHORTEST = 8
