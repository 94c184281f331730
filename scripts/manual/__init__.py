"""Generates the manual's reference pages, and checks the manual. `scripts/docs` runs it."""
