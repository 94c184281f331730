"""Stands in for AgentNode's SDK, whose exceptions published packages import."""
