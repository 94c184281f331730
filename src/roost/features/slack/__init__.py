"""Lets people reach their agents from Slack."""
