"""Adds, edits and removes agents for the page, in agents.yaml or in the store."""
