"""Removes namespaces."""
