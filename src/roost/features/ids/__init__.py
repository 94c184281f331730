"""Finds an id by its start."""
