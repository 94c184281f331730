"""Runs workflows: agents whose runtime is a list of steps, which Roost itself checks."""
