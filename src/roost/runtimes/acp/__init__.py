"""Coding agents, all through one client of the Agent Client Protocol."""
