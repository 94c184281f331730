"""Gives agents notes that outlast a session, and tools to search their past sessions."""
