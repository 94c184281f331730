"""Agents and tools that other people wrote, in AgentNode's package format."""
