"""Installs, from the page or a terminal, the coding agents that a node's agents lack."""
